"""The settings that every kind of data shares."""

import re
from collections import Counter
from typing import Annotated, Any, Literal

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

from tfpipe.errors import suggest
from tfpipe.order.schedule import MAX_BATCH_SIZE
from tfpipe.sources.base import DEFAULT_MEMORY_BUDGET

_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
IMPORT_PATH = re.compile(r"[^\W\d][\w.]*:[^\W\d]\w*")


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_bytes(value: Any) -> Any:
    match = re.fullmatch(r"([\d.]+) *([kmgt]?)i?b?", str(value).lower())
    return int(float(match[1]) * _UNITS[match[2]]) if match else value


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("a number is needed")
    return value


def _each_once(names: list[str]) -> list[str]:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{twice[0]!r} is listed twice")
    return names


Count = Annotated[int, BeforeValidator(_no_boolean), Field(ge=1)]
Whole = Annotated[int, BeforeValidator(_no_boolean), Field(ge=0)]
Positive = Annotated[float, BeforeValidator(_no_boolean), Field(gt=0)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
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
    def _check_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in values:
            if key not in known:
                details = {"key": key, "hint": suggest(key, known)}
                raise PydanticCustomError("unknown_key", "unknown key. {hint}", details)
        return {key: value for key, value in values.items() if value is not None}

    def as_dict(self) -> dict[str, Any]:
        """The section as plain values, with its defaults filled in."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class ModelSettings(Settings):
    """`function` names the user's model, as `module:function`, in place of the default one."""

    function: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, values: Any) -> Any:
        return {"function": values} if isinstance(values, str) else values

    @field_validator("function")
    @classmethod
    def _check_form(cls, name: str) -> str:
        if not IMPORT_PATH.fullmatch(name):
            raise ValueError("name your model as module:function")
        return name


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
    checkpoint_every: Count = 1000
    memory_budget: Annotated[Count, BeforeValidator(_as_bytes)] = DEFAULT_MEMORY_BUDGET


class RunSettings(Settings):
    """The whole config. Each kind narrows `data`, `model` and `training`."""

    config_version: Literal[1] = 1
    kind: str
    synthetic: bool = False
    data: Settings
    model: Settings = Settings()
    training: TrainingSettings = TrainingSettings()
