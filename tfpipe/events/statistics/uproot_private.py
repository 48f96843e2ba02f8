"""What needs uproot's private names."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache
from pathlib import Path
from types import ModuleType

import numpy as np

from tfpipe.base.errors import import_extra
from tfpipe.events.histograms.templates import Sums

_ROOTS_FIRST_DAY = datetime(1995, 1, 1)


def write_histograms(path: Path, histograms: Mapping[str, tuple[Sequence[float], Sums]]) -> None:
    """Write a ROOT file whose bytes follow from these edges and sums, without date or random id."""
    uproot = import_extra("uproot", "root", f"Writing {path.name}")
    encode = uproot._util.datetime_to_code
    uproot._util.datetime_to_code = lambda _: encode(_ROOTS_FIRST_DAY)
    try:
        with uproot.recreate(path, uuid_function=lambda: uuid.UUID(int=0)) as file:
            # One at a time, each would rewrite the list of all that came before it.
            file.update(dict(_as_th1d(uproot.writing.identify, histograms)))
    finally:
        uproot._util.datetime_to_code = encode


def _as_th1d(
    identify: ModuleType, histograms: Mapping[str, tuple[Sequence[float], Sums]]
) -> Iterator[tuple[str, object]]:
    """Make uproot's own object of each histogram.

    Going through `hist` takes twice as long, and there may be thousands.
    """

    @cache
    def axis(name: str, *edges: float) -> object:
        bins = len(edges) - 1
        return identify.to_TAxis(name, "", bins, edges[0], edges[-1], np.array(edges, ">f8"))

    for name, (edges, (values, variances)) in histograms.items():
        centres = (np.array(edges[1:]) + edges[:-1]) / 2
        with_flow = np.zeros((2, len(values) + 2), ">f8")
        with_flow[:, 1:-1] = values, variances
        histogram = identify.to_TH1x(
            fName=None,
            fTitle="",
            data=with_flow[0],
            fEntries=values.sum(),
            fTsumw=values.sum(),
            fTsumw2=variances.sum(),
            fTsumwx=values @ centres,
            fTsumwx2=values @ centres**2,
            fSumw2=with_flow[1],
            fXaxis=axis("xaxis", *edges),
            fYaxis=axis("yaxis", 0.0, 1.0),
            fZaxis=axis("zaxis", 0.0, 1.0),
        )
        yield name, histogram
