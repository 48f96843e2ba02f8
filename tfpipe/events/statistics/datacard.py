"""The channels as a model for CMS Combine: `datacard.txt` and `shapes.root`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tfpipe.base.names import name_key
from tfpipe.events.histograms.templates import Sums, Template
from tfpipe.events.settings.effects import Factors, down_name, up_name
from tfpipe.events.statistics.channels import Channel, parameter_names
from tfpipe.events.statistics.names import combine_parameters, pyhf_parameters
from tfpipe.events.statistics.uproot_private import write_histograms
from tfpipe.events.statistics.workspace import Ranges

_RULE = "-" * 40
# With a threshold of zero, each bin has one Gaussian for its statistics, as it has in pyhf. The
# last number says whether the yield of a shape is log-normal (1), or part of its bins (2).
_STATISTICS = {False: "autoMCStats 0 0 1", True: "autoMCStats 0 0 2"}


class _Column(NamedTuple):
    """One process in one channel."""

    channel: Channel
    process: str
    template: Template


class Datacard:
    """The model of one signal in Combine's terms.

    Args:
        channels: the fitted regions.
        is_blind: whether the expected background stands in for the data.
        processes: the name that each process has in the files.
        ranges: how far Combine may search.
    """

    def __init__(
        self,
        channels: Sequence[Channel],
        is_blind: bool,
        processes: Mapping[str, str],
        ranges: Ranges,
    ) -> None:
        self._channels = channels
        self._observed = [channel.observed(is_blind) for channel in channels]
        self._processes = processes
        self._parameters = combine_parameters(parameter_names(channels))
        self._ranges = ranges
        self._columns = [
            _Column(channel, sample.process, sample.template)
            for channel in channels
            for sample in channel.model.samples
            if sample.template.nominal.values.any()
        ]
        hypothesis = channels[0].hypothesis
        present = {column.process for column in self._columns}
        self._signals = [name for name in hypothesis.signals if name in present]
        self._present = self._signals + [name for name in hypothesis.backgrounds if name in present]

    def write(self, folder: Path) -> None:
        write_histograms(folder / "shapes.root", self._histograms())
        (folder / "datacard.txt").write_text("\n".join(self._lines()) + "\n")

    def _histograms(self) -> dict[str, tuple[Sequence[float], Sums]]:
        """The edges and sums of each histogram, by its path in `shapes.root`."""
        found: dict[str, tuple[Sequence[float], Sums]] = {}
        for channel, observed in zip(self._channels, self._observed, strict=True):
            found[f"{channel.name}/data_obs"] = channel.edges, Sums(observed, observed)
        for channel, process, template in self._columns:
            path = f"{channel.name}/{self._processes[process]}"
            found[path] = channel.edges, template.nominal
            for name, shape in template.shapes.items():
                found[f"{path}__{up_name(self._parameters[name])}"] = channel.edges, shape.up
                found[f"{path}__{down_name(self._parameters[name])}"] = channel.edges, shape.down
        return found

    def _lines(self) -> list[str]:
        """The lines of `datacard.txt`."""
        channels = self._channels
        columns = self._columns
        # Signals count up to 0, and backgrounds from 1.
        numbers = {name: place + 1 - len(self._signals) for place, name in enumerate(self._present)}
        systematics = self._systematic_rows()
        head = [
            ["bin", *(column.channel.name for column in columns)],
            ["process", *(self._processes[column.process] for column in columns)],
            ["process", *(str(numbers[column.process]) for column in columns)],
            ["rate", *(f"{column.template.nominal.values.sum():.10g}" for column in columns)],
        ]
        rows = _aligned(head + systematics)
        observations = " ".join(f"{counts.sum():.10g}" for counts in self._observed)
        return [
            *self._comments(),
            f"imax {len(channels)}",
            f"jmax {len(self._present) - 1}",
            f"kmax {len(systematics)}",
            _RULE,
            "shapes * * shapes.root $CHANNEL/$PROCESS $CHANNEL/$PROCESS__$SYSTEMATIC",
            _RULE,
            f"bin {' '.join(channel.name for channel in channels)}",
            f"observation {observations}",
            _RULE,
            *rows[: len(head)],
            _RULE,
            *rows[len(head) :],
            *self._free_factor_rows(),
            *(f"{channel.name} {_STATISTICS[channel.model.is_linear]}" for channel in channels),
        ]

    def _comments(self) -> list[str]:
        """The key to the names, and where a process is not what its name says."""
        keys = [
            ("", name_key({name: self._processes[name] for name in self._present})),
            ("", name_key(self._parameters)),
            (" in workspace.json", name_key(pyhf_parameters(self._parameters))),
        ]
        lines = [
            f"{plain}{place} stands for {json.dumps(name)}"
            for place, key in keys
            for plain, name in key.items()
        ]
        for channel in self._channels:
            lines += [
                f"In {channel.name}, {sample.joins} is less what {sample.process} subtracts of it."
                for sample in channel.samples
                if sample.joins
            ]
            lines += channel.model.warnings
        if self._ranges.largest_strength != Ranges().largest_strength:
            lines.append(f"For a limit, run it with --rMax {self._ranges.largest_strength:.3g}")
        return [f"# {_printable(line)}" for line in lines]

    def _systematic_rows(self) -> list[list[str]]:
        """A row for each systematic: its name and type, and then a cell for each column.

        The type `shape?` is for one that is a norm for some processes, and a shape for others.
        """
        cells: dict[str, list[str]] = {}
        types: dict[str, set[str]] = {}
        for place, column in enumerate(self._columns):
            norms = column.template.norms
            entries = {name: ("lnN", _norm_text(factors)) for name, factors in norms.items()}
            entries |= dict.fromkeys(column.template.shapes, ("shape", "1"))
            for name, (type_, text) in entries.items():
                row = cells.setdefault(name, ["-"] * len(self._columns))
                row[place] = text
                types.setdefault(name, set()).add(type_)
        kinds = {name: "shape?" if len(found) > 1 else min(found) for name, found in types.items()}
        return [[f"{self._parameters[name]} {kinds[name]}", *row] for name, row in cells.items()]

    def _free_factor_rows(self) -> list[str]:
        return [
            f"{self._parameters[name]} rateParam {channel.name} {self._processes[process]} "
            f"1 [0,{self._ranges.largest_factor:g}]"
            for channel, process, template in self._columns
            for name in template.free
        ]


def _aligned(table: list[list[str]]) -> list[str]:
    """Each row as a line, with its cells padded to the width of their column."""
    widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def _printable(line: str) -> str:
    """Escape a line in which a name holds a line break, or letters that Combine cannot read."""
    if line.isascii() and line.isprintable():
        return line
    quoted = ascii(line)
    return quoted[1:-1]


def _norm_text(factors: Factors) -> str:
    is_symmetric = factors.down == 1 / factors.up
    return repr(factors.up) if is_symmetric else f"{factors.down!r}/{factors.up!r}"
