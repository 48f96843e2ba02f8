"""What the manual says of events, in plain pandas. It imports nothing of tfpipe.

A study is a config, as the dict that is written to YAML, and a table for each file that it names.
"""

import hashlib
from collections import Counter
from pathlib import PurePath

import numpy as np
import pandas as pd

PRIME = 2**31 - 1

# The corrections `step` of a study. Each is 1 below 0.2, and has its file's height from there.
STEP_HEIGHTS = {"low.json": 0.8, "high.json": 1.3}
GOOD_BLOCKS = {1: [[0, 5]], 2: [[1, 6]], 3: [[0, 2], [4, 6]]}


def fixed_model(features, fold, classes):
    """Stands in for the trained models. It differs by fold, so that a wrong fold shows."""
    logits = np.zeros((len(features), classes))
    for output in range(classes):
        for place, column in enumerate(np.asarray(features, np.float32).T):
            logits[:, output] += column.astype(float) * np.cos(1 + place + 2 * output + 3 * fold)
    odds = np.exp(np.tanh(logits / 3) * 3)
    return (odds / odds.sum(axis=1, keepdims=True)).astype(np.float32)


def hashed(event_id):
    state = (event_id % PRIME * 1_583_458_089 + 1_013_904_223) % PRIME
    for constant in (625_341_585, 1_859_775_393):
        state = (state * state + constant) % PRIME
    return state


def wrapped(number):
    return (number + 2**63) % 2**64 - 2**63


def first_id(label):
    digest = hashlib.blake2b(f"file\0{label}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 12


def computed(text, columns):
    """An expression of numbers and columns, by Python itself."""

    def step(values):
        return np.where(values < 0.2, 1, columns["step_height"]) + 0 * values

    functions = {"min": np.minimum, "step": step}
    terms = [eval(term, functions, dict(columns)) for term in str(text).split(" and ")]
    return terms[0] if len(terms) == 1 else np.all(terms, axis=0)


def is_good(run, block):
    return any(first <= block <= last for first, last in GOOD_BLOCKS[run])


def arrays(table):
    return {name: column.to_numpy() for name, column in table.items()}


class Reference:
    def __init__(self, config, tables):
        self.data = config["data"]
        self.training = config["training"]
        self.analysis = config["analysis"]
        self.tables = tables
        everything = self.data["processes"]
        self.processes = {p["name"]: p for p in everything if p["role"] != "data_driven"}
        self.estimates = {p["name"]: p for p in everything if p["role"] == "data_driven"}
        trained = [p for p in self.processes.values() if p["role"] == "train"]
        self.classes = list(dict.fromkeys(process["class"] for process in trained))

    def label(self, path):
        """A file's name, or its path if a file that it must differ from has that name too."""
        processes = self.processes.values()
        trained = {file for p in processes if p["role"] == "train" for file in p["files"]}
        rivals = trained if path in trained else {file for p in processes for file in p["files"]}
        names = Counter(PurePath(file).name for file in rivals)
        return path if names[PurePath(path).name] > 1 else PurePath(path).name

    def columns(self, process, index, path, shifts):
        """All rows of a file, with its friend, the defaults, the shifts and the definitions."""
        table = arrays(self.tables[path])
        rows = len(self.tables[path])
        for friend in process.get("friends", []):
            table |= arrays(self.tables[friend["files"][index]])
        for name, value in self.data.get("defaults", {}).items():
            table.setdefault(name, np.full(rows, value))
        corrections = process.get("corrections") or self.data["corrections"]
        table["step_height"] = np.full(rows, STEP_HEIGHTS[corrections["step"]["file"]])
        definitions = self.data["define"] | process.get("define", {})
        nominal = self.columns(process, index, path, {}) if shifts else {}
        shifted = {name: computed(text, nominal) for name, text in shifts.items()}
        table |= shifted
        # One that replaces a column comes first, since the others read its result.
        for name, text in sorted(definitions.items(), key=lambda item: item[0] not in table):
            table[name] = shifted.get(name, computed(text, table) + np.zeros(rows))
        return table | {"row": np.arange(rows)}

    def ids(self, table, nominal_path):
        columns = self.data.get("event_id")
        if not columns:
            return [first_id(self.label(nominal_path)) + row for row in table["row"].tolist()]
        if self.training["fold_rule"] == "modulo" or len(columns) == 1:
            return table[columns[-1]].tolist()
        pairs = zip(*(table[name].tolist() for name in columns), strict=True)
        return [wrapped(run * -7_046_029_254_386_353_131 + event) for run, event in pairs]

    def fold(self, event_id, may_be_trained):
        folds = self.training["folds"]
        if self.training["fold_rule"] == "modulo":
            return event_id % folds
        if folds > 1:
            return hashed(event_id) % folds
        is_test = hashed(event_id) < int(self.training["test_fraction"] * PRIME)
        return 0 if is_test or not may_be_trained else -1

    def weight_text(self, process):
        chosen = process.get("weight") or self.data.get("weight")
        return chosen or self.data.get("generator_weight") or "1"

    def scale(self, process, tables):
        """From the weight to the physics weight, given all rows of its files."""
        given = process.get("sum_of_weights")
        lumi = process.get("lumi", self.data["lumi"])
        if "xsec" not in process and given is None:
            return lumi
        if isinstance(given, dict):
            given = sum(table[given["column"]].sum() for table in tables)
        text = self.data.get("generator_weight") or self.weight_text(process)
        total = given or sum(np.sum(computed(text, table) + 0 * table["row"]) for table in tables)
        return lumi * process.get("xsec", 1) / total

    def events(self, name, change=None, estimate=None):
        """The selected events of a process, as it is or under one side of a systematic.

        With an `estimate`, they are those that this data-driven process takes of it.
        """
        process = self.processes[name]
        shifts = change if isinstance(change, dict) and "files" not in change else {}
        if isinstance(change, dict) and not shifts:
            process = process | change | {"friends": []}
        paths = process["files"]
        unshifted = [self.columns(process, i, path, {}) for i, path in enumerate(paths)]
        is_data = process["role"] == "data"
        scale = 1 if is_data else self.scale(process, unshifted)
        cuts = self.data["selection"] + process["selection"]
        if estimate:
            process = process | {"define": process["define"] | estimate["define"]}
            process |= {key: estimate[key] for key in estimate.keys() & {"corrections"}}
            cuts += estimate.get("selection", [])
        if is_data and process.get("lumi_mask", self.data.get("lumi_mask")):
            cuts.append("is_good")
        pieces = []
        for index, path in enumerate(paths):
            table = self.columns(process, index, path, shifts)
            # Other files take the ids of the nominal ones at their place.
            ids = self.ids(table, self.processes[name]["files"][index])
            table["nominal_weight"] = 1.0 if is_data else computed(self.weight_text(process), table)
            weight = computed(change if isinstance(change, str) else "nominal_weight", table)
            trainable = np.full(len(ids), process["role"] == "train")
            if not is_data:
                trainable &= computed(self.data.get("training_selection", True), unshifted[index])
            table |= {"event_id": ids, "fold": list(map(self.fold, ids, trainable))}
            table |= {"weight": 1.0 * scale * weight, "trainable": trainable}
            table["is_good"] = np.vectorize(is_good)(table["run"], table["luminosityBlock"])
            table |= {"process": name, "file": self.label(path), "path": path}
            pieces.append(pd.DataFrame(table)[np.all([computed(c, table) for c in cuts], axis=0)])
        return pd.concat(pieces, ignore_index=True).dropna(
            subset=[*self.features, "nominal_weight"]
        )

    @property
    def features(self):
        return [name for f in self.data["features"] for name in {"in*": ["in1", "in2"]}.get(f, [f])]

    def selected(self, change=None, estimate=None):
        """Those of all processes, without the repeats among the collision data."""
        found = {name: self.events(name, change, estimate) for name in self.processes}
        collisions = [name for name, process in self.processes.items() if process["role"] == "data"]
        keys = self.data.get("event_id") or self.features
        seen = set()
        for name in sorted(collisions, key=lambda name: self.processes[name]["drop_repeats"]):
            is_new = []
            for key in found[name][keys].itertuples(index=False):
                is_new.append(key not in seen)
                seen.add(key)
            if self.processes[name]["drop_repeats"]:
                found[name] = found[name][np.array(is_new, bool)]
        return found

    def scores(self, events, class_name, mass=None):
        columns = [events[name].to_numpy() for name in self.features]
        features = np.column_stack(columns + [np.full(len(events), mass)] * (mass is not None))
        scores = np.zeros(len(events), np.float32)
        for fold in range(self.training["folds"]):
            rows = np.maximum(events.fold.to_numpy(), 0) == fold
            found = fixed_model(features[rows], fold, len(self.classes))
            scores[rows] = found[:, self.classes.index(class_name)]
        return scores


def held_out(events):
    """The events that a model may score, scaled to the yield of all."""
    everything = events[events.trainable]
    tested = everything[everything.fold >= 0]
    factor = 1
    if min(everything.weight.sum(), tested.weight.sum()) > 0:
        factor = everything.weight.sum() / tested.weight.sum()
    elif len(tested):
        factor = len(everything) / len(tested)
    scored = events[events.fold >= 0]
    return scored.assign(weight=scored.weight * np.where(scored.trainable, factor, 1))
