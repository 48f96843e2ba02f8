"""All that tfpipe uses of h5py's private names. setup.cfg bounds the version of h5py."""

import h5py
from h5py._objects import phil


def read_raw_chunk(dataset: h5py.Dataset, corner: tuple[int, ...]) -> tuple[int, bytes]:
    """The mask of skipped filters and the stored bytes, safely from any thread."""
    with phil:  # h5py's global lock, which this one call does not take
        return dataset.id.read_direct_chunk(corner)
