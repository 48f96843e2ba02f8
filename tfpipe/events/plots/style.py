"""The look of an experiment's figures, and the label that says whose they are."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import matplotlib.style
import mplhep
from matplotlib.axes import Axes

from tfpipe.base.session import restoring_logger
from tfpipe.events.settings.plots import PlotSettings
from tfpipe.reporting.plots import drawable

FONT_SIZE = 24
SMALL_FONT_SIZE = 19

_STYLES = {"CMS": "CMS", "ATLAS": "ATLAS", "LHCb": "LHCb2", "ALICE": "ALICE", "DUNE": "DUNE"}
# One geometry serves all styles, whose own sizes are for figures without a ratio.
_SIZES: Any = {
    "font.size": FONT_SIZE,
    "axes.labelsize": FONT_SIZE,
    "xtick.labelsize": 21,
    "ytick.labelsize": 21,
    "legend.fontsize": SMALL_FONT_SIZE,
    "xaxis.labellocation": "right",
    "yaxis.labellocation": "top",
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.useoffset": False,
    "axes.unicode_minus": True,
    "axes.grid": False,
    "figure.autolayout": False,
    "savefig.bbox": None,
    "savefig.dpi": 100,
    "savefig.transparent": False,
    "text.usetex": False,
    "pdf.fonttype": 42,  # journals refuse Type 3
}


@contextmanager
def experiment_style(settings: PlotSettings) -> Iterator[None]:
    """A context with the experiment's style. A figure must be both made and saved within it."""
    style = getattr(mplhep.style, _STYLES[settings.experiment or "CMS"])
    with ExitStack() as stack:
        stack.enter_context(matplotlib.style.context([style, _SIZES], after_reset=True))
        # Both remark on the experiments' fonts for every figure, though they cope with them.
        for name in ("matplotlib.mathtext", "fontTools"):
            stack.enter_context(restoring_logger(name)).setLevel(logging.ERROR)
        # For the letters that the experiment's font lacks.
        matplotlib.rcParams["font.family"] = [*matplotlib.rcParams["font.family"], "DejaVu Sans"]
        yield


def add_label(axes: Axes, settings: PlotSettings, lumi: float | None, has_data: bool) -> int:
    """Write experiment, luminosity (in 1/fb) and energy. Returns the lines taken in the axes."""
    status = _joined(" ", "" if has_data else "Simulation", settings.status)
    is_inside = settings.experiment == "ATLAS"
    amount = _luminosity(lumi) if lumi else ""
    energy = f"{settings.energy:g} TeV" if settings.energy else ""
    if is_inside:
        conditions = _joined(", ", rf"$\sqrt{{s}}$ = {energy}" if energy else "", amount)
    else:
        conditions = f"{amount} ({energy})" if amount and energy else amount or energy
    if settings.experiment is None:
        axes.set_title(drawable(settings.status or ""), loc="left", style="italic", size=FONT_SIZE)
        axes.set_title(conditions, loc="right", size=FONT_SIZE / 1.1)
        return 0
    label = getattr(mplhep, settings.experiment.lower()).label
    place = {"fontstyle": ("italic", "normal", "normal", "normal")} if is_inside else {"loc": 0}
    label(ax=axes, data=True, llabel=drawable(status), rlabel=conditions, **place)
    return 3 if is_inside else 0


def _joined(separator: str, *parts: str | None) -> str:
    return separator.join(part for part in parts if part)


def _luminosity(per_femtobarn: float) -> str:
    if per_femtobarn < 0.1:
        return f"{1000 * per_femtobarn:.3g} pb$^{{-1}}$"
    digits = f"{per_femtobarn:.3g}" if per_femtobarn < 999 else f"{per_femtobarn:.0f}"
    return f"{digits} fb$^{{-1}}$"
