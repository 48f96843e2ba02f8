"""Fast, repeatable `tf.data` pipelines from scientific data files.

Names load on first use, so `import tfpipe` does not import TensorFlow.
"""

from typing import TYPE_CHECKING

import lazy_loader
import wrapt

from tfpipe.base.errors import ConfigError, DataError
from tfpipe.base.numpy_1 import refuse_packages_that_need_numpy_2
from tfpipe.workflow.kinds import register_with_keras

if TYPE_CHECKING:
    from tfpipe.losses import CumulatedCrossentropy, cumulated_crossentropy
    from tfpipe.mixture.multidataset import MultiDataset
    from tfpipe.pipeline.replicas import distribute
    from tfpipe.pipeline.tables import to_dataset
    from tfpipe.sources import Jagged, Source, open_source
    from tfpipe.training.checkpoint import Checkpoint
    from tfpipe.workflow.loaded import Version, load
    from tfpipe.workflow.processes import order_processes

__version__ = "0.2.0"

__all__ = [
    "Checkpoint",
    "ConfigError",
    "CumulatedCrossentropy",
    "DataError",
    "Jagged",
    "MultiDataset",
    "Source",
    "Version",
    "cumulated_crossentropy",
    "distribute",
    "load",
    "open_source",
    "order_processes",
    "to_dataset",
]

__getattr__, _, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "losses": ["CumulatedCrossentropy", "cumulated_crossentropy"],
        "mixture.multidataset": ["MultiDataset"],
        "pipeline.replicas": ["distribute"],
        "pipeline.tables": ["to_dataset"],
        "sources": ["Jagged", "Source", "open_source"],
        "training.checkpoint": ["Checkpoint"],
        "workflow.loaded": ["Version", "load"],
        "workflow.processes": ["order_processes"],
    },
)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


refuse_packages_that_need_numpy_2()

# `keras.models.load_model` finds only registered classes, whichever package is imported first.
wrapt.register_post_import_hook(lambda _: register_with_keras(), "keras")
