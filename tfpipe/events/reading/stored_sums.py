"""The sum of weights that a file has kept from before its skim."""

import numpy as np

from tfpipe.base.errors import blaming
from tfpipe.events.reading.inputs import per_event
from tfpipe.events.settings.sums import Stored, StoredBin
from tfpipe.sources.opening import open_files
from tfpipe.sources.paths import DataFile
from tfpipe.sources.root_histograms import read_bin


def read_stored_sum(stored: Stored | None, file: DataFile) -> float | None:
    if stored is None:
        return None
    with blaming("sum_of_weights"):
        if isinstance(stored, StoredBin):
            return read_bin(file.path, stored.histogram, stored.bin)
        source = open_files([file], [stored.column], stored.group, "h5py")
        column = source.take(np.arange(len(source)))[stored.column]
        return float(per_event(stored.column, column).sum(dtype=float))
