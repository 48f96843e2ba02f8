"""Fast, repeatable `tf.data` pipelines from scientific data files.

Names load on first use, so `import tfpipe` does not import TensorFlow.
"""

from importlib import import_module
from typing import TYPE_CHECKING

import wrapt

from tfpipe.errors import ConfigError, DataError
from tfpipe.lazy import lazy_attributes

if TYPE_CHECKING:
    from tfpipe.losses import CumulatedCrossentropy, cumulated_crossentropy
    from tfpipe.mixture.multidataset import MultiDataset
    from tfpipe.pipeline.replicas import distribute
    from tfpipe.pipeline.tables import to_dataset
    from tfpipe.sources import Jagged, Source, open_source
    from tfpipe.training.checkpoint import Checkpoint

__version__ = "0.1.0"

__all__ = [
    "Checkpoint",
    "ConfigError",
    "CumulatedCrossentropy",
    "DataError",
    "Jagged",
    "MultiDataset",
    "Source",
    "cumulated_crossentropy",
    "distribute",
    "open_source",
    "to_dataset",
]

__getattr__, __dir__ = lazy_attributes(
    __name__,
    Checkpoint="training.checkpoint",
    CumulatedCrossentropy="losses",
    Jagged="sources",
    MultiDataset="mixture.multidataset",
    Source="sources",
    cumulated_crossentropy="losses",
    distribute="pipeline.replicas",
    open_source="sources",
    to_dataset="pipeline.tables",
)

# `keras.models.load_model` finds only registered losses, whichever package is imported first.
wrapt.register_post_import_hook(lambda _: import_module("tfpipe.losses"), "keras")
