"""Small synthetic studies that combine the features of events, drawn by Hypothesis."""

import json
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pandas as pd
import uproot
import yaml
from hypothesis import strategies as st

from reference.analysis import GOOD_BLOCKS, STEP_HEIGHTS

HIGH_STEP = {"step": {"file": "high.json"}}
FORMATS = ("parquet", "h5", "csv", "root")


class Study(NamedTuple):
    config: dict
    tables: dict

    def __repr__(self):
        return yaml.safe_dump(self.config, default_flow_style=None, width=100)

    def write(self):
        """Into the current folder."""
        for name, table in self.tables.items():
            write_table(Path(name), table)
        for name, height in STEP_HEIGHTS.items():
            write_step(Path(name), height)
        Path("golden.json").write_text(json.dumps(GOOD_BLOCKS))
        Path("tfpipe.yaml").write_text(yaml.safe_dump(self.config, sort_keys=False))


def write_step(path, height):
    number = {"name": "x", "type": "real"}
    bins = {"nodetype": "binning", "input": "x", "edges": [0.0, 0.2, 1.0], "content": [1.0, height]}
    step = {"name": "step", "version": 1, "inputs": [number], "output": number}
    step["data"] = bins | {"flow": "clamp"}
    path.write_text(json.dumps({"schema_version": 2, "corrections": [step]}))


def write_table(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    columns = {name: table[name].to_numpy() for name in table}
    if path.suffix == ".parquet":
        table.to_parquet(path, index=False)
    elif path.suffix == ".csv":
        table.to_csv(path, index=False)
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(columns)
    else:
        with uproot.recreate(path) as file:
            file.mktree("Events", {k: v.dtype for k, v in columns.items()}).extend(columns)


class Drawing:
    """Builds one study. Every choice comes from `draw`, and every value from a seed."""

    def __init__(self, draw, needs_ids):
        self.draw = draw
        self.rng = np.random.default_rng(draw(st.integers(0, 3)))
        self.tables = {}
        ids = [["event"], ["run", "event"]]
        self.event_id = self.one_of(*ids) if needs_ids else self.one_of(None, *ids)
        self.has_gaps = self.maybe()
        self.has_namesakes = self.maybe()
        self.has_parameters = self.maybe()
        self.has_default = self.maybe()

    def one_of(self, *choices):
        return self.draw(st.sampled_from(choices))

    def maybe(self):
        return self.draw(st.booleans())

    def some(self, **settings):
        return {key: value for key, value in settings.items() if self.maybe()}

    def table(self, is_simulated):
        rows, rng = int(self.rng.integers(50, 70)), self.rng
        table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["x", "y", "z", "in1"])
        table["run"] = rng.integers(1, 4, rows)
        table["event"] = 1000 * len(self.tables) + rng.permutation(999)[:rows]
        if is_simulated:
            table["gen"] = rng.uniform(1, 2, rows) * np.where(rng.random(rows) < 0.07, -1, 1)
            table["sf"] = rng.uniform(0.8, 1.2, rows)
            table["generated"] = rng.uniform(2, 4, rows)
        if self.has_gaps:
            table.loc[rng.random(rows) < 0.05, "sf" if is_simulated and self.maybe() else "y"] = (
                None
            )
        if not self.has_default or self.maybe():
            table["trigger"] = (rng.random(rows) < 0.9).astype(np.int64)
        return table

    def process(self, name, role="train", class_name=None):
        process = {"name": name, "role": role, "class": class_name or name, "files": []}
        suffix = self.one_of(*FORMATS)
        has_friends = self.maybe()
        for index in range(self.one_of(1, 2)):
            folder = f"{name}_{index}"
            path = f"{folder}/{'events' if self.has_namesakes else folder}.{suffix}"
            process["files"].append(path)
            self.tables[path] = self.table(role != "data")
        if has_friends:
            paths = [f"friends/{name}_{i}.{self.one_of(*FORMATS)}" for i in (0, 1)]
            paths = paths[: len(process["files"])]
            process["friends"] = [{"files": paths}]
            for path, friend in zip(process["files"], paths, strict=True):
                self.tables[friend] = self.tables[path][["event", "z"]]
                self.tables[path] = self.tables[path].drop(columns="z")
        process["selection"] = self.one_of([], ["y > -1"], ["u < 2 and z > -1.5"])
        process["define"] = self.some(u="x - z", x="2 * x")
        process |= self.some(corrections=HIGH_STEP)
        if role == "data":
            return process | {"drop_repeats": self.maybe(), "define": {}} | self.some(lumi_mask=[])
        skim = self.one_of(500.0, {"column": "generated"})
        return process | self.some(
            xsec=30.0, lumi=2.0, sum_of_weights=skim, weight="gen * sf * step(z)"
        )

    def collisions(self):
        """Two triggers, which have taken some events both."""
        processes = [self.process(name, "data") for name in self.one_of([], ["mu"], ["mu", "el"])]
        paths = [process["files"][0] for process in processes if "friends" not in process]
        if paths:
            repeats = self.tables[paths[0]].head(9)
            last = self.tables[paths[-1]]
            both = pd.concat([last, repeats], ignore_index=True)[list(last)]
            self.tables[paths[-1]] = both.fillna({"trigger": 1})
        return processes

    def other_files(self, process):
        """The same events again, as they are or moved, under other names."""
        factor = self.one_of(1, 1.1)
        paths = [f"other/{index}.parquet" for index in range(len(process["files"]))]
        for index, path in enumerate(paths):
            table = self.tables[process["files"][index]]
            for friend in process.get("friends", []):
                table = table.assign(z=self.tables[friend["files"][index]].z)
            self.tables[path] = table.assign(y=table.y * factor)
        is_number = isinstance(process.get("sum_of_weights"), float)
        return {"files": paths} | ({"sum_of_weights": 400.0} if is_number else {})

    def systematics(self, background, has_estimate, has_regions):
        weights = {
            "up": self.one_of("nominal_weight * (1 + abs(z) / 5)", "nominal_weight * step(x)", 1.05)
        }
        shifted = self.one_of("y", "u", "x")
        shifts = {"up": {shifted: f"{shifted} * 1.2 + 0.1", **self.some(in2="in2 + step(u)")}}
        only = {"processes": [background["name"]]}
        named = {"processes": self.one_of(["tt"], *[["qcd"], ["tt", "qcd"]] * has_estimate)}
        further = {"shape_only": True} | ({"regions": ["high"]} if has_regions else {})
        members = ["nominal_weight * (1 + y / 9)", "nominal_weight * (1 - z / 7)", 0.97]
        norm = self.one_of(
            1.05, [0.9, 1.2], {"tt": 1.1, **({"qcd": [0.8, 1.3]} if has_estimate else {})}
        )
        return self.some(
            lumi={"norm": norm},
            weights=weights | self.some(down="nominal_weight * 0.9", **named, **further),
            shifts=shifts | self.some(down={shifted: f"{shifted} - 0.3"}, **named, **further),
            other={"files": {"up": self.other_files(background)}, **only},
            members={self.one_of("envelope", "rms"): members, **self.some(**named, **further)},
        )

    def regions(self, uses_scores):
        high, low = ("z > 0.3", "z <= 0.3")
        if uses_scores and self.maybe():
            high, low = 'node == "sig"', 'node != "sig"'
        own = {} if uses_scores else {"variable": "u"}
        return {
            "high": {"selection": f"{high} and side > 0", **own, **self.some(split="min(run, 2)")},
            "low": {"selection": low, "variable": "y + z", "bins": self.one_of(3, [-1, 0, 2])},
            "rest": {"selection": "side == 0", "variable": "x", "fit": False},
        }

    def estimate(self, has_regions):
        process = {"name": "qcd", "role": "data_driven", "define": {"side": "in1 < 0.2"}}
        process["define"] |= self.some(u="x + 2 * z")
        weight = self.one_of(1.1, "1 + abs(z) / 9", "step(z)")
        process |= self.some(weight=weight, selection=["z < 1.5"], subtract=["tt"])
        process |= self.some(corrections=HIGH_STEP)
        return process | (self.some(regions=["high", "low"]) if has_regions else {})

    def study(self, uses_scores):
        signals = [self.process("sig", class_name="sig")]
        if self.maybe():
            signals.append(self.process("sig2", self.one_of("train", "evaluate"), "sig"))
        backgrounds = [self.process("tt", class_name="bkg")]
        if self.maybe():
            extra = self.process("dy", self.one_of("train", "evaluate"), self.one_of("bkg", "dy"))
            if self.maybe():  # two processes that select from one file
                shared = {k: v for k, v in backgrounds[0].items() if k in ("files", "friends")}
                extra = {k: v for k, v in extra.items() if k != "friends"} | shared
                extra["selection"] = ["run == 1"]
                backgrounds[0]["selection"] = ["run != 1"]
            backgrounds.append(extra)
        collisions = self.collisions()
        has_regions = not uses_scores or self.maybe()
        estimates = [self.estimate(has_regions)] if collisions and self.maybe() else []
        data = {
            "processes": [*signals, *backgrounds, *collisions, *estimates],
            "features": ["x", "y", "u", self.one_of("in1", "in*")],
            "define": {
                "u": "x + z",
                "in2": "z * step(z)",
                "side": "in1 > -1",
                "luminosityBlock": "event % 7",
            },
            "corrections": {"step": {"file": "low.json"}},
            **self.some(lumi_mask="golden.json"),
            "selection": ["trigger > 0", *self.one_of([], ["abs(x) < 3"], ["side > 0"])],
            **self.some(training_selection="z > -1"),
            "lumi": self.one_of(1.0, 7.0),
            **self.one_of({}, {"weight": "gen * sf"}, {"generator_weight": "gen"}),
        }
        if estimates and not has_regions:  # or nothing would read its definition
            data["selection"] = ["trigger > 0", "side > 0"]
        if self.has_gaps:  # or a sum of weights before the selection would not be finite
            data |= {"nonfinite": "drop", "generator_weight": "gen"}
        if self.has_default:
            data["defaults"] = {"trigger": 1}
        if self.event_id:
            data["event_id"] = self.event_id
        if self.has_parameters:
            data["parameters"] = ["mass"]
            for mass, signal in enumerate(signals, 1):
                signal["define"]["mass"] = mass
        folds = self.one_of(2, 1, 3)
        rule = self.one_of("hash", "modulo") if self.event_id and folds > 1 else "hash"
        config = {
            "data": data,
            "model": {"layers": [4]},
            "training": {"folds": folds, "fold_rule": rule, "test_fraction": 0.6},
            "analysis": {"signal": "sig", "bins": 4, "min_effective_events": 1},
        }
        analysis = config["analysis"]
        analysis["systematics"] = self.systematics(backgrounds[0], bool(estimates), has_regions)
        if folds == 1 and "other" in analysis["systematics"]:  # which is refused together
            data.pop("training_selection", None)
        analysis["blind"] = self.one_of(False, "side > 0 and y > 0.5", True)
        if has_regions:
            analysis["regions"] = self.regions(uses_scores)
        return Study(config | self.some(plots={"variables": ["x * z"]}), self.tables)


@st.composite
def studies(draw, needs_ids=False, uses_scores=True):
    return Drawing(draw, needs_ids).study(uses_scores)
