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
    if twice := [name for name, count in Counter(names).items() if count > 1]:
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
        """`as_dict` with `None` for what is unset, so that no later default can take its place."""
        return self.model_dump(mode="json", by_alias=True)

    @classmethod
    def from_record(cls: type[Section], values: Json) -> Section:
        return cls.model_validate(values)._with_unset(values)

    def _with_unset(self: Section, values: Json) -> Section:
        changes: Json = {}
        for name, field in type(self).model_fields.items():
            recorded = values.get(field.alias or name, {})
            if recorded is None:
                changes[name] = None
            elif isinstance(section := getattr(self, name), Settings):
                changes[name] = section._with_unset(recorded)
        return self.model_copy(update=changes)

    def flattened(self, place: str = "") -> Json:
        """All but the cosmetic settings, as `{place: value}`."""
        found = Json()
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
    """`plain` is the value as `as_dict` gives it."""
    if isinstance(value, Settings):
        return value.flattened(place)
    if isinstance(value, dict):
        children = {f"{place}.{key}": key for key in value}
    elif isinstance(value, list) and any(isinstance(item, Settings) for item in value):
        children = {f"{place}[{index}]": index for index in range(len(value))}
    else:
        return {place: plain}
    parts = (_flattened(value[key], plain[key], inner) for inner, key in children.items())
    return {inner: leaf for part in parts for inner, leaf in part.items()}


class ModelSettings(Settings):
    """`function` names the user's model, as `module:function`, in place of the default one."""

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
    """The config keeps `1e-3` as text, for the setting to convert."""
    if isinstance(value, list):
        return list(map(number_if_possible, value))
    if isinstance(value, dict):
        return {key: number_if_possible(inner) for key, inner in value.items()}
    is_number = isinstance(value, str) and re.fullmatch(
        r"[-+]?\d*(\.\d*|\d(?=e))(e[-+]?\d+)?", value
    )
    return float(str(value)) if is_number and value != "." else value


def _named(value: object) -> Json:
    """`adam`, `{name: adam, beta_1: 0.8}`, `{adam: {beta_1: 0.8}}`, or as Keras serialises it."""
    if isinstance(value, str):
        return {"name": value}
    if isinstance(value, dict) and "class_name" in value:
        value = {**(value.get("config") or {}), "name": value["class_name"]}
    elif isinstance(value, dict) and len(value) == 1 and "name" not in value:
        ((name, options),) = value.items()
        value = {**(options or {}), "name": name} if isinstance(options, dict | None) else value
    if not isinstance(value, dict) or not isinstance(value.get("name"), str):
        raise ValueError("give a name, module:function, or {name: ..., setting: value}")
    return {key: number_if_possible(inner) for key, inner in value.items()}


def component_name(written: object) -> str | None:
    """`None` for a mistake, which the setting's own check then explains."""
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
