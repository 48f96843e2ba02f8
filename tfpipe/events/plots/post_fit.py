"""The stack of a region after a fit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.events.histograms.templates import Histogram, Prediction, Sums, Template
from tfpipe.events.plots.content import Stacks
from tfpipe.events.plots.layers import Stack


class _FittedPrediction(Prediction):
    """A prediction in which some processes have their fitted `values`, with the fit's band.

    The sums of squares stay, since they tell which bins have lost events to the blinding.
    """

    def __init__(self, before: Prediction, values: dict[str, Array], errors: Array) -> None:
        super().__init__(before)
        for name, fitted in values.items():
            self[name] = Template(Sums(fitted, before[name].nominal.variances))
        self._errors = errors

    def band(self, names: Sequence[str]) -> tuple[Array, Array]:
        return self._errors, self._errors


def post_fit_stack(
    stacks: Stacks, histogram: Histogram, signals: Sequence[str], fit: Json, region: str
) -> Stack:
    """What the figure of a region shows after a fit.

    A fitted signal is stacked. One that the fit has left out is overlaid, as it was before.
    """
    found = fit["yields"][region]
    has_signal = "interval" in fit
    is_asimov = fit["data"] == "asimov"

    def fitted(before: Prediction, after: Json) -> Prediction:
        values = {name: np.array(each["bins"]) for name, each in after["processes"].items()}
        kept = {name: values[name] for name in values if has_signal or name not in signals}
        return _FittedPrediction(before, kept, np.array(after["total"]["bin_errors"]))

    prediction = fitted(histogram.prediction, found["after"])
    visible = fitted(histogram.visible, found.get("visible_after", found["after"]))
    shown = replace(histogram, prediction=prediction, visible=visible)
    if is_asimov:
        data = np.array(found["data"]).clip(0)
        shown = replace(shown, visible=prediction, data=data, is_hidden=np.zeros(len(data), bool))
    stack = stacks.stack_with(shown, signals, are_stacked=has_signal)
    notes = [*stack.notes, "Post-fit" if has_signal else "Background-only fit"]
    if region not in fit["regions"]:
        notes.append("Region not in the fit")
    return replace(stack, notes=notes, band_label="Post-fit unc.", is_asimov=is_asimov)
