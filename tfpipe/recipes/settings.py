"""The settings that every kind of data shares."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from tfpipe.base.errors import suggest
from tfpipe.base.json_types import Json
from tfpipe.order.schedule import MAX_BATCH_SIZE
from tfpipe.sources.base import DEFAULT_MEMORY_BUDGET

_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
IMPORT_PATH = re.compile(r"[^\W\d][\w.]*:[^\W\d]\w*")
_FLOAT = re.compile(r"[-+]?\d*(\.\d*|\d(?=e))(e[-+]?\d+)?")

Section = TypeVar("Section", bound="Settings")


def as_list(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [value]


def _as_bytes(value: object) -> object:
    match = re.fullmatch(r"([\d.]+) *([kmgt]?)i?b?", str(value).lower())
    return int(float(match[1]) * _UNITS[match[2]]) if match else value


def _no_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("a number is needed")
    return value


def _each_once(names: list[str]) -> list[str]:
    twice = [name for name, count in Counter(names).items() if count > 1]
    if twice:
        raise ValueError(f"{twice[0]!r} is listed twice")
    return names


class Marker(Enum):
    """What a setting, annotated with it, means for a trained model."""

    COSMETIC = "changing it leaves the model as it is"
    ORDERED = "the order of its keys counts"


Count = Annotated[int, BeforeValidator(_no_boolean), Field(ge=1)]
Whole = Annotated[int, BeforeValidator(_no_boolean), Field(ge=0)]
Positive = Annotated[float, BeforeValidator(_no_boolean), Field(gt=0)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
StoppingFraction = Annotated[float, Field(ge=0, le=0.5)]
Names = Annotated[list[str], BeforeValidator(as_list), AfterValidator(_each_once)]
Files = Annotated[list[str], BeforeValidator(as_list), Field(min_length=1)]
Texts = Annotated[list[str], BeforeValidator(as_list)]
Numbers = Annotated[list[float], BeforeValidator(as_list)]
Activation = Literal[
    "elu", "relu", "leaky_relu", "selu", "gelu", "silu", "swish", "tanh", "sigmoid"
]


class Settings(BaseModel):
    """A section of the config. An unknown key is an error, and an empty value means the default."""

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: object) -> object:
        if not isinstance(values, dict):
            return values
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in values:
            if key not in known:
                details = {"key": key, "hint": suggest(key, known)}
                raise PydanticCustomError("unknown_key", "unknown key. {hint}", details)
        return {key: value for key, value in values.items() if value is not None}

    def as_dict(self) -> Json:
        """The section as plain values, with its defaults filled in."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    def as_record(self) -> Json:
        """The section as plain values, with `None` for what is unset.

        No later default can then take the place of such a setting.
        """
        return self.model_dump(mode="json", by_alias=True)

    @classmethod
    def from_record(cls: type[Section], values: Json) -> Section:
        return cls.model_validate(values)._with_unset(values)

    def _with_unset(self: Section, values: Json) -> Section:
        """A copy in which each setting that was recorded as `None` is `None`, not its default."""
        changes: Json = {}
        for name, field in type(self).model_fields.items():
            recorded = values.get(field.alias or name, {})
            section = getattr(self, name)
            if recorded is None:
                changes[name] = None
            elif isinstance(section, Settings):
                changes[name] = section._with_unset(recorded)
        return self.model_copy(update=changes)

    def flattened(self, place: str = "") -> Json:
        """All but the cosmetic settings, as `{place: value}`."""
        found: Json = {}
        plain = self.as_dict()
        for name, field in type(self).model_fields.items():
            key = field.alias or name
            if key in plain and Marker.COSMETIC not in field.metadata:
                inner = f"{place}.{key}".lstrip(".")
                found |= _flattened(getattr(self, name), plain[key], inner)
                if Marker.ORDERED in field.metadata:
                    found[inner] = list(getattr(self, name))
        return found


def _flattened(value: object, plain: Any, place: str) -> Json:
    """Flatten one value to `{place: value}`. `plain` is that value as `as_dict` gives it."""
    if isinstance(value, Settings):
        return value.flattened(place)
    if isinstance(value, dict):
        children = {f"{place}.{key}": key for key in value}
    elif isinstance(value, list) and any(isinstance(item, Settings) for item in value):
        children = {f"{place}[{index}]": index for index in range(len(value))}
    else:
        return {place: plain}
    found: Json = {}
    for inner_place, key in children.items():
        found |= _flattened(value[key], plain[key], inner_place)
    return found


class ModelSettings(Settings):
    """The model to train. `function` names the user's, as `module:function`, in place of ours."""

    function: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, values: object) -> object:
        return {"function": values} if isinstance(values, str) else values

    @field_validator("function")
    @classmethod
    def _check_form(cls, name: str) -> str:
        if not IMPORT_PATH.fullmatch(name):
            raise ValueError("name your model as module:function")
        return name


def number_if_possible(value: object) -> object:
    """Convert text such as `1e-3`, which the config leaves to the setting, at any depth."""
    if isinstance(value, list):
        return list(map(number_if_possible, value))
    if isinstance(value, dict):
        return {key: number_if_possible(inner) for key, inner in value.items()}
    if isinstance(value, str) and _FLOAT.fullmatch(value) and value != ".":
        return float(value)
    return value


def _named(value: object) -> Json:
    """Bring a component into the form `{name: adam, beta_1: 0.8}`.

    It may also be written as `adam`, as `{adam: {beta_1: 0.8}}`, or as Keras serialises it.
    """
    if isinstance(value, str):
        return {"name": value}
    if isinstance(value, dict) and "class_name" in value:
        value = {**(value.get("config") or {}), "name": value["class_name"]}
    elif isinstance(value, dict) and len(value) == 1 and "name" not in value:
        ((name, options),) = value.items()
        if isinstance(options, dict | None):
            value = {**(options or {}), "name": name}
    if not isinstance(value, dict) or not isinstance(value.get("name"), str):
        raise ValueError("give a name, module:function, or {name: ..., setting: value}")
    return {key: number_if_possible(inner) for key, inner in value.items()}


def component_name(written: object) -> str | None:
    """The name of a component, or `None` for a mistake, which the setting's own check explains."""
    try:
        return str(_named(written)["name"])
    except ValueError:
        return None


Plain = Annotated[bool | int | float | str, BeforeValidator(number_if_possible)]
# One of Keras's objects or the user's: its `name`, and the arguments that make it.
Component = Annotated[dict[str, Any], BeforeValidator(_named)]
Components = Annotated[list[Component], BeforeValidator(as_list)]


# The name of our own optimizer.
MUON_ADAM = "muon_adam"


class TrainingSettings(Settings):
    """How a model is trained, as far as every kind of data shares that."""

    batch_size: Annotated[Count, Field(le=MAX_BATCH_SIZE)] = 1024
    epochs: Count = 20
    steps_per_epoch: Count | None = None
    learning_rate: Positive = 1e-3
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    seed: Annotated[Whole, Field(lt=2**64)] = 0
    early_stopping_patience: Count = 10
    reduce_lr_patience: Count = 4
    reduce_lr_factor: Fraction = 0.5
    checkpoint_every: Annotated[Count, Marker.COSMETIC] = 1000
    memory_budget: Annotated[Count, BeforeValidator(_as_bytes)] = DEFAULT_MEMORY_BUDGET
    optimizer: Component | None = None
    loss: Component | None = None
    schedule: Component | None = None
    callbacks: Components = Field(default_factory=list)
    metrics: Components = Field(default_factory=list)
    tensorboard: Annotated[bool, Marker.COSMETIC] = False
    average_weights: Annotated[float, Field(ge=0, le=1)] = 0.0
    jit_compile: bool | None = None
    mixed_precision: bool = False
    from_version: str | None = None
    test_fraction: Fraction | None = None
    stopping_fraction: Fraction | None = None

    @property
    def typical_learning_rate(self) -> float:
        """The rate, or about what it becomes if it is left to the data."""
        return self.learning_rate

    @property
    def uses_plain_adam(self) -> bool:
        return self.optimizer in (None, {"name": "adam"})

    @property
    def uses_muon(self) -> bool:
        return self.optimizer is not None and self.optimizer["name"] == MUON_ADAM

    def components(self) -> dict[str, Json]:
        """Each of Keras's or the user's objects, by its place in the config."""
        single = {name: getattr(self, name) for name in ("optimizer", "loss", "schedule")}
        for name in ("callbacks", "metrics"):
            single |= {f"{name}[{index}]": each for index, each in enumerate(getattr(self, name))}
        return {f"training.{name}": component for name, component in single.items() if component}
