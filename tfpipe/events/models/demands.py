"""What one fold of a model of events needs, known before TensorFlow starts."""

from tfpipe.events.models.size import network_size
from tfpipe.events.models.survey import Survey
from tfpipe.recipes.job import Demands
from tfpipe.recipes.settings import TrainingSettings

# Up to this many products in a forward pass, a second thread costs about what it saves.
_SMALL_STEP = 2**25
# Up to this many, it saves less than another fold gains from that core.
_MEDIUM_STEP = 2**27
# The address of an event's inputs and its weight, beside which lie its targets.
_INDEX_BYTES = 12
# A float32 for the value, gradient and moments of a weight, or for the stages of a unit's output.
_BYTES_PER_WEIGHT = 32
_BYTES_PER_OUTPUT = 64


def fold_demands(survey: Survey, training: TrainingSettings) -> Demands:
    """Estimate the memory of one fold, and whether its steps are too small for several threads."""
    settings = survey.analysis.settings
    outputs = survey.analysis.objective.width
    inputs = len(survey.analysis.layout.inputs)
    events = sum(len(process.events) for process in survey.processes)
    # The events stay in their files. A fold holds an index of those that would fit the budget.
    row_bytes = 4 * (inputs + outputs + 1)
    indexed = min(events, training.memory_budget // row_bytes + 1)
    index_bytes = indexed * (_INDEX_BYTES + 4 * outputs)
    if "model" in settings.training_code():
        return Demands(index_bytes)
    products, values = network_size(settings, inputs, outputs)
    has_neighbours = settings.model.type != "mlp" and settings.training.folds > 1
    model_bytes = products * _BYTES_PER_WEIGHT + values * training.batch_size * _BYTES_PER_OUTPUT
    most_products = _MEDIUM_STEP if has_neighbours else _SMALL_STEP
    has_small_steps = products * training.batch_size <= most_products
    return Demands(index_bytes, model_bytes, has_small_steps)
