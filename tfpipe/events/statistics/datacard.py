"""The channels as a model for CMS Combine: `datacard.txt` and `shapes.root`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import hist

from tfpipe.base.arrays import Array
from tfpipe.base.names import name_key, plain_names
from tfpipe.events.histograms.templates import Sums, Template
from tfpipe.events.settings.data import DataSettings
from tfpipe.events.settings.effects import Factors, down_name, up_name
from tfpipe.events.statistics.channels import Channel
from tfpipe.events.statistics.uproot_private import timeless_root_file

# Above this many effective events, Combine gives all processes of a bin one parameter.
_POISSON_THRESHOLD = 10
_RULE = "-" * 40


class _Column(NamedTuple):
    """One process in one channel."""

    channel: Channel
    process: str
    template: Template


def card_names(data: DataSettings, signals: Sequence[str]) -> dict[str, str]:
    """What each predicted process and signal is called in a datacard, and as a folder."""
    predicted = [process.name for process in data.with_role("train", "evaluate", "data_driven")]
    return plain_names([*predicted, *signals], reserved=("data_obs", "plots"))


def write_combine(
    channels: Sequence[Channel], is_blind: bool, names: Mapping[str, str], folder: Path
) -> list[str]:
    """Write both files, and return what Combine cannot be given."""
    columns, notes = _columns(channels)
    with timeless_root_file(folder / "shapes.root") as file:
        for channel in channels:
            observed = channel.observed(is_blind)
            edges = channel.histogram.edges
            file[f"{channel.name}/data_obs"] = _as_hist(edges, Sums(observed, observed))
        for channel, process, template in columns:
            edges = channel.histogram.edges
            path = f"{channel.name}/{names[process]}"
            file[path] = _as_hist(edges, template.nominal)
            for systematic, shape in template.shapes.items():
                file[f"{path}__{up_name(systematic)}"] = _as_hist(edges, shape.up)
                file[f"{path}__{down_name(systematic)}"] = _as_hist(edges, shape.down)
    (folder / "datacard.txt").write_text(
        "\n".join(_card(channels, columns, is_blind, names)) + "\n"
    )
    return notes


def _columns(channels: Sequence[Channel]) -> tuple[list[_Column], list[str]]:
    """Combine takes only processes and shapes with a positive yield."""
    columns = []
    notes = []
    for channel in channels:
        place = f" in {channel.name}" if len(channels) > 1 else ""
        for name, template in channel.processes.items():
            total = template.nominal.values.sum()
            if total < 0:
                notes.append(f"The datacard lacks {name}{place}, whose yield is negative.")
            if total <= 0:
                continue
            shapes = {}
            for systematic, shape in template.shapes.items():
                if min(shape.up.values.sum(), shape.down.values.sum()) > 0:
                    shapes[systematic] = shape
                else:
                    notes.append(
                        f"The datacard lacks {systematic} for {name}{place}: no yield is left."
                    )
            columns.append(
                _Column(channel, name, Template(template.nominal, template.norms, shapes))
            )
    return columns, notes


def _as_hist(edges: Array, sums: Sums) -> "hist.Hist[Any]":
    filled = hist.Hist(hist.axis.Variable(edges, flow=False), storage=hist.storage.Weight())
    filled.view()["value"] = sums.values
    filled.view()["variance"] = sums.variances
    return filled


def _card(
    channels: Sequence[Channel],
    columns: Sequence[_Column],
    is_blind: bool,
    names: Mapping[str, str],
) -> list[str]:
    hypothesis = channels[0].hypothesis
    present = {column.process for column in columns}
    processes = [name for name in (*hypothesis.signals, *hypothesis.backgrounds) if name in present]
    # Signals count up to 0, and backgrounds from 1.
    first = 1 - len(present.intersection(hypothesis.signals))
    systematics = _systematic_rows(columns)
    table = [
        ["bin", *(column.channel.name for column in columns)],
        ["process", *(names[column.process] for column in columns)],
        ["process", *(str(first + processes.index(column.process)) for column in columns)],
        ["rate", *(f"{column.template.nominal.values.sum():.10g}" for column in columns)],
        *systematics,
    ]
    widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    key = name_key({name: names[name] for name in processes})
    observed = (f"{channel.observed(is_blind).sum():.10g}" for channel in channels)
    return [
        *(f"# {plain} stands for {json.dumps(name)}" for plain, name in key.items()),
        f"imax {len(channels)}",
        f"jmax {len(processes) - 1}",
        f"kmax {len(systematics)}",
        _RULE,
        "shapes * * shapes.root $CHANNEL/$PROCESS $CHANNEL/$PROCESS__$SYSTEMATIC",
        _RULE,
        f"bin {' '.join(channel.name for channel in channels)}",
        f"observation {' '.join(observed)}",
        _RULE,
        *lines[:4],
        _RULE,
        *lines[4:],
        *(f"{channel.name} autoMCStats {_POISSON_THRESHOLD}" for channel in channels),
    ]


def _systematic_rows(columns: Sequence[_Column]) -> list[list[str]]:
    """`shape?` is for one that is a norm for some processes, and a shape for others."""
    cells: dict[str, list[str]] = {}
    types: dict[str, set[str]] = {}
    for place, column in enumerate(columns):
        entries = {name: ("lnN", _norm_text(k)) for name, k in column.template.norms.items()}
        entries |= dict.fromkeys(column.template.shapes, ("shape", "1"))
        for name, (type_, text) in entries.items():
            cells.setdefault(name, ["-"] * len(columns))[place] = text
            types.setdefault(name, set()).add(type_)
    return [
        [f"{name} {'shape?' if len(types[name]) > 1 else min(types[name])}", *row]
        for name, row in cells.items()
    ]


def _norm_text(factors: Factors) -> str:
    return (
        repr(factors.up) if factors.down == 1 / factors.up else f"{factors.down!r}/{factors.up!r}"
    )
