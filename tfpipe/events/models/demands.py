"""What one fold of an event classifier needs, known before TensorFlow starts."""

from itertools import pairwise

from tfpipe.events.preparing.splits import INDEX_BYTES
from tfpipe.events.preparing.survey import Survey
from tfpipe.recipes.job import Demands

# Up to this many products in a forward pass, a second thread costs about what it saves.
_SMALL_STEP = 2**25
# A float32 for the value, gradient and moments of a weight, or for the stages of a unit's output.
_BYTES_PER_WEIGHT, _BYTES_PER_OUTPUT = 32, 64


def fold_demands(survey: Survey) -> Demands:
    settings, classes = survey.analysis.settings, len(survey.analysis.classes)
    model, training, inputs = settings.model, settings.training, len(survey.analysis.layout.inputs)
    events = sum(len(process.events) for process in survey.processes)
    # The events stay in their files. A fold holds an index of those that would fit the budget.
    indexed = min(events, training.memory_budget // (4 * (inputs + classes + 1)) + 1)
    if model.function:
        return Demands(indexed * INDEX_BYTES)
    widths = [inputs, *model.layers, classes]
    weights = sum(before * after for before, after in pairwise(widths))
    return Demands(
        indexed * INDEX_BYTES,
        weights * _BYTES_PER_WEIGHT + sum(widths) * training.batch_size * _BYTES_PER_OUTPUT,
        one_thread=weights * training.batch_size <= _SMALL_STEP,
    )
