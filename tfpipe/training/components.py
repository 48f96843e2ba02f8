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
        parameters = inspect.signature(maker).parameters
        arguments = {name: offered[name] for name in parameters if name in offered} | options
        required = {name for name, parameter in parameters.items() if _is_required(parameter)}
        if inspect.isfunction(maker) and required - arguments.keys():
            return _bound(maker, arguments)
        return maker(**arguments)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{setting}: {component['name']} cannot be made: {error}") from None


def _is_required(parameter: inspect.Parameter) -> bool:
    is_positional = parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    return is_positional and parameter.default is parameter.empty


def _bound(function: Callable[..., Any], arguments: Json) -> Callable[..., Any]:
    """Fix the keyword arguments of a function, and keep its name and `from_logits` readable."""

    def call(*values: tf.Tensor) -> tf.Tensor:
        return function(*values, **arguments)

    call.__name__ = function.__name__
    vars(call)["from_logits"] = arguments.get("from_logits", False)
    return call


def _find(setting: str, name: str, library: ModuleType) -> Any:
    """Look up a name: the user's `module:name`, one of ours, or one in a module of Keras."""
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
    """Return what was made, if it has this type or, with `or_function`, is callable."""
    if not isinstance(made, type_) and not (or_function and callable(made)):
        raise ConfigError(f"{setting} must give a Keras {type_.__name__}, got {made!r:.80}.")
    return made


class _FunctionSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """A function from the step to the learning rate, as a schedule of Keras."""

    def __init__(self, function: Callable[[tf.Tensor], tf.Tensor]) -> None:
        self._function = function

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        return tf.cast(self._function(tf.cast(step, tf.float32)), tf.float32)


def _cosine(learning_rate: float, steps: int, warmup: float = _WARM_UP) -> Schedule:
    """A rate that rises linearly over the `warmup` part of the steps, then falls as a cosine."""
    rising = max(1.0, warmup * steps)

    def rate(step: tf.Tensor) -> tf.Tensor:
        fallen = tf.clip_by_value((step - rising) / max(1.0, steps - rising), 0, 1)
        return learning_rate * tf.minimum((step + 1) / rising, 0.5 + 0.5 * tf.cos(math.pi * fallen))

    # Keras asks for the rate once for each variable, and would trace all of this each time.
    return _FunctionSchedule(tf.function(rate, autograph=False))


def schedule_name(settings: TrainingSettings) -> str:
    return settings.schedule["name"] if settings.schedule else "plateau"


def _learning_rate(settings: TrainingSettings, steps: int) -> float | Schedule:
    """The rate to give the optimizer: a number, or a schedule over so many `steps`."""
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
    if isinstance(made, keras.optimizers.schedules.LearningRateSchedule):
        return made
    return _FunctionSchedule(made)


def make_optimizer(settings: TrainingSettings, steps: int) -> keras.Optimizer:
    offered: Json = {"learning_rate": _learning_rate(settings, steps), "steps": steps}
    if settings.weight_decay:
        offered["weight_decay"] = settings.weight_decay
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
    """Wraps a metric so that it sees the outputs after `squash`, as the saved model gives them."""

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
        _expect("training.metrics", made, keras.Metric, or_function=True)
        if not isinstance(made, keras.Metric):
            made = keras.metrics.MeanMetricWrapper(made, name=made.__name__)
        squash = tf.identity if component.get("from_logits") else ending.apply
        metrics.append(_OfProbabilities(made, squash))
    return metrics


def make_callbacks(settings: TrainingSettings, fold: int) -> list[keras.callbacks.Callback]:
    """Make our callbacks and the user's. One of the user's replaces ours of the same class."""
    theirs = _users_callbacks(settings, fold)
    name = schedule_name(settings)
    rate_setters = (keras.callbacks.ReduceLROnPlateau, keras.callbacks.LearningRateScheduler)
    sets_rate = any(isinstance(callback, rate_setters) for callback in theirs)
    if sets_rate and name not in ("plateau", "constant"):
        raise ConfigError(
            f"training.callbacks set the learning rate, but so does the schedule {name}. Set "
            "training.schedule to constant."
        )
    kept = []
    for ours in _our_callbacks(settings):
        is_replaced = any(isinstance(callback, type(ours)) for callback in theirs)
        if not is_replaced:
            kept.append(ours)
    return kept + theirs


def _users_callbacks(settings: TrainingSettings, fold: int) -> list[keras.callbacks.Callback]:
    """Make those that the config names, with `{fold}` filled in. Each may give several."""
    callbacks = []
    for component in settings.callbacks:
        filled = {
            key: value.replace("{fold}", str(fold)) if isinstance(value, str) else value
            for key, value in component.items()
        }
        made = _make("training.callbacks", filled, keras.callbacks, {"fold": fold})
        several = made if isinstance(made, list | tuple) else [made]
        for callback in several:
            callbacks.append(_expect("training.callbacks", callback, keras.callbacks.Callback))
    return callbacks


def _our_callbacks(settings: TrainingSettings) -> list[keras.callbacks.Callback]:
    stopping = keras.callbacks.EarlyStopping(
        patience=settings.early_stopping_patience, restore_best_weights=True, mode="min"
    )
    if schedule_name(settings) != "plateau":
        return [stopping]
    slowing = keras.callbacks.ReduceLROnPlateau(
        factor=settings.reduce_lr_factor, patience=settings.reduce_lr_patience, mode="min"
    )
    return [stopping, slowing]
