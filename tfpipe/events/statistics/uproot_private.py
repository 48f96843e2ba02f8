"""What needs uproot's private names."""

import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import hist

from tfpipe.base.errors import import_extra
from tfpipe.events.histograms.templates import Sums

_ROOTS_FIRST_DAY = datetime(1995, 1, 1)


def write_histograms(path: Path, histograms: Mapping[str, tuple[Sequence[float], Sums]]) -> None:
    """A ROOT file whose bytes follow from these edges and sums: it has no date and no random id."""
    uproot = import_extra("uproot", "root", f"Writing {path.name}")
    encode = uproot._util.datetime_to_code
    uproot._util.datetime_to_code = lambda _: encode(_ROOTS_FIRST_DAY)
    try:
        with uproot.recreate(path, uuid_function=lambda: uuid.UUID(int=0)) as file:
            # One at a time, each would rewrite the list of all that came before it.
            file.update({name: _as_hist(*each) for name, each in histograms.items()})
    finally:
        uproot._util.datetime_to_code = encode


def _as_hist(edges: Sequence[float], sums: Sums) -> "hist.Hist[Any]":
    filled = hist.Hist(hist.axis.Variable(edges, flow=False), storage=hist.storage.Weight())
    filled.view()["value"] = sums.values
    filled.view()["variance"] = sums.variances
    return filled
