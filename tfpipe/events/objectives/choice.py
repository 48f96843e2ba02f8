"""Which objective a config asks for."""

from tfpipe.base.errors import ConfigError
from tfpipe.base.json_types import Json
from tfpipe.events.objectives.base import Objective
from tfpipe.events.objectives.classification.objective import Classification
from tfpipe.events.objectives.regression.objective import Regression
from tfpipe.events.objectives.reweighting.objective import Reweighting

# By the key of `data` that asks for each. Without any, it is a classification.
_OTHERS: dict[str, type[Objective]] = {"target": Regression, "reweight": Reweighting}


def objective_type(data: Json) -> type[Objective]:
    """The objective that the section `data` asks for, as it is written or once it is checked."""
    asked = [key for key in _OTHERS if data.get(key) is not None]
    if len(asked) > 1:
        raise ConfigError(f"data: {' and '.join(asked)} are two jobs. Give each its own version.")
    return _OTHERS[asked[0]] if asked else Classification


def check_objective(objective: Objective) -> None:
    """Raise for settings that make no sense for an objective, such as a classifier's alone."""
    objective.check()
    if isinstance(objective, Classification):
        return
    unusable = {
        "training.decorrelate": objective.training.decorrelate,
        "training.loss": objective.training.loss,
        "data.negative_weights: handle": objective.data.negative_weights == "handle",
    }
    for setting, is_given in unusable.items():
        if is_given:
            raise ConfigError(
                f"{setting} is for classifiers. A {objective.name} has a loss of its own, which "
                "gives its outputs their meaning."
            )
    if lack := objective.lack():
        raise ConfigError(lack)
