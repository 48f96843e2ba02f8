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
    is_ensemble = isinstance(model, EnsembleSettings)
    widths = [max(2 * inputs, inputs + 64) if is_ensemble else inputs, *model.layers, outputs]
    members = model.members if isinstance(model, EnsembleSettings) else 1
    return members * sum(a * b for a, b in pairwise(widths)), members * sum(widths)
