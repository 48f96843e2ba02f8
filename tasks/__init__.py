"""The law tasks. They hold parameters, targets and requirements; `workflow` does the work."""

from tfpipe.tasks.console import set_luigi_defaults
from tfpipe.tasks.results import EvaluateModel, ExportModel, Report
from tfpipe.tasks.training import Preprocess, TrainModel

__all__ = ["EvaluateModel", "ExportModel", "Preprocess", "Report", "TrainModel"]

set_luigi_defaults()
