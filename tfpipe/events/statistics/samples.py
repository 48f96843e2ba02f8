"""The terms that a region's prediction is the sum of, each with its own factors and shapes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.events.histograms.templates import Prediction, Shape, Sums, Template
from tfpipe.events.settings.hypotheses import Hypothesis

# A log-normal describes the change of a yield up to about this factor.
_LARGEST_RATIO = 4.0
# With less than this share of its bins' magnitudes left, a yield is mostly cancellation.
_LEAST_NET_SHARE = 0.8


class Sample(NamedTuple):
    """A process, or the part of a data-driven one that floats with the process that it `joins`."""

    process: str
    template: Template
    is_signal: bool
    joins: str | None = None


def samples_of(prediction: Prediction, hypothesis: Hypothesis) -> list[Sample]:
    """The samples of the signals, and then those of the backgrounds."""
    found = [Sample(name, prediction[name], is_signal=True) for name in hypothesis.signals]
    for name in hypothesis.backgrounds:
        template = prediction[name]
        parts = floating_parts(prediction, hypothesis, name)
        if parts and not template.free:
            template = _without(template, sum(parts.values(), np.zeros(1)))
            for other, values in parts.items():
                part = Template(Sums(values, 0 * values), free=prediction[other].free)
                found.append(Sample(name, part, is_signal=False, joins=other))
        found.append(Sample(name, template, is_signal=False))
    return found


def floating_parts(prediction: Prediction, hypothesis: Hypothesis, name: str) -> dict[str, Array]:
    """What a data-driven process subtracts of backgrounds that have a free factor here."""
    return {
        other: values
        for other, values in prediction[name].subtracted.items()
        if other in hypothesis.backgrounds and prediction[other].free and values.any()
    }


def _without(template: Template, part: Array) -> Template:
    """The template less a part of its yield. Each systematic still moves the bins as far."""
    rest = Sums(template.nominal.values - part, template.nominal.variances)
    shapes = {}
    for name, change in template.changes().items():
        up, down = rest.values + change
        shapes[name] = Shape(Sums(up, rest.variances), Sums(down, rest.variances))
    return replace(template, nominal=rest, norms={}, shapes=shapes)


def yield_ratios(template: Template) -> Mapping[str, Array]:
    """The yields of each shape up and down, over the nominal one; infinite if that is zero."""
    total = template.nominal.values.sum()
    ratios = {}
    for name, shape in template.shapes.items():
        if all(np.array_equal(side.values, template.nominal.values) for side in shape):
            continue
        ratios[name] = np.array([side.values.sum() / total if total else np.inf for side in shape])
    return ratios


def why_not_log_normal(samples: Sequence[Sample]) -> str | None:
    """Name a shape that cannot be split into a factor on its yield and a change of its form."""
    for sample in samples:
        values = sample.template.nominal.values
        is_cancelling = values.sum() < _LEAST_NET_SHARE * np.abs(values).sum()
        for name, ratios in yield_ratios(sample.template).items():
            if is_cancelling or ratios.max() > _LARGEST_RATIO or ratios.min() < 1 / _LARGEST_RATIO:
                up, down = (side.values.sum() for side in sample.template.shapes[name])
                return (
                    f"{name} takes {sample.process} from {values.sum():.3g} events to {up:.3g} "
                    f"and {down:.3g}"
                )
    return None
