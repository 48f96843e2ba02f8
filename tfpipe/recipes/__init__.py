"""All that a kind of data and the rest of tfpipe know of each other.

Another package builds its own kind from these names. None of them imports TensorFlow.
"""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from tfpipe.recipes.job import Job
    from tfpipe.recipes.parts import Part
    from tfpipe.recipes.prediction import TablePredictor
    from tfpipe.recipes.recipe import Recipe
    from tfpipe.recipes.results import Result
    from tfpipe.recipes.run_settings import RunSettings
    from tfpipe.recipes.settings import Files, Settings
    from tfpipe.recipes.splitting import Role

__all__ = [
    "Files",
    "Job",
    "Part",
    "Recipe",
    "Result",
    "Role",
    "RunSettings",
    "Settings",
    "TablePredictor",
]

__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "job": ["Job"],
        "parts": ["Part"],
        "prediction": ["TablePredictor"],
        "recipe": ["Recipe"],
        "results": ["Result"],
        "run_settings": ["RunSettings"],
        "settings": ["Files", "Settings"],
        "splitting": ["Role"],
    },
)
