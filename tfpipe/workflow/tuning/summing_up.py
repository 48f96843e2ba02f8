"""The folder that a finished search leaves: the best config, the figures and the page."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tfpipe.base.atomic import publishing, sole_writer
from tfpipe.base.json_types import Json
from tfpipe.base.session import as_guest
from tfpipe.base.summary import Summary, with_error
from tfpipe.workflow.inputs import fingerprint
from tfpipe.workflow.integrity import is_whole, note_sizes
from tfpipe.workflow.tuning.search import Search, read, write
from tfpipe.workflow.tuning.trials import Trial, ranked

if TYPE_CHECKING:
    from tfpipe.workflow.tuning.verdict import Verdict

logger = logging.getLogger(__name__)

FILES = ("tune.html", "best.yaml", "tune.json")


def _repeats(search: Search) -> list[Json] | None:
    """All repeats, or `None` while any is missing."""
    wanted = search.space.tune.repeats
    found = [repeat for repeat in map(search.repeat, range(wanted)) if repeat]
    return found if len(found) == wanted else None


def _made_from(search: Search) -> str:
    record = search.version.record
    places = str(record.config), str(record.data_dir)
    written = search.space.config_with({}).written
    return fingerprint([search.key, search.trials(), _repeats(search), written, places])


def is_summed_up(search: Search, folder: Path) -> bool:
    content = read(folder / "tune.json")
    return content is not None and is_whole(folder) and content["made_from"] == _made_from(search)


@as_guest()
def sum_up(search: Search, folder: Path) -> bool:
    """Write the folder if all repeats are there, and return whether they are."""
    from tfpipe.workflow.tuning.best_config import write_best_config
    from tfpipe.workflow.tuning.verdict import verdict

    repeats = _repeats(search)
    if not repeats:
        return False
    trials = search.trials()
    best = ranked(trials)[0]
    judged = verdict(repeats, len(trials) - 1)
    losses = [{side: repeat[side]["loss"] for side in ("config", "best")} for repeat in repeats]
    results = {
        "best": best.number,
        "values": best.values,
        "beats_the_config": judged.is_beyond_noise,
        **judged._asdict(),
        "repeats": losses,
        "trials": [trial._asdict() for trial in trials],
        "made_from": _made_from(search),
    }
    with sole_writer(folder), publishing(folder) as draft:
        draft.mkdir()
        write_best_config(search, best, draft / "best.yaml")
        write(draft / "tune.json", results)
        _write_page(search, trials, judged, losses, draft)
        note_sizes(draft)
    logger.info("%s", _conclusion(best, judged))
    return True


def _conclusion(best: Trial, judged: "Verdict") -> str:
    if best.number == 0:
        return "No trial beats the config as it stands."
    values = ", ".join(f"{key}={value}" for key, value in best.values.items())
    start = f"The best is trial {best.number}, with {values}."
    if judged.margin is None or judged.row_error is None:
        return f"{start} There are too few validation rows to tell its gain from noise."
    gain = with_error(judged.gain, math.hypot(judged.seed_error, judged.row_error))
    judgement = "beats" if judged.is_beyond_noise else "does not beat"
    return (
        f"{start} It {judgement} the config beyond the noise: trained again, it gains {gain} in "
        f"validation loss, and the noise reaches {judged.margin:.2g}."
    )


def _write_page(
    search: Search,
    trials: Sequence[Trial],
    judged: "Verdict",
    losses: Sequence[dict[str, float]],
    folder: Path,
) -> None:
    """Write the page with the verdict, the best config, and the plots and table of all trials.

    `losses` has, for each repeat, the loss of the "config" and that of the "best" trial.
    """
    from tfpipe.reporting.page import Page
    from tfpipe.reporting.plots import plot_style
    from tfpipe.workflow.tuning import plots

    record = search.version.record
    best = ranked(trials)[0]
    with plot_style():
        page = Page(f"Search {record.name} ({record.config.name})", folder, FILES[0])
        page.section(
            "The best trial against the config",
            "The winner of a search has been lucky, too. So both were trained again from "
            f"{len(losses)} other initial weights. The noise is that of those weights "
            "and of the validation rows, allowing for the number of trials. No held-out score has "
            "been looked at: train best.yaml as a new version to get those.",
        )
        is_doubtful = best.number != 0 and not judged.is_beyond_noise
        if is_doubtful:
            page.warning(_conclusion(best, judged))
        else:
            page.finding(_conclusion(best, judged))
        page.table(_comparison(trials[0], best, judged, losses))
        page.listing("best.yaml", (folder / "best.yaml").read_text("utf-8"))
        page.section(
            "Trials",
            "Each trains fold 0 and is judged by its validation loss. Trial 0 is the config as it "
            "stands. A trial is stopped once it lags behind all of the better half. A triangle "
            "lies above its plot.",
        )
        for line in _remarks(search, trials):
            page.warning(line)
        drawn = [("history", plots.history(trials)), ("curves", plots.curves(trials))]
        for key, dimension in search.space.dimensions.items():
            drawn.append((f"setting_{key}", plots.against_setting(key, dimension, trials)))
        page.plots(drawn)
        page.table(_trial_table(search, trials))
        page.write()


def _comparison(
    config: Trial, best: Trial, judged: "Verdict", losses: Sequence[dict[str, float]]
) -> Summary:
    sides = {"config": config, "best": best}
    means = {"config": judged.config_loss, "best": judged.best_loss}
    rows = [
        {
            "settings": name,
            "trial": trial.number,
            "in the search": f"{trial.loss:.5g}",
            "mean of the repeats": f"{means[name]:.5g}",
            "repeats": ", ".join(f"{repeat[name]:.5g}" for repeat in losses),
        }
        for name, trial in sides.items()
    ]
    return Summary("Validation loss", rows)


def _remarks(search: Search, trials: Sequence[Trial]) -> list[str]:
    """Warnings of failed trials, and of best values near an end of their range."""
    remarks = []
    failed = [trial for trial in trials if trial.state == "failed"]
    if failed:
        remarks.append(
            f"{len(failed)} of {len(trials)} trials failed. The first: {failed[0].error}"
        )
    for key, value in ranked(trials)[0].values.items():
        dimension = search.space.dimensions[key]
        if not isinstance(dimension, list) and dimension.is_near_an_end(value):
            remarks.append(
                f"The best {key} lies near an end of its range, which may be too narrow."
            )
    return remarks


def _trial_table(search: Search, trials: Sequence[Trial]) -> Summary:
    unfinished = [trial for trial in trials if trial.state != "finished"]
    rows = [
        {
            "trial": trial.number,
            "validation loss": None if trial.loss is None else f"{trial.loss:.5g}",
            **{key: str(trial.values.get(key, "as it stands")) for key in search.space.dimensions},
            "state": f"failed: {trial.error}" if trial.error else trial.state,
            "epochs": len(trial.curve),
            "seconds": round(trial.seconds),
        }
        for trial in [*ranked(trials), *unfinished]
    ]
    return Summary("All trials, the best first", rows)
