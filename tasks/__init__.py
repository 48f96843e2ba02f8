"""The law tasks. They hold parameters, targets and requirements; `workflow` does the work."""

from tfpipe.tasks.histograms import Binning, Fit, Histograms, Plot, Report, Sensitivity, Toys
from tfpipe.tasks.luigi_private import allow_repeated_set, watch_builds
from tfpipe.tasks.prediction import Predict
from tfpipe.tasks.results import EvaluateModel, ExportModel
from tfpipe.tasks.training import Preprocess, TrainModel
from tfpipe.tasks.tuning import Trials, Tune

__all__ = [
    "Binning",
    "EvaluateModel",
    "ExportModel",
    "Fit",
    "Histograms",
    "Plot",
    "Predict",
    "Preprocess",
    "Report",
    "Sensitivity",
    "Toys",
    "TrainModel",
    "Trials",
    "Tune",
]

allow_repeated_set()
watch_builds()
