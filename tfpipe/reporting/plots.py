"""The common look of all plots, and the learning curves."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser
from matplotlib.ticker import Locator, LogLocator, MaxNLocator, NullFormatter

from tfpipe.base.forking import Runner, run_now
from tfpipe.base.resources import usable_cores

# M. Petroff (2021), "Accessible Color Sequences for Data Visualization", with its greys moved last.
PALETTE = (
    "#3f90da",
    "#ffa90e",
    "#bd1f01",
    "#832db6",
    "#92dadd",
    "#a96b59",
    "#e76300",
    "#b9ac70",
    "#94a4a2",
    "#717581",
)

_MOST_LANES = 8
_LEAST_PER_LANE = 3

Drawer: TypeAlias = Callable[[], Figure]

_STYLE: Any = {
    "font.size": 13,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 2,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 150,
    "text.usetex": False,
}


@contextmanager
def plot_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE):
        yield


def save_plot(figure: Figure, stem: Path) -> None:
    """Save a figure as PNG and PDF. The same figure gives the same bytes."""
    figure.savefig(f"{stem}.png")
    figure.set_layout_engine("none")  # the layout is found, and finding it is the slow part
    figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})


def plot_lanes() -> int:
    return min(usable_cores(), _MOST_LANES)


def save_plots(drawers: Mapping[Path, Drawer], run: Runner = run_now) -> None:
    """Draw and save each under its stem, with a process on each core.

    Those have no use for TensorFlow, whose threads they lack.
    """
    stems = list(drawers)

    def save(place: int) -> None:
        save_plot(drawers[stems[place]](), stems[place])

    import_module("matplotlib.backends.backend_pdf")  # once for all of them
    lanes = max(1, min(plot_lanes(), len(stems) // _LEAST_PER_LANE))
    run(save, [range(lane, len(stems), lanes) for lane in range(lanes)])


def learning_curves(histories: Mapping[str, tuple[Mapping[str, Sequence[Any]], int]]) -> Figure:
    """Training and validation loss of each named history, with the epoch that was kept."""
    figure = Figure(figsize=(7, 4.8))
    axes = figure.subplots()
    for index, (name, (history, kept)) in enumerate(histories.items()):
        color = PALETTE[index % len(PALETTE)]
        epochs = range(1, len(history["loss"]) + 1)
        losses = list(history["val_loss"])
        axes.plot(epochs, history["loss"], ":", color=color, marker="." if len(epochs) == 1 else "")
        axes.plot(epochs, losses, color=color, label=name if len(histories) > 1 else None)
        axes.plot(kept + 1, losses[kept], "o", color=color)
    ink = "0.3" if len(histories) > 1 else PALETTE[0]
    for style, meaning in ((":", "training"), ("-", "validation"), ("o", "epoch kept")):
        axes.plot([], [], style, color=ink, label=meaning)
    axes.set(xlabel="Epoch", ylabel="Loss")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(ncols=2 if len(histories) > 2 else 1)
    return figure


def log_x_axis(axes: Axes) -> None:
    """Make the x axis logarithmic, with labels that stay apart even within two decades."""
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(_RoundLogLocator())
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())


class _RoundLogLocator(Locator):
    """Puts ticks at round numbers, more of them in each decade the fewer decades there are."""

    def __call__(self) -> Sequence[float]:
        assert self.axis is not None
        low, high = self.axis.get_view_interval()
        if high < 4 * low:
            return MaxNLocator(5).tick_values(low, high)
        multiples = (1, 2, 5) if high < 200 * low else (1,)
        return LogLocator(subs=multiples).tick_values(low, high)


def literal(text: str) -> str:
    """Text that Matplotlib draws as it is."""
    return text.replace("$", r"\$")


def drawable(label: str) -> str:
    """Keep `$...$` as mathematics if Matplotlib can draw it."""
    try:
        MathTextParser("path").parse(label)
    except ValueError:
        return literal(label)
    return label


def fold_curves(folders: Sequence[Path]) -> Figure:
    """Plot the learning curves of finished folds, from the files in their folders."""
    histories = {}
    for index, folder in enumerate(folders):
        history = json.loads((folder / "history.json").read_text())
        metrics = json.loads((folder / "metrics.json").read_text())
        histories[f"fold {index}"] = (history, metrics["best_epoch"] - 1)
    return learning_curves(histories)


def write_loss_plot(folder: Path) -> None:
    """Add `loss.png` to the folder of a fold."""
    with plot_style():
        fold_curves([folder]).savefig(folder / "loss.png")
