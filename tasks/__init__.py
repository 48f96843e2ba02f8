"""The law tasks. They hold parameters, targets and requirements; `workflow` does the work."""

from tfpipe.tasks.histograms import Binning, Histograms, Plot, Report, Sensitivity
from tfpipe.tasks.luigi_private import watch_builds
from tfpipe.tasks.prediction import Predict
from tfpipe.tasks.results import EvaluateModel, ExportModel
from tfpipe.tasks.training import Preprocess, TrainModel

__all__ = [
    "Binning",
    "EvaluateModel",
    "ExportModel",
    "Histograms",
    "Plot",
    "Predict",
    "Preprocess",
    "Report",
    "Sensitivity",
    "TrainModel",
]

watch_builds()
