"""The preprocessed HDF5 file of one input file: writing it, and reading a process's files back."""

from collections.abc import Sequence
from pathlib import Path

import h5py

from tfpipe.base.errors import DataError, listing
from tfpipe.events.preparing.extraction import CutFlow, Extraction
from tfpipe.events.preparing.inputs import Input
from tfpipe.events.settings import ProcessSettings
from tfpipe.recipes.stored import append_rows, read_header, write_header
from tfpipe.sources.base import BLOCK_BYTES

FORMAT = ("events", 1)


def write_events(extraction: Extraction, file_name: str, target: Path) -> str:
    """Stream the selected events into a file, and return a line for the log."""
    chunk_rows = max(1, min(len(extraction.source), BLOCK_BYTES // (4 * len(extraction.inputs))))
    with h5py.File(target, "w", rdcc_nbytes=0) as file:
        for events in extraction:
            columns = {
                "features": events.features,
                "weight": events.weight,
                "event_id": events.event_id,
            }
            columns |= {
                f"spectator_{i}": values for i, values in enumerate(events.spectators.values())
            }
            append_rows(file, columns, chunk_rows)
        tally = extraction.tally
        header = {
            "file": file_name,
            "inputs": extraction.inputs,
            "spectators": list(events.spectators),
            "cut_flow": tally.cut_flow,
            "nonfinite": tally.nonfinite,
        }
        write_header(file, *FORMAT, header)
    kept = f"{tally.cut_flow[-1][1]:,} of {tally.cut_flow[0][1]:,} events"
    line = f"{file_name}, read with {extraction.source.engine}: {kept}"
    if tally.nonfinite:
        line += f"; non-finite: {listing(f'{name} {n:,}' for name, n in tally.nonfinite.items())}"
    return line


def physics_scale(process: ProcessSettings, cut_flow: CutFlow) -> float:
    """With `xsec`, the factor that makes the weights of all events before any cut sum to it."""
    if process.xsec is None:
        return 1.0
    if cut_flow[0][2] <= 0:
        raise DataError(
            f"Process {process.name!r} cannot be scaled to its xsec: its weights sum to "
            f"{cut_flow[0][2]:g}."
        )
    return process.xsec / cut_flow[0][2]


def add_cut_flows(flows: Sequence[CutFlow]) -> CutFlow:
    steps = zip(*flows, strict=True)
    return [
        [by_file[0][0], sum(step[1] for step in by_file), sum(step[2] for step in by_file)]
        for by_file in steps
    ]


def check_same_inputs(inputs_by_file: dict[str, list[Input]]) -> list[Input]:
    (first, inputs), *others = inputs_by_file.items()
    for name, other_inputs in others:
        if odd := sorted({found.name for found in set(other_inputs) ^ set(inputs)}):
            raise DataError(f"{name} and {first} differ in shape: only one has {listing(odd)}.")
    return inputs


class PreparedProcess:
    """The preprocessed files of one process."""

    def __init__(self, settings: ProcessSettings, paths: Sequence[Path]) -> None:
        self.settings, self.name, self.paths = settings, settings.name, paths
        self.headers = [read_header(path, *FORMAT) for path in paths]
        self.cut_flow = add_cut_flows([header["cut_flow"] for header in self.headers])
        if not self.cut_flow[-1][1]:
            flow = listing(f"{cut}: {count}" for cut, count, _ in self.cut_flow)
            raise DataError(f"Process {self.name!r} has no events left ({flow}).")
        self.scale = physics_scale(settings, self.cut_flow)
        self.total_weight = self.scale * self.cut_flow[-1][2]

    @property
    def inputs_by_file(self) -> dict[str, list[Input]]:
        return {
            header["file"]: [Input(*values) for values in header["inputs"]]
            for header in self.headers
        }
