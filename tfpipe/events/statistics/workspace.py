"""The channels as a model for pyhf. The fits read it too."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfpipe.base.json_types import Json
from tfpipe.events.histograms.templates import Template
from tfpipe.events.statistics.channels import Channel
from tfpipe.events.statistics.samples import Sample

STRENGTH = "mu"
MC_STAT = "mc_stat"
_PYHFS_LARGEST_PULL = 5.0


class Ranges(NamedTuple):
    """Where other programs start and may search. The fits here need none of it."""

    first_strength: float = 1.0
    largest_strength: float = 10.0
    largest_factor: float = 10.0
    largest_pull: float = _PYHFS_LARGEST_PULL


def pyhf_workspace(channels: Sequence[Channel], is_blind: bool, is_part: bool = False) -> Json:
    """The workspace of these channels. `is_part` says that the analysis has further ones.

    The parameters of bins name their region, unless the whole analysis has only one.
    """
    is_alone = len(channels) == 1 and not is_part
    entries = [
        channel_entry(each.name, each.model.samples, each.model.is_linear, is_alone)
        for each in channels
    ]
    observed = [{"name": each.name, "data": each.observed(is_blind).tolist()} for each in channels]
    return workspace_of(entries, observed)


def workspace_of(channels: list[Json], observations: list[Json]) -> Json:
    return {
        "version": "1.0.0",
        "channels": channels,
        "observations": observations,
        "measurements": [{"name": "tfpipe", "config": {"poi": STRENGTH, "parameters": []}}],
    }


def channel_entry(name: str, samples: Sequence[Sample], is_linear: bool, is_alone: bool) -> Json:
    """One channel of a workspace.

    The signal has statistical factors of its own, or its size would dilute the others'.
    """
    suffix = "" if is_alone else f"__{name}"
    entries = []
    for sample in samples:
        template = sample.template
        group = f"{MC_STAT}_signal{suffix}" if sample.is_signal else f"{MC_STAT}{suffix}"
        modifiers = [_modifier(group, "staterror", np.sqrt(template.nominal.variances).tolist())]
        factors = [STRENGTH] if sample.is_signal else []
        if template.nominal.values.any():  # or nothing would determine them
            factors += template.free
        modifiers += [_modifier(factor, "normfactor", None) for factor in factors]
        modifiers += _systematics(template, is_linear)
        values = template.nominal.values.tolist()
        entries.append({"name": sample.process, "data": values, "modifiers": modifiers})
    return {"name": name, "samples": entries}


def _modifier(name: str, type_: str, data: object) -> Json:
    return {"name": name, "type": type_, "data": data}


def _systematics(template: Template, is_linear: bool) -> list[Json]:
    """The modifiers of a template's norms and shapes.

    As in Combine, a shape's yield varies log-normally, and the rest of it linearly.
    """
    total = template.nominal.values.sum()
    modifiers = [
        _modifier(name, "normsys", {"hi": factors.up, "lo": factors.down})
        for name, factors in template.norms.items()
    ]
    for name, shape in template.shapes.items():
        up = shape.up.values
        down = shape.down.values
        if not is_linear and total > 0:
            ratios = {"hi": up.sum() / total, "lo": down.sum() / total}
            modifiers.append(_modifier(name, "normsys", ratios))
            up = up / ratios["hi"]
            down = down / ratios["lo"]
        sides = {"hi_data": up.tolist(), "lo_data": down.tolist()}
        modifiers.append(_modifier(name, "histosys", sides))
    return modifiers


def for_other_programs(workspace: Json, ranges: Ranges, names: Mapping[str, str]) -> Json:
    """A copy of a workspace with the ranges that other minimisers need, and `names` for ours."""
    types: dict[str, str] = {}

    def renamed(modifier: Json) -> Json:
        name = names.get(modifier["name"], modifier["name"])
        types[name] = modifier["type"]
        return modifier | {"name": name}

    channels = []
    for channel in workspace["channels"]:
        samples = [
            sample | {"modifiers": list(map(renamed, sample["modifiers"]))}
            for sample in channel["samples"]
        ]
        channels.append(channel | {"samples": samples})
    written = workspace_of(channels, workspace["observations"])
    parameters = written["measurements"][0]["config"]["parameters"]
    for name, type_ in types.items():
        if name == STRENGTH:
            bounds = [[0.0, ranges.largest_strength]]
            parameters.append({"name": name, "bounds": bounds, "inits": [ranges.first_strength]})
        elif type_ == "normfactor":
            parameters.append({"name": name, "bounds": [[0.0, ranges.largest_factor]]})
        elif type_ != "staterror" and ranges.largest_pull > _PYHFS_LARGEST_PULL:
            bounds = [[-ranges.largest_pull, ranges.largest_pull]]
            parameters.append({"name": name, "bounds": bounds})
    return written
