"""How much a network computes, by its settings alone."""

from itertools import pairwise

from tfpipe.events.settings.model import AttentionSettings
from tfpipe.events.settings.whole import EventSettings
from tfpipe.recipes.ensemble_settings import EnsembleSettings


def network_size(settings: EventSettings, inputs: int, outputs: int) -> tuple[int, int]:
    """About how many products the model computes for one event, and how many values."""
    model = settings.model
    if isinstance(model, AttentionSettings):
        tokens = 1 + sum(collection.max for collection in settings.data.objects.values())
        per_token = model.blocks * (8 * model.size + 2 * tokens)
        return tokens * per_token * model.size, tokens * per_token * 2
    members = 1
    first_width = inputs
    if isinstance(model, EnsembleSettings):
        members = model.members
        first_width = max(2 * inputs, inputs + 64)
    widths = [first_width, *model.layers, outputs]
    products = sum(before * after for before, after in pairwise(widths))
    return members * products, members * sum(widths)
