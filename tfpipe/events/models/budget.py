"""The batch size and the number of steps, where the config leaves them to the data."""

import math

from tfpipe.events.settings.whole import EventSettings
from tfpipe.recipes.settings import TrainingSettings

# Up to the reference size, a training sees this many rows. Beyond it, they grow by a power.
_ROWS, _REFERENCE_EVENTS, _GROWTH = 400_000, 14_000, 0.55
_MOST_PASSES, _LEAST_STEPS = 100, 200
_SMALLEST_BATCH, _LARGEST_BATCH = 256, 2048
_LEAST_EPOCHS, _MOST_EPOCHS = 4, 20


def resolved_training(settings: EventSettings, events: int) -> TrainingSettings:
    """`events` are those of all folds. An epoch that the user asks for is one pass."""
    training = settings.training
    held_out = 1 / training.folds if training.folds > 1 else training.test_fraction
    count = max(1.0, events * (1 - held_out) * (1 - training.validation_fraction))
    fitting = 2 ** int(math.log2(count) / 2)
    fitting = min(max(fitting, _SMALLEST_BATCH), _LARGEST_BATCH)
    # Muon's update costs the same for any batch, and makes better use of a large one.
    batch_size = training.batch_size or fitting * (2 if training.uses_muon else 1)
    epochs, steps_per_epoch = training.epochs, training.steps_per_epoch
    if epochs is None:
        rows = min(_MOST_PASSES * count, _ROWS * max(1, count / _REFERENCE_EVENTS) ** _GROWTH)
        rows *= training.effort or 1
        steps = max(_LEAST_STEPS, max(rows, count) / batch_size)
        epochs = min(max(round(2 * rows / count), _LEAST_EPOCHS), _MOST_EPOCHS)
        epochs = math.ceil(steps / steps_per_epoch) if steps_per_epoch else epochs
        steps_per_epoch = steps_per_epoch or math.ceil(steps / epochs)
    batch_size = training.batch_size or max(batch_size, settings.objective().least_batch_size)
    return training.model_copy(
        update={"batch_size": batch_size, "epochs": epochs, "steps_per_epoch": steps_per_epoch}
    )
