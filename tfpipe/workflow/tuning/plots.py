"""The plots of a search."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tfpipe.reporting.plots import PALETTE, literal, log_x_axis
from tfpipe.workflow.tuning.space import Range
from tfpipe.workflow.tuning.trials import Trial, ranked

_LONGEST_LABEL = 24


def history(trials: Sequence[Trial]) -> Figure:
    """Plot the loss of each trial against its number."""
    figure, axes = _with_losses(trials)
    _mark(axes, trials, [trial.number for trial in trials])
    axes.set_xlabel("Trial")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def against_setting(key: str, dimension: list[object] | Range, trials: Sequence[Trial]) -> Figure:
    """Plot the loss of each trial against its value of one setting."""
    figure, axes = _with_losses(trials)
    if isinstance(dimension, Range):
        places = [trial.values.get(key, np.nan) for trial in trials]
        if dimension.is_log:
            log_x_axis(axes)
    else:
        places = [
            dimension.index(trial.values[key]) if trial.values else np.nan for trial in trials
        ]
        labels = [literal(str(choice)[:_LONGEST_LABEL]) for choice in dimension]
        slant = {"rotation": 30, "ha": "right"} if sum(map(len, labels)) > 40 else {}
        axes.set_xticks(range(len(labels)), labels, minor=False, **slant)
        axes.set_xlim(-0.5, len(labels) - 0.5)
    _mark(axes, trials, places)
    axes.set_xlabel(literal(key))
    return figure


def curves(trials: Sequence[Trial]) -> Figure:
    """Plot the validation loss of each trial over its training."""
    figure, axes = _with_losses(trials)
    named = {0: ("the config", "0.2"), ranked(trials)[0].number: ("best", PALETTE[2])}
    for trial in trials:
        if not trial.curve:
            continue
        progress = np.arange(1, len(trial.curve) + 1) / trial.epochs
        if trial.number in named:
            label, color = named[trial.number]
            axes.plot(progress, trial.curve, ".-", color=color, label=label, zorder=3)
        else:
            color = PALETTE[0 if trial.state == "finished" else 1]
            axes.plot(
                progress, trial.curve, ".-", color=color, linewidth=1, markersize=2, alpha=0.6
            )
    # Far enough up for all but the start of the config's curve.
    config_curve = trials[0].curve
    shown = max(config_curve[len(config_curve) // 4 :])
    bottom, top = axes.get_ylim()
    axes.set_ylim(bottom, max(top, shown + 0.1 * (shown - bottom)))
    axes.set_xlabel("Part of the training")
    figure.legend(loc="outside upper center", ncols=2, fontsize=11)
    return figure


def _with_losses(trials: Sequence[Trial]) -> tuple[Figure, Axes]:
    """Make an empty plot whose vertical axis spans the losses.

    The axis leaves out the few trials that are far off, or all others would look alike.
    """
    figure = Figure(figsize=(6.4, 4.6))
    axes = figure.subplots()
    losses = [trial.loss for trial in trials if trial.loss is not None]
    lowest = min(losses)
    far_off = lowest + 4 * (np.median(losses) - lowest)
    config_loss = losses[0]  # which is always shown
    highest = max(min(max(losses), far_off), config_loss)
    room = 0.08 * (highest - lowest) or 0.01 * abs(lowest) or 0.01
    axes.set(ylabel="Validation loss", ylim=(lowest - room, highest + 2 * room))
    return figure, axes


def _mark(axes: Axes, trials: Sequence[Trial], places: Sequence[float]) -> None:
    """Draw each trial's loss at its place. One above the axis is a triangle at the top."""
    bottom, top = axes.get_ylim()
    top -= 0.03 * (top - bottom)
    losses = np.array([np.nan if trial.loss is None else trial.loss for trial in trials])
    xs = np.array(places, float)
    for state, color in zip(("finished", "stopped"), PALETTE, strict=False):
        rows = np.array([trial.state == state for trial in trials])
        if rows.any():
            inside = rows & (losses <= top)
            above = rows & (losses > top)
            axes.plot(xs[inside], losses[inside], "o", color=color, label=state)
            axes.plot(xs[above], np.full(above.sum(), top), "^", color=color)
    best = ranked(trials)[0].number
    axes.plot(xs[best], losses[best], "*", color=PALETTE[2], markersize=14, label="best")
    axes.axhline(losses[0], color="0.2", linestyle=":", linewidth=1.5, label="the config")
    axes.figure.legend(loc="outside upper center", ncols=4, fontsize=11, columnspacing=1)
