"""The optimizer, schedule, loss, metrics and callbacks that a config names."""

import inspect
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tfpipe.base.errors import ConfigError, suggest
from tfpipe.base.json_types import Json
from tfpipe.recipes.settings import IMPORT_PATH, MUON_ADAM, TrainingSettings
from tfpipe.recipes.user_code import load_object
from tfpipe.training.endings import Ending, Shape, fitting_loss
from tfpipe.training.keras_private import FusedAdam, MuonAdam

Schedule: TypeAlias = keras.optimizers.schedules.LearningRateSchedule

_WARM_UP = 0.05
_OUR_SCHEDULES = ("plateau", "constant", "cosine")
_OUR_NAMES = {keras.optimizers.schedules: _OUR_SCHEDULES, keras.optimizers: (MUON_ADAM,)}


def _make(setting: str, component: Json, library: ModuleType, offered: Json) -> Any:
    """Call what a component names, with its settings and those of `offered` that it asks for.

    A function that needs more, such as `(y_true, y_pred)`, is itself the component.
    """
    options = {key: value for key, value in component.items() if key != "name"}
    maker = _find(setting, component["name"], library)
    try:
        parameters = inspect.signature(maker).parameters.values()
        arguments = {p.name: offered[p.name] for p in parameters if p.name in offered} | options
        if inspect.isfunction(maker) and any(
            p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD and p.name not in arguments
            for p in parameters
        ):
            return _bound(maker, arguments)
        return maker(**arguments)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{setting}: {component['name']} cannot be made: {error}") from None


def _bound(function: Callable[..., Any], arguments: Json) -> Callable[..., Any]:
    def call(*values: tf.Tensor) -> tf.Tensor:
        return function(*values, **arguments)

    call.__name__ = function.__name__
    vars(call)["from_logits"] = arguments.get("from_logits", False)
    return call


def _find(setting: str, name: str, library: ModuleType) -> Any:
    if IMPORT_PATH.fullmatch(name):
        return load_object(setting, name)
    if library is keras.optimizers and name == MUON_ADAM:
        return MuonAdam
    known = {key: value for key, value in vars(library).items() if inspect.isclass(value)}
    folded = {key.lower(): value for key, value in known.items()}
    if found := folded.get(name.replace("_", "").lower()):
        return found
    try:
        found = library.get(name)  # Keras's abbreviations, such as mse
    except (AttributeError, ValueError):
        ours = _OUR_NAMES.get(library, ())
        raise ConfigError(
            f"{setting}: Keras has no {name!r}. {suggest(name, [*ours, *known])}"
        ) from None
    return found if inspect.isfunction(found) else type(found)


def _expect(setting: str, made: Any, type_: type, or_function: bool = False) -> Any:
    if not isinstance(made, type_) and not (or_function and callable(made)):
        raise ConfigError(f"{setting} must give a Keras {type_.__name__}, got {made!r:.80}.")
    return made


class _FunctionSchedule(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, function: Callable[[tf.Tensor], tf.Tensor]) -> None:
        self._function = function

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        return tf.cast(self._function(tf.cast(step, tf.float32)), tf.float32)


def _cosine(learning_rate: float, steps: int, warmup: float = _WARM_UP) -> Schedule:
    rising = max(1.0, warmup * steps)

    def rate(step: tf.Tensor) -> tf.Tensor:
        fallen = tf.clip_by_value((step - rising) / max(1.0, steps - rising), 0, 1)
        return learning_rate * tf.minimum((step + 1) / rising, 0.5 + 0.5 * tf.cos(math.pi * fallen))

    # Keras asks for the rate once for each variable, and would trace all of this each time.
    return _FunctionSchedule(tf.function(rate, autograph=False))


def schedule_name(settings: TrainingSettings) -> str:
    return settings.schedule["name"] if settings.schedule else "plateau"


def _learning_rate(settings: TrainingSettings, steps: int) -> float | Schedule:
    name = schedule_name(settings)
    rate = settings.learning_rate
    component = settings.schedule or {}
    if name in ("plateau", "constant"):
        if len(component) > 1:
            raise ConfigError(f"training.schedule: {name} has no settings of its own.")
        return rate
    if name == "cosine":
        component = component | {"name": f"{__name__}:{_cosine.__name__}"}
    offered = dict.fromkeys(("learning_rate", "initial_learning_rate"), rate)
    offered |= dict.fromkeys(("steps", "decay_steps"), steps)
    made = _make("training.schedule", component, keras.optimizers.schedules, offered)
    made = _expect("training.schedule", made, Schedule, or_function=True)
    return (
        made
        if isinstance(made, keras.optimizers.schedules.LearningRateSchedule)
        else _FunctionSchedule(made)
    )


def make_optimizer(settings: TrainingSettings, steps: int) -> keras.Optimizer:
    offered: Json = {"learning_rate": _learning_rate(settings, steps), "steps": steps}
    offered |= {"weight_decay": settings.weight_decay} if settings.weight_decay else {}
    if settings.uses_plain_adam and settings.schedule is not None:
        # Without a schedule it stays Keras's own, whose last bits earlier versions have.
        return FusedAdam(offered["learning_rate"], weight_decay=offered.get("weight_decay"))
    component = settings.optimizer or {"name": "adam"}
    if "learning_rate" in component:
        raise ConfigError(
            "training.optimizer: set training.learning_rate, which the schedule follows."
        )
    made = _make("training.optimizer", component, keras.optimizers, offered)
    return _expect("training.optimizer", made, keras.Optimizer)


def make_loss(
    settings: TrainingSettings, default: keras.Loss | None, shape: Callable[[], Shape]
) -> Any:
    """The user's loss, made to judge what the saved model gives, which has that `shape`."""
    if settings.loss is None:
        return default
    ending = Ending.of(default, "training.loss")

    def made(changes: Json) -> Any:
        assert settings.loss is not None
        offered = {"from_logits": ending.has_logits}
        loss = _make("training.loss", settings.loss | changes, keras.losses, offered)
        return _expect("training.loss", loss, keras.Loss, or_function=True)

    return fitting_loss(settings.loss["name"], made, ending, shape())


class _OfProbabilities(keras.Metric):
    def __init__(self, metric: keras.Metric, squash: Callable[[tf.Tensor], tf.Tensor]) -> None:
        # Our own validation AUC has the plain name.
        super().__init__(name="keras_auc" if metric.name.startswith("auc") else metric.name)
        self._metric = metric
        self._squash = squash

    def update_state(
        self, y_true: tf.Tensor, y_pred: tf.Tensor, sample_weight: tf.Tensor | None = None
    ) -> None:
        if sample_weight is not None and isinstance(self._metric, keras.metrics.AUC):
            sample_weight = tf.broadcast_to(sample_weight[:, None], tf.shape(y_pred))
        self._metric.update_state(y_true, self._squash(y_pred), sample_weight)

    def result(self) -> tf.Tensor:
        return tf.reduce_mean(self._metric.result())


def make_metrics(settings: TrainingSettings, default_loss: keras.Loss | None) -> list[keras.Metric]:
    metrics = []
    for component in settings.metrics:
        ending = Ending.of(default_loss, "training.metrics")
        if component["name"] in ("accuracy", "acc"):
            form = "Binary" if ending.name == "sigmoid" else "Categorical"
            made = getattr(keras.metrics, f"{form}Accuracy")(name=component["name"])
        else:
            made = _make("training.metrics", component, keras.metrics, {})
        if not isinstance(_expect("training.metrics", made, keras.Metric, True), keras.Metric):
            made = keras.metrics.MeanMetricWrapper(made, name=made.__name__)
        metrics.append(
            _OfProbabilities(made, tf.identity if component.get("from_logits") else ending.apply)
        )
    return metrics


def make_callbacks(settings: TrainingSettings, fold: int) -> list[keras.callbacks.Callback]:
    """One of the user's replaces ours of the same class."""
    hooks = keras.callbacks
    theirs = []
    for component in settings.callbacks:
        filled = {
            key: value.replace("{fold}", str(fold)) if isinstance(value, str) else value
            for key, value in component.items()
        }
        made = _make("training.callbacks", filled, hooks, {"fold": fold})
        each = made if isinstance(made, list | tuple) else [made]
        theirs += [_expect("training.callbacks", one, hooks.Callback) for one in each]
    name = schedule_name(settings)
    setting_rate = (hooks.ReduceLROnPlateau, hooks.LearningRateScheduler)
    if name not in ("plateau", "constant") and any(isinstance(one, setting_rate) for one in theirs):
        raise ConfigError(
            f"training.callbacks set the learning rate, but so does the schedule {name}. Set "
            "training.schedule to constant."
        )
    patience = settings.early_stopping_patience
    ours = [hooks.EarlyStopping(patience=patience, restore_best_weights=True, mode="min")]
    if name == "plateau":
        factor = settings.reduce_lr_factor
        patience = settings.reduce_lr_patience
        ours.append(hooks.ReduceLROnPlateau(factor=factor, patience=patience, mode="min"))
    return [one for one in ours if not any(isinstance(t, type(one)) for t in theirs)] + theirs
