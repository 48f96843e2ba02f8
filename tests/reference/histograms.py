"""What the manual says of the table of histograms, in plain pandas and NumPy."""

from functools import cache

import numpy as np

from reference.analysis import arrays, computed, held_out


def bins_of(values, edges):
    """The outer bins take what lies beyond them."""
    return np.clip(np.digitize(values, edges) - 1, 0, len(edges) - 2)


class Histograms:
    """Each is an array: for all events and the visible ones, the sums of weights and of squares.

    It takes the edges as they were chosen, and for `blind: true` the bins that were hidden.
    """

    def __init__(self, reference, is_trained, hidden_bins):
        self.reference = reference
        self.analysis = reference.analysis
        self.is_trained = is_trained
        self.hidden_bins = hidden_bins
        signals = [p for p in reference.processes.values() if p["class"] == "sig"]
        self.masses = sorted({p["define"].get("mass") for p in signals})
        self.events = cache(self._events)

    def _events(self, name, systematic=None, side=None, estimate=None):
        """`side` is up, down, or the number of a member."""
        reference = self.reference
        own = reference.estimates.get(estimate)
        form = self.analysis["systematics"].get(systematic, {})
        change = (form.get("envelope") or form.get("rms") or form.get("files") or form or [None])[
            side or 0
        ]
        factor = own.get("weight", 1) if own else 1
        if isinstance(change, float | str) and self.names(form, estimate):
            factor = str(change).replace("nominal_weight", f"({factor})")
            factor = f"({own.get('weight', 1)}) * {factor}" if isinstance(change, float) else factor
        if isinstance(change, float):
            change = f"nominal_weight * {change}"
        if isinstance(change, str) and not self.applies(form, name):
            change = None
        if reference.processes[name]["role"] == "data":
            events = reference.selected(change, own)[name]
        else:
            events = reference.events(name, change, own)
        events = events.assign(weight=events.weight * computed(factor, arrays(events)))
        events = self.with_outputs(held_out(events)) if self.is_trained else events
        events = events.assign(hidden=self.hidden(events))
        if own or reference.processes[name]["role"] == "data":
            files = change if isinstance(change, dict) and "files" in change else None
            base = reference.events(name, files)
            base = self.with_outputs(base) if self.is_trained else base
            hidden = set(
                zip(*arrays(base[self.hidden(base)][["path", "row"]]).values(), strict=True)
            )
            places = zip(events.path, events.row, strict=True)
            events = events[np.array([place not in hidden for place in places], bool)]
        return events

    def with_outputs(self, events):
        classes = self.reference.classes
        columns = {}
        for mass in self.masses:
            suffix = f"__mass_{mass}" if mass else ""
            scores = [self.reference.scores(events, name, mass) for name in classes]
            columns |= {f"score_{c}{suffix}": s for c, s in zip(classes, scores, strict=True)}
            columns[f"node{suffix}"] = np.array(classes)[np.argmax(scores, axis=0)]
        return events.assign(**columns)

    def hidden(self, events):
        blind = self.analysis["blind"]
        hidden = np.zeros(len(events), bool)
        if isinstance(blind, str):
            return hidden | computed(blind, arrays(events))
        for each in self.hidden_bins:
            axis = each["axis"]
            bins = bins_of(self.values(events, axis["variable"]), axis["edges"])
            hidden |= self.inside(events, axis["region"]) & np.isin(bins, each["bins"])
        return hidden

    def region(self, name):
        """The name in the config, the value of its split, and the point."""
        channel, _, point = name.partition("__")
        origin, _, value = channel.partition("_")
        return (origin, value, point) if "regions" in self.analysis else (None, "", "")

    def inside(self, events, name):
        origin, value, point = self.region(name)
        region = self.analysis["regions"][origin] if origin else {}
        text = region.get("selection", "True").replace(
            "node", f"node__{point}" if point else "node"
        )
        inside = computed(text, arrays(events)) & np.ones(len(events), bool)
        return (
            inside & (computed(region["split"], arrays(events)) == int(value)) if value else inside
        )

    def values(self, events, variable):
        if variable == "yield":
            return np.zeros(len(events))
        values = computed(variable, arrays(events))
        # The inputs of a model are in float32, unless a region computes one itself.
        return values.astype(np.float32) if variable in self.reference.features else values

    def filled(self, events, row):
        events = events[self.inside(events, row.region)]
        is_own = row.use == "own" and row.variable in self.reference.features
        values = events[row.variable] if is_own else self.values(events, row.variable)
        bins = bins_of(np.asarray(values, float), row.edges)
        return np.array(
            [
                [np.bincount(bins, weights**power, len(row.edges) - 1) for power in (1, 2)]
                for weights in (events.weight, events.weight * ~events.hidden)
            ],
            float,
        )

    def names(self, form, name):
        norm = form.get("norm")
        return name in (norm if isinstance(norm, dict) else form.get("processes", []))

    def applies(self, form, name):
        is_simulated = self.reference.processes[name]["role"] != "data"
        is_for_all = "processes" not in form and not isinstance(form.get("norm"), dict)
        return self.names(form, name) or (is_for_all and is_simulated)

    def factors(self, form, name):
        """Down and up."""
        norm = form["norm"][name] if isinstance(form["norm"], dict) else form["norm"]
        return norm if isinstance(norm, list) else [1 / norm, norm]

    def sides(self, name, systematic, row, estimate=None):
        """The sums of weights up and down, for all events and the visible ones."""
        form = self.analysis["systematics"][systematic]
        nominal = self.filled(self.events(name, estimate=estimate), row)[:, 0]

        def normalised(side):
            if not form.get("shape_only"):
                return side
            is_possible = side[0].sum() * nominal[0].sum() > 0
            return side * nominal[0].sum() / side[0].sum() if is_possible else nominal

        def filled(side):
            return normalised(self.filled(self.events(name, systematic, side, estimate), row)[:, 0])

        def mirrored(up):
            return np.maximum(2 * nominal - up, np.minimum(nominal, 0))

        if "norm" in form and self.applies(form, name):
            return np.multiply.outer(self.factors(form, name)[::-1], nominal)
        if "norm" in form or not (self.applies(form, name) or self.names(form, estimate)):
            return np.array([nominal, nominal])
        if "envelope" in form:
            members = [nominal, *map(filled, range(len(form["envelope"])))]
            up, down = np.max(members, axis=0), np.min(members, axis=0)
        elif "rms" in form:
            squares = [(filled(k) - nominal) ** 2 for k in range(len(form["rms"]))]
            up = nominal + np.sqrt(np.mean(squares, axis=0))
            down = mirrored(up)
        else:
            up = filled("up")
            down = filled("down") if "down" in form.get("files", form) else mirrored(up)
        return np.array([normalised(up), normalised(down)])

    def parts(self, estimate, row):
        """What a data-driven process is made of, with their signs."""
        own = self.reference.estimates[estimate]
        origin = self.region(row.region)[0]
        if origin not in own.get("regions", [origin]):
            return {}
        processes = self.reference.processes.values()
        backgrounds = [p["name"] for p in processes if p["role"] != "data" and p["class"] != "sig"]
        signs = {p["name"]: 1 for p in processes if p["role"] == "data"}
        return signs | dict.fromkeys(own.get("subtract", backgrounds), -1)

    def nominal(self, row):
        if row.process in self.reference.processes:
            return self.filled(self.events(row.process), row)
        total = np.zeros((2, 2, len(row.edges) - 1))
        for name, sign in self.parts(row.process, row).items():
            total += self.filled(self.events(name, estimate=row.process), row) * [[sign], [1]]
        return total

    def varied(self, row):
        """The sums of weights, for all events and the visible ones."""
        systematic = row.variation.removesuffix("Up").removesuffix("Down")
        side = int(row.variation.endswith("Down"))
        if row.process in self.reference.processes:
            return self.sides(row.process, systematic, row)[side]
        total = np.zeros((2, len(row.edges) - 1))
        for name, sign in self.parts(row.process, row).items():
            total += sign * self.sides(name, systematic, row, row.process)[side]
        form = self.analysis["systematics"][systematic]
        if "norm" in form and self.names(form, row.process):
            total *= self.factors(form, row.process)[1 - side]
        return total

    def variations(self, process, region):
        """Those that have rows in the table."""
        found = {"nominal"}
        origin = self.region(region)[0]
        for systematic, form in self.analysis["systematics"].items():
            if process in self.reference.estimates:
                own = self.reference.estimates[process]
                simulated = [n for n, p in self.reference.processes.items() if p["class"] != "sig"]
                carried = any(self.applies(form, name) for name in own.get("subtract", simulated))
                has_rows = carried or ("norm" not in form and self.names(form, process))
            else:
                has_rows = "norm" not in form and self.applies(form, process)
            if has_rows and origin in form.get("regions", [origin]):
                found |= {f"{systematic}Up", f"{systematic}Down"}
        return found
