"""A model that feeds a forecast model its own output, to train it through several steps."""

import keras
import numpy as np
from keras import ops

from tfpipe.base.arrays import Array
from tfpipe.fields.channels import Roles


def unrolled(
    network: keras.Model, roles: Roles, frames_in: int, frames_out: int, steps: int
) -> keras.Model:
    """Return a model that runs `network` for so many `steps`, and shares its weights.

    The network maps `frames_in` frames to the next `frames_out`. The model takes `fields` as the
    network does, the `forcings` of all forecast frames if there are any, and which outputs are
    `present`. Those that are not, such as land in a field of the sea, go back in as 0, as they do
    in a prediction.
    """
    *grid, width = network.input_shape[1:]
    forced_per_step = frames_out * len(roles.forcings)
    inputs = {
        "fields": keras.Input((*grid, width), name="fields"),
        "present": keras.Input((*grid, len(roles.outputs)), name="present"),
    }
    if roles.forcings:
        inputs["forcings"] = keras.Input((*grid, steps * forced_per_step), name="forcings")
    for_each_frame = np.tile(range(len(roles.outputs)), frames_out)
    present = ops.take(inputs["present"], for_each_frame, axis=-1)
    next_places = _next_places(roles, frames_in, frames_out, width)
    fields = inputs["fields"]
    forecasts = [network(fields)]
    for step in range(steps - 1):
        pool = [fields, forecasts[-1] * present]
        if roles.forcings:
            of_step = step * forced_per_step + np.arange(forced_per_step)
            pool.append(ops.take(inputs["forcings"], of_step, axis=-1))
        fields = ops.take(ops.concatenate(pool, axis=-1), next_places, axis=-1)
        forecasts.append(network(fields))
    return keras.Model(inputs, ops.concatenate(forecasts, axis=-1))


def _next_places(roles: Roles, frames_in: int, frames_out: int, width: int) -> Array:
    """Where each input of the next step is among a step's inputs, forecast and forcings."""
    timed = frames_in * len(roles.inputs)
    first_forcing = width + frames_out * len(roles.outputs)
    places = list(range(timed))
    for frame in range(frames_out):
        for name in roles.inputs:
            if name in roles.forcings:
                first = first_forcing + frame * len(roles.forcings)
                places.append(first + roles.forcings.index(name))
            else:
                places.append(width + frame * len(roles.outputs) + roles.outputs.index(name))
    latest = places[-timed:]
    static = range(timed, width)
    return np.array([*latest, *static])
