"""`histograms.parquet`: a row for each region, variable, process and variation."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from tfpipe.base.arrays import Array
from tfpipe.events.histograms.layout import Axis, Layout, Region
from tfpipe.events.histograms.plan import Plan
from tfpipe.events.histograms.templates import (
    Histogram,
    Prediction,
    Shape,
    Sums,
    Template,
    mostly_hidden_bins,
)
from tfpipe.events.histograms.views import NOMINAL
from tfpipe.events.settings.data import ProcessSettings
from tfpipe.events.settings.effects import (
    Factors,
    down_name,
    factor_name,
    free_factors_of,
    subtracted_name,
    up_name,
)
from tfpipe.recipes.stored import check_version

FILE = "histograms.parquet"
FORMAT_VERSION = 1

_HEADER = "tfpipe.histograms"
_KEYS = ("region", "variable", "use", "signal", "process", "variation")
_SUMS = ("sum_weights", "sum_squares", "visible_sum_weights", "visible_sum_squares")
# The places of all events and of the visible ones on the first axis of the sums.
_ALL = 0
_VISIBLE = 1
_SCHEMA = pa.schema(
    [(name, pa.string()) for name in _KEYS]
    + [(name, pa.list_(pa.float64())) for name in ("edges", *_SUMS)]
)


class ProcessSums(NamedTuple):
    """All cells of one process. `shapes` has the sides up and down; see also `Template`.

    Each array has the shape (2, 2, cells): for all events and for the visible ones, the sums of
    weights and of their squares.
    """

    process: ProcessSettings
    nominal: Array
    norms: dict[str, Factors]
    shapes: dict[str, tuple[Array, Array]]
    subtracted: dict[str, Array]


def write_table(
    folder: Path,
    plan: Plan,
    layout: Layout,
    processes: Iterable[ProcessSums],
    warnings: Sequence[Sequence[str]],
) -> None:
    """Write the rows of each process in each region, and then the header.

    The lists of `warnings` are read only after the last of the `processes`.
    """
    norms = defaultdict[str, dict[str, Mapping[str, Factors]]](dict)
    free = defaultdict[str, dict[str, list[str]]](dict)
    with pq.ParquetWriter(folder / FILE, _SCHEMA, compression="zstd", store_schema=False) as writer:
        for sums in processes:
            factors = free_factors_of(plan.settings, sums.process)
            for region in layout.regions:
                writer.write_table(_rows(plan, layout, region, sums))
                norms[region.name][sums.process.name] = {
                    name: norm for name, norm in sums.norms.items() if _applies(plan, name, region)
                }
                free[region.name][sums.process.name] = [
                    factor_name(name, systematic, region.channel)
                    for name, systematic in factors.items()
                    if _applies(plan, name, region)
                ]
        header = {
            "format_version": FORMAT_VERSION,
            "layout": layout.as_json(),
            "collisions": [process.name for process in plan.settings.data.with_role("data")],
            "norms": norms,
            "free": free,
            "warnings": [line for lines in warnings for line in lines],
        }
        writer.add_key_value_metadata({_HEADER: json.dumps(header)})


def _applies(plan: Plan, systematic: str, region: Region) -> bool:
    names = plan.analysis.systematics[systematic].regions
    return names is None or region.origin in names or region.channel in names


def _rows(plan: Plan, layout: Layout, region: Region, sums: ProcessSums) -> pa.Table:
    """The rows of one process in one region: for each variation, one for each axis."""
    variations = {NOMINAL: sums.nominal}
    variations |= {subtracted_name(name): part for name, part in sums.subtracted.items()}
    for name, (up, down) in sums.shapes.items():
        if _applies(plan, name, region):
            variations |= {up_name(name): up, down_name(name): down}
    indices = layout.axes_by_region[region.name]
    axes = [layout.axes[index] for index in indices]
    slices = tuple(layout.cells(index) for index in indices)
    cells = np.r_[slices]
    keys = [(*axis.key, sums.process.name, name) for name in variations for axis in axes]
    columns = {name: [key[place] for key in keys] for place, name in enumerate(_KEYS)}
    bins = np.tile([len(axis.edges) - 1 for axis in axes], len(variations))
    edges = np.tile(np.concatenate([axis.edges for axis in axes]), len(variations))
    values = np.concatenate([each[..., cells] for each in variations.values()], axis=-1)
    lists = {"edges": _lists(edges, bins + 1)}
    for name, column in zip(_SUMS, values.reshape(len(_SUMS), -1), strict=True):
        lists[name] = _lists(column, bins)
    if sums.process.role == "data" and plan.analysis.blind:
        unknown = pa.nulls(len(keys), pa.list_(pa.float64()))
        lists |= {"sum_weights": unknown, "sum_squares": unknown}
    return pa.table({**columns, **lists}, _SCHEMA)


def _lists(values: Array, lengths: Array) -> pa.Array:
    """Cut values into consecutive lists of these lengths."""
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)), values)


class Table:
    """Reads the table in a folder, one region at a time."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE
        with self._path.open("rb") as file:
            header = json.loads(pq.read_metadata(file).metadata[_HEADER.encode()])
        check_version(self._path, header["format_version"], FORMAT_VERSION)
        self.layout = Layout.from_json(header["layout"])
        self.collisions: list[str] = header["collisions"]
        self.warnings: list[str] = header["warnings"]
        self._norms = header["norms"]
        self._free = header["free"]

    def histograms(self, region: Region, *uses: str) -> list[Histogram]:
        """The histograms of a region that have one of these uses, in the order of the layout."""
        wanted = (ds.field("region") == region.name) & ds.field("use").isin(uses)
        found = defaultdict[tuple[str, ...], dict[str, dict[str, Array]]](lambda: defaultdict(dict))
        for (*key, process, variation), sums in self._read(wanted):
            found[tuple(key)][process][variation] = sums
        axes = (self.layout.axes[index] for index in self.layout.axes_by_region[region.name])
        return [self._histogram(region, axis, found[axis.key]) for axis in axes if axis.use in uses]

    def _read(self, wanted: ds.Expression) -> Iterator[tuple[tuple[str, ...], Array]]:
        """The keys of the wanted rows, each with its sums of shape (2, 2, bins)."""
        with self._path.open("rb") as file:
            rows = pq.read_table(file, filters=wanted)
        keys = zip(*(rows[name].to_pylist() for name in _KEYS), strict=True)
        columns = [rows[name].to_numpy() for name in _SUMS]
        for key, *sums in zip(keys, *columns, strict=True):
            visible = sums[2:]
            # Of hidden collisions only the visible sums are there.
            everything = visible if sums[0] is None else sums[:2]
            yield key, np.array([everything, visible])

    def _histogram(
        self, region: Region, axis: Axis, sums: Mapping[str, Mapping[str, Array]]
    ) -> Histogram:
        """Make the histogram of one axis from its sums, by process and variation."""
        predicted = [name for name in sums if name not in self.collisions]

        def prediction(plane: int) -> Prediction:
            return Prediction(
                {name: self._template(region, name, sums[name], plane) for name in predicted}
            )

        everything = prediction(_ALL)
        visible = prediction(_VISIBLE)
        data = None
        if self.collisions:
            data = np.sum([sums[name][NOMINAL][_VISIBLE, 0] for name in self.collisions], axis=0)
        is_hidden = mostly_hidden_bins(everything, visible) | self.layout.hides_all
        for hiding, bins in self.layout.hidden_bins:
            if hiding == axis:
                is_hidden[bins] = True
        return Histogram(region, axis, everything, visible, data, is_hidden)

    def _template(
        self, region: Region, process: str, sums: Mapping[str, Array], plane: int
    ) -> Template:
        """Make the template of a process from its sums by variation, for `_ALL` or `_VISIBLE`."""
        norms = {name: Factors(*pair) for name, pair in self._norms[region.name][process].items()}
        systematics = [name.removesuffix("Up") for name in sums if name.endswith("Up")]
        shapes = {
            name: Shape(Sums(*sums[up_name(name)][plane]), Sums(*sums[down_name(name)][plane]))
            for name in systematics
        }
        free = self._free[region.name]
        subtracted = {
            name: sums[subtracted_name(name)][plane, 0]
            for name in free
            if subtracted_name(name) in sums
        }
        nominal = Sums(*sums[NOMINAL][plane])
        return Template(nominal, norms, shapes, tuple(free[process]), subtracted)
