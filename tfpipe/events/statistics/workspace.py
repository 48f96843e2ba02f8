"""The templates as a statistical model: for pyhf, and for CMS Combine."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import import_extra
from tfpipe.base.json_types import Json
from tfpipe.base.names import name_key, plain_names
from tfpipe.events.histograms.binning import Weighted, histogram, variances
from tfpipe.events.histograms.templates import Template, Templates
from tfpipe.events.reading.overview import Analysis

CATEGORY = "signal_region"
STRENGTH = "mu"
MC_STAT = "mc_stat"

# Above this many effective events, Combine gives all processes of a bin one parameter.
_POISSON_THRESHOLD = 10


def pyhf_workspace(templates: Templates, observed: Array, largest_strength: float) -> Json:
    samples = [
        {
            "name": name,
            "data": template.nominal.values().tolist(),
            "modifiers": _modifiers(template, name in templates.hypothesis.signals),
        }
        for name, template in templates.processes.items()
    ]
    strength = {"name": STRENGTH, "bounds": [[0.0, largest_strength]], "inits": [1.0]}
    return {
        "version": "1.0.0",
        "channels": [{"name": CATEGORY, "samples": samples}],
        "observations": [{"name": CATEGORY, "data": observed.tolist()}],
        "measurements": [{"name": "tfpipe", "config": {"poi": STRENGTH, "parameters": [strength]}}],
    }


def _modifiers(template: Template, is_signal: bool) -> list[Json]:
    """As in Combine, a shape's yield varies log-normally, and the rest of it linearly."""
    total = template.nominal.values().sum()
    # The signal has its own parameters, or its size would dilute the error of the background.
    name = f"{MC_STAT}_signal" if is_signal else MC_STAT
    errors = np.sqrt(variances(template.nominal)).tolist()
    modifiers: list[Json] = [{"name": name, "type": "staterror", "data": errors}]
    modifiers += [{"name": STRENGTH, "type": "normfactor", "data": None}] if is_signal else []
    for name, factor in template.norms.items():
        modifiers.append(
            {"name": name, "type": "normsys", "data": {"hi": factor, "lo": 1 / factor}}
        )
    for name, shape in template.shapes.items():
        up, down = shape.up.values(), shape.down.values()
        if min(total, up.sum(), down.sum()) > 0:
            factors = {"hi": up.sum() / total, "lo": down.sum() / total}
            modifiers.append({"name": name, "type": "normsys", "data": factors})
            up, down = up / factors["hi"], down / factors["lo"]
        data = {"hi_data": up.tolist(), "lo_data": down.tolist()}
        modifiers.append({"name": name, "type": "histosys", "data": data})
    return modifiers


def card_names(analysis: Analysis, signals: Sequence[str]) -> dict[str, str]:
    """What each simulated process and signal is called in a datacard, and as a folder."""
    simulated = [process.name for process in analysis.processes if process.settings.role != "data"]
    return plain_names([*simulated, *signals], reserved=("data_obs", "plots"))


def write_combine(
    templates: Templates, observed: Array, names: dict[str, str], folder: Path
) -> list[str]:
    """Write `datacard.txt` and `shapes.root`, and return what Combine cannot be given."""
    uproot = import_extra("uproot", "root", "Writing shapes.root")
    signals = templates.hypothesis.signals
    kept = {n: t for n, t in templates.processes.items() if t.nominal.values().sum() > 0}
    notes = [
        f"The datacard lacks {name}, whose yield is negative."
        for name, template in templates.processes.items()
        if template.nominal.values().sum() < 0
    ]
    rows: dict[str, list[str]] = {}
    data = histogram(templates.edges, Weighted(templates.edges[:-1], observed))
    variances(data)[:] = observed
    with uproot.recreate(folder / "shapes.root") as file:
        file[f"{CATEGORY}/data_obs"] = data
        for column, (name, template) in enumerate(kept.items()):
            file[f"{CATEGORY}/{names[name]}"] = template.nominal
            for systematic, factor in template.norms.items():
                rows.setdefault(f"{systematic} lnN", ["-"] * len(kept))[column] = repr(factor)
            for systematic, shape in template.shapes.items():
                if min(shape.up.values().sum(), shape.down.values().sum()) <= 0:
                    notes.append(f"The datacard lacks {systematic} for {name}: no yield is left.")
                    continue
                file[f"{CATEGORY}/{names[name]}__{systematic}Up"] = shape.up
                file[f"{CATEGORY}/{names[name]}__{systematic}Down"] = shape.down
                rows.setdefault(f"{systematic} shape", ["-"] * len(kept))[column] = "1"
    first = 1 - sum(name in signals for name in kept)  # signals count up to 0, backgrounds from 1
    expected = [
        ["bin", *[CATEGORY] * len(kept)],
        ["process", *map(names.__getitem__, kept)],
        ["process", *map(str, range(first, first + len(kept)))],
        ["rate", *(f"{template.nominal.values().sum():.10g}" for template in kept.values())],
    ]
    table = [*expected, *([label, *cells] for label, cells in rows.items())]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    rule = "-" * 40
    key = name_key({name: names[name] for name in kept})
    card = [
        *(f"# {plain} stands for {json.dumps(name)}" for plain, name in key.items()),
        *("imax 1", f"jmax {len(kept) - 1}", f"kmax {len(rows)}", rule),
        "shapes * * shapes.root $CHANNEL/$PROCESS $CHANNEL/$PROCESS__$SYSTEMATIC",
        *(rule, f"bin {CATEGORY}", f"observation {observed.sum():.10g}", rule),
        *(*lines[:4], rule, *lines[4:], f"{CATEGORY} autoMCStats {_POISSON_THRESHOLD}"),
    ]
    (folder / "datacard.txt").write_text("\n".join(card) + "\n")
    return notes
