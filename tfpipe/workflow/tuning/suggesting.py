"""Asking Optuna for the values of the next trial.

Its study is built anew from the trials' files each time. So it needs no database, which a shared
file system would not bear.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from tfpipe.base.json_types import Json
from tfpipe.order.hashing import derive_key
from tfpipe.workflow.tuning.space import Range, Space
from tfpipe.workflow.tuning.trials import Trial

# A third of the trials, within these numbers, is drawn at random before the sampler learns.
_RANDOM_TRIALS = (4, 10)
# For values that no trial has had, the sampler is asked this often, and then chance.
_SAMPLER_ATTEMPTS = 5
_ATTEMPTS = 10_000


def suggested_values(space: Space, seed: int, number: int, others: Sequence[Trial]) -> Json:
    """Draw the values of a trial. They are the same for the same seed, number and other trials."""
    if number == 0:
        return {}
    distributions = {key: _distribution(each) for key, each in space.dimensions.items()}
    least, most = _RANDOM_TRIALS
    random_trials = min(max(space.trials // 3, least), most)
    ended = [trial for trial in others if trial.values and trial.state != "begun"]
    known = [_frozen(trial, space, distributions) for trial in ended]
    taken = [trial.values for trial in others]
    for attempt in range(_ATTEMPTS):
        key = derive_key(seed, "trial", number, attempt) % 2**32
        with _quiet_optuna():
            sampler = optuna.samplers.TPESampler(seed=key, n_startup_trials=random_trials)
            study = optuna.create_study(sampler=sampler)
            study.add_trials(known if attempt < _SAMPLER_ATTEMPTS else [])
            drawn = study.ask(distributions).params
        values = {
            name: _value(dimension, drawn[name]) for name, dimension in space.dimensions.items()
        }
        if values not in taken:
            break
    return values


def _value(dimension: list[object] | Range, drawn: Any) -> object:
    """The value of a setting, from what Optuna has drawn for it."""
    return dimension.rounded(drawn) if isinstance(dimension, Range) else dimension[drawn]


def _distribution(dimension: list[object] | Range) -> BaseDistribution:
    """Describe a dimension to Optuna.

    A choice goes by its place, since it may be a list or a section.
    """
    if isinstance(dimension, list):
        return CategoricalDistribution(range(len(dimension)))
    low, high, is_log, is_whole = dimension
    if is_whole:
        return IntDistribution(int(low), int(high), log=is_log)
    return FloatDistribution(low, high, log=is_log)


def _frozen(trial: Trial, space: Space, distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    """Describe an ended trial to Optuna.

    A stopped one counts as worse than all that finished, and a failed one as the worst.
    """
    params = {
        key: each.index(trial.values[key]) if isinstance(each, list) else trial.values[key]
        for key, each in space.dimensions.items()
    }
    is_finished = trial.state == "finished"
    return optuna.trial.create_trial(
        state=TrialState.COMPLETE if is_finished else TrialState.PRUNED,
        value=trial.loss if is_finished else None,
        params=params,
        distributions=distributions,
        intermediate_values={} if trial.loss is None else {0: trial.loss},
    )


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    """Keep Optuna from announcing each study."""
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)
