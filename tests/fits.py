"""Channels made of given numbers, and pyhf's own fits to compare with."""

import itertools
import json

import numpy as np
import pyhf
from scipy import optimize

from tfpipe.events.histograms.layout import Axis, Region
from tfpipe.events.histograms.templates import Histogram, Prediction, Shape, Sums, Template
from tfpipe.events.likelihood.deviance import Likelihood
from tfpipe.events.settings.effects import Factors
from tfpipe.events.settings.hypotheses import Hypothesis
from tfpipe.events.statistics.channels import Channel
from tfpipe.events.statistics.workspace import pyhf_workspace


def filled(values, errors=0.0):
    return Sums(np.array(values, float), np.square(errors) + np.zeros(len(values)))


def process(values, errors=0.0, free=(), **systematics):
    """A systematic is a factor, a pair of them as (down, up), or a list of the bins up and down."""
    template = Template(filled(values, errors), free=tuple(free))
    for name, given in systematics.items():
        if isinstance(given, list):
            template.shapes[name] = Shape(*(filled(side, errors) for side in given))
        else:
            template.norms[name] = Factors(
                *given if isinstance(given, tuple) else (1 / given, given)
            )
    return template


def channel(name="r", data=None, **processes):
    """The signal is `s`."""
    prediction = Prediction(processes)
    bins = len(processes["s"].nominal.values)
    region = Region(name, name, name, True, None, "true")
    axis = Axis(name, "x", "own", "s", "x", list(map(float, range(bins + 1))))
    counts = None if data is None else np.array(data, float)
    histogram = Histogram(region, axis, prediction, prediction, counts, np.zeros(bins, bool))
    backgrounds = [each for each in processes if each != "s"]
    return Channel(Hypothesis("s", ["s"], backgrounds, "s", None), histogram)


def workspace_of(*channels):
    return pyhf_workspace(channels, is_blind=False)


def likelihood_of(*channels):
    return Likelihood.of_workspace(workspace_of(*channels))


def random_channels(seed, negative=False):
    """With norms and shapes of any sidedness, a free factor, and if asked negative bins."""
    rng = np.random.default_rng(seed)
    scale = 10 ** rng.uniform(0.5, 3)
    found = []
    for number in range(rng.integers(1, 3)):
        bins = rng.integers(2, 5)
        processes = {}
        for name, size in {"s": 0.2, "b": 1, "c": 0.5, "d": 0.02}.items():
            values = size * scale * rng.lognormal(0, 0.5, bins)
            if negative and name == "d":
                values *= rng.choice([-1, 0, 1], bins)
            systematics = {}
            for systematic in rng.choice(["x", "y", "z"], 2, replace=False).tolist():
                up = rng.normal(0, 0.1, bins)
                down = rng.choice([-1, 0, 1]) * up + rng.normal(0, 0.02, bins)
                shift = np.abs(values).mean() * 10 if negative and name == "d" else values
                sides = [values + shift * up, values + shift * down]
                factors = tuple(np.exp(rng.normal(0, 0.1, 2)))
                systematics[systematic] = sides if rng.random() < 0.6 else factors
            free = ["k"] if name == "c" and seed % 2 else []
            processes[name] = process(values, 0.05 * np.abs(values), free, **systematics)
        total = sum(each.nominal.values for each in processes.values())
        found.append(channel(f"r{number}", rng.poisson(total), **processes))
    return found


def pyhf_parameters(model, /, **values):
    parameters = np.array(model.config.suggested_init())
    for name, value in values.items():
        parameters[model.config.par_slice(name)] = value
    return parameters


def lowest_by_pyhf(model, data, strength, flipped=()):
    """The least -2 ln L of pyhf's model, from starts with these systematics on either side."""
    config = model.config
    is_free = ~np.array(config.suggested_fixed())
    is_free[config.poi_index] = strength is None
    bounds = np.array(config.suggested_bounds())[is_free]

    def lowest_from(start):
        def twice_nll(free):
            start[is_free] = free
            return -2 * model.logpdf(start, data)[0]

        options = {"ftol": 1e-11, "maxiter": 500}
        return optimize.minimize(
            twice_nll, start[is_free], method="SLSQP", bounds=bounds, options=options
        ).fun

    held = {config.poi_name: 1 if strength is None else strength}
    corners = itertools.product((-1, 1), repeat=len(flipped))
    starts = (held | dict(zip(flipped, corner, strict=True)) for corner in corners)
    return min(lowest_from(pyhf_parameters(model, **start)) for start in starts)


def significance_by_pyhf(workspace, flipped=()):
    model = pyhf.Workspace(workspace).model()
    truth = pyhf_parameters(model, mu=1)
    data = model.expected_data(truth)
    return np.sqrt(lowest_by_pyhf(model, data, 0, flipped) + 2 * model.logpdf(truth, data)[0])


def read(folder, name):
    return json.loads((folder / f"{name}.json").read_text())
