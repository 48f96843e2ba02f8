"""Asking pyhf whether a fitted point has the yields that the fit took it to have."""

import numpy as np
import pyhf

from tfpipe.base.json_types import Json
from tfpipe.events.likelihood.deviance import Point


def confirm_with_pyhf(workspace: Json, point: Point) -> None:
    """Raise unless pyhf expects the same yields at a point as the fit does.

    pyhf defines the model. Should a release of it mean another one, no result may pass.
    """
    ours = point.likelihood.model
    theirs = pyhf.Workspace(workspace, validate=False).model(validate=False)
    values = dict(zip(ours.names, point.parameters, strict=True))
    for span in ours.spans.values():
        values |= dict(zip(span.groups, point.bins.factors[:, span.bins], strict=False))
    parameters = np.hstack([values[name] for name in theirs.config.par_order])
    expected = theirs.expected_actualdata(parameters)
    means = (point.groups * point.bins.factors).sum(axis=0)
    for name, bins in theirs.config.channel_slices.items():
        found = means[ours.spans[name].bins]
        if not np.allclose(expected[bins], found, rtol=1e-6, atol=1e-9 * np.abs(found).max()):
            raise RuntimeError(
                f"pyhf {pyhf.__version__} expects {expected[bins]} in {name}, and the fit {found}."
            )
