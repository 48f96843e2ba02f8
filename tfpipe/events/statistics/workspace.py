"""The channels as a model for pyhf."""

from collections.abc import Sequence

import numpy as np

from tfpipe.base.json_types import Json
from tfpipe.events.histograms.templates import Template
from tfpipe.events.statistics.channels import Channel

STRENGTH = "mu"
MC_STAT = "mc_stat"


def pyhf_workspace(channels: Sequence[Channel], is_blind: bool, largest_strength: float) -> Json:
    strength = {"name": STRENGTH, "bounds": [[0.0, largest_strength]], "inits": [1.0]}
    return {
        "version": "1.0.0",
        "channels": [
            {"name": channel.name, "samples": _samples(channel, channels)} for channel in channels
        ],
        "observations": [
            {"name": channel.name, "data": channel.observed(is_blind).tolist()}
            for channel in channels
        ],
        "measurements": [{"name": "tfpipe", "config": {"poi": STRENGTH, "parameters": [strength]}}],
    }


def statistics_names(channel: Channel, channels: Sequence[Channel]) -> tuple[str, str]:
    """Those of the parameters for the statistics of its background, and of its signal.

    The signal has its own, or its size would dilute the error of the background.
    """
    suffix = f"__{channel.name}" if len(channels) > 1 else ""
    return f"{MC_STAT}{suffix}", f"{MC_STAT}_signal{suffix}"


def _samples(channel: Channel, channels: Sequence[Channel]) -> list[Json]:
    of_background, of_signal = statistics_names(channel, channels)
    samples = []
    for name, template in channel.processes.items():
        is_signal = name in channel.hypothesis.signals
        errors = np.sqrt(template.nominal.variances).tolist()
        modifiers = [_modifier(of_signal if is_signal else of_background, "staterror", errors)]
        if is_signal:
            modifiers.append(_modifier(STRENGTH, "normfactor", None))
        modifiers += _systematics(template)
        values = template.nominal.values.tolist()
        samples.append({"name": name, "data": values, "modifiers": modifiers})
    return samples


def _modifier(name: str, type_: str, data: object) -> Json:
    return {"name": name, "type": type_, "data": data}


def _systematics(template: Template) -> list[Json]:
    """As in Combine, a shape's yield varies log-normally, and the rest of it linearly."""
    total = template.nominal.values.sum()
    modifiers = [
        _modifier(name, "normsys", {"hi": factors.up, "lo": factors.down})
        for name, factors in template.norms.items()
    ]
    for name, shape in template.shapes.items():
        up = shape.up.values
        down = shape.down.values
        if min(total, up.sum(), down.sum()) > 0:
            ratios = {"hi": up.sum() / total, "lo": down.sum() / total}
            modifiers.append(_modifier(name, "normsys", ratios))
            up = up / ratios["hi"]
            down = down / ratios["lo"]
        sides = {"hi_data": up.tolist(), "lo_data": down.tolist()}
        modifiers.append(_modifier(name, "histosys", sides))
    return modifiers
