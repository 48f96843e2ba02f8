"""Warnings about a model whose figures may not mean what they seem to."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import listing
from tfpipe.events.histograms.templates import Prediction
from tfpipe.events.settings.analysis import AnalysisSettings
from tfpipe.events.statistics.channels import Channel, parameter_names
from tfpipe.events.statistics.samples import floating_parts

# Below this, an asymptotic limit in a single bin is on average 5% or more too low.
_LEAST_COUNT = 10.0
# Beyond it, pyhf's and Combine's interpolations of a log-normal part ways.
_LARGEST_NORM = 5.0
# What up and down have in common matters from this share of the yield on, or this many sigmas.
_NOTABLE_SHARE = 0.005
_NOTABLE_SIGMAS = 0.5


def model_warnings(analysis: AnalysisSettings, channels: Sequence[Channel]) -> list[str]:
    return [
        *_few_simulated_events(analysis, channels),
        *(line for channel in channels for line in channel.model.warnings),
        *_one_sided_variations(channels, bool(analysis.regions)),
        *_idle_factors(analysis, channels),
        *_large_norms(channels),
    ]


def _few_simulated_events(analysis: AnalysisSettings, channels: Sequence[Channel]) -> Iterator[str]:
    least = analysis.min_effective_events * (1 - 1e-6)
    for channel in channels:
        values, variances = channel.background
        if (values**2 < least * variances).any():
            place = f" of {channel.name}" if analysis.regions else ""
            effective = 1 / (variances / values**2).max()
            yield f"A bin{place} has only {effective:.1f} effective background events."
    total, variance = np.sum([np.sum(channel.signal, axis=1) for channel in channels], axis=0)
    if total**2 < max(least, 4) * variance:
        yield (
            f"{channels[0].hypothesis.name} has only {total**2 / variance:.1f} effective simulated "
            f"events in the fit, so its yield is uncertain by {variance**0.5 / total:.0%}. "
            "Simulate more, or loosen the selection."
        )


def _one_sided_variations(channels: Sequence[Channel], has_regions: bool) -> Iterator[str]:
    """Warn of the systematics whose up and down do not oppose each other."""
    found = defaultdict[str, dict[str, None]](dict)
    for channel in channels:
        hypothesis = channel.hypothesis
        for names in (hypothesis.signals, hypothesis.backgrounds):
            for systematic in _one_sided(channel.prediction, names):
                found[systematic][channel.name] = None
    if not found:
        return
    named = [f"{name} in {listing(found[name], 3)}" if has_regions else name for name in found]
    yield (
        f"Up and down move the bins the same way, or only one of them moves, for {listing(named)}. "
        "That can give the likelihood several minima. These figures are from the lowest that was "
        "found, and other programs may stop in another. If it is noise, set smooth: true, or "
        "leave out down."
    )


def _one_sided(prediction: Prediction, names: Sequence[str]) -> Iterator[str]:
    """The systematics whose sides, for these processes, have more in common than they differ."""
    nominal = prediction.total(names).values
    weights = np.divide(1, nominal, out=np.zeros_like(nominal), where=nominal > 0)
    notable = min(_NOTABLE_SHARE**2 * nominal.clip(0).sum(), _NOTABLE_SIGMAS**2)
    for name, (up, down) in prediction.changes(names).items():
        common = ((up + down) / 2) ** 2 @ weights
        opposed = ((up - down) / 2) ** 2 @ weights
        if common > max(0.9 * opposed, notable):
            yield name


def _idle_factors(analysis: AnalysisSettings, channels: Sequence[Channel]) -> Iterator[str]:
    """Warn of free factors that scale nothing, or less than they seem to."""
    fitted = parameter_names(channels)
    for name, systematic in analysis.systematics.items():
        is_fitted = name in fitted or any(each.startswith(f"{name}__") for each in fitted)
        if systematic.is_free and not is_fitted:
            yield f"The free factor {name} scales no event in the fit, and stays at 1."
    for channel in channels:
        for name, template in channel.processes.items():
            parts = floating_parts(channel.prediction, channel.hypothesis, name)
            if parts and template.free:
                size = -sum(values.sum() for values in parts.values())
                yield (
                    f"In {channel.name}, {name} has a free factor of its own, so the {size:.3g} "
                    f"events of {listing(parts)} that it subtracts do not float with theirs."
                )


def _large_norms(channels: Sequence[Channel]) -> Iterator[str]:
    large: dict[str, None] = {}
    for channel in channels:
        for template in channel.processes.values():
            for name, factors in template.norms.items():
                if np.abs(np.log(factors)).max() > np.log(_LARGEST_NORM) + 1e-9:
                    large[name] = None
    if large:
        yield (
            f"pyhf and Combine interpolate a norm beyond a factor of {_LARGEST_NORM:g} "
            f"differently: {listing(large)}. For a yield that is unknown, use norm: free."
        )


def deciding_count(signal: Array, background: Array) -> float:
    """The background events of a single bin whose test would be as far from Gaussian as this one.

    The logarithm of the likelihood ratio is a weighted sum of the counts. This is one over the
    square of its skewness.
    """
    weights = np.log1p(signal.clip(0) / background)
    return float((weights**2 @ background) ** 3 / (weights**3 @ background) ** 2)


def few_events(signal: Array, background: Array) -> str | None:
    """Why the asymptotic formulas cannot be trusted to test this signal, if so."""
    count = deciding_count(signal, background)
    if count >= _LEAST_COUNT:
        return None
    return f"The bins that decide hold about {count:.2g} background events"
