"""The config of `kind: events`."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from tfpipe.base.errors import suggest
from tfpipe.events.expressions.parsing import check_definitions, parse
from tfpipe.recipes.settings import (
    IMPORT_PATH,
    Activation,
    Count,
    Files,
    Fraction,
    Marker,
    ModelSettings,
    Names,
    Numbers,
    Positive,
    RunSettings,
    Settings,
    Texts,
    TrainingSettings,
)

MAX_FOLDS = 100
MAX_INPUTS = 100_000
MAX_SLOTS = 1000


def _parsed(text: str) -> str:
    parse(text)
    return text


def _all_parsed(texts: list[str]) -> list[str]:
    return [_parsed(text) for text in texts]


def _color(name: str) -> str:
    from matplotlib.colors import to_hex  # slow to import, and most configs name no colour

    try:
        return to_hex(name)
    except ValueError:
        raise ValueError("use a colour name or a quoted code such as '#3f90da'") from None


def _import_path(name: str) -> str:
    if not IMPORT_PATH.fullmatch(name):
        raise ValueError("give a list of processes, or name order.Process objects as module:name")
    return name


def _for_all_features(value: object) -> object:
    return value if isinstance(value, dict) else {"*": value}


Expression = Annotated[str, AfterValidator(_parsed)]
Selection = Annotated[Texts, AfterValidator(_all_parsed)]
Color = Annotated[str, AfterValidator(_color)]
Mix = Literal["equal", "xsec"]


class ProcessSettings(Settings):
    name: Annotated[str, Field(min_length=1)]
    files: Files
    class_: str | None = Field(None, alias="class")
    share: Positive = 1.0
    label: Annotated[str | None, Marker.COSMETIC] = None
    color: Annotated[Color | None, Marker.COSMETIC] = None
    xsec: Positive | None = None
    selection: Selection = Field(default_factory=list)
    group: str | None = None

    @property
    def class_name(self) -> str:
        return self.class_ or self.name


class ClassSettings(Settings):
    label: Annotated[str | None, Marker.COSMETIC] = None
    color: Annotated[Color | None, Marker.COSMETIC] = None
    mix: Mix | None = None


class ObjectSettings(Settings):
    fields: Annotated[Names, Field(min_length=1)]
    max: Annotated[Count, Field(le=MAX_SLOTS)]
    sort_by: Expression | None = None
    ascending: bool = False
    pad: float = 0.0


Processes = Annotated[
    Annotated[list[ProcessSettings], Tag("[list]")]
    | Annotated[str, AfterValidator(_import_path), Tag("[name]")],
    Discriminator(lambda value: "[name]" if isinstance(value, str) else "[list]"),
]


class DataSettings(Settings):
    processes: Processes
    features: Names = Field(default_factory=list)
    categorical: Names = Field(default_factory=list)
    # Their order is that of the model's inputs.
    objects: Annotated[dict[str, ObjectSettings], Marker.ORDERED] = Field(default_factory=dict)
    spectators: Names = Field(default_factory=list)
    define: dict[str, Expression] = Field(default_factory=dict)
    selection: Selection = Field(default_factory=list)
    weight: Expression | None = None
    negative_weights: Literal["ignore", "abs", "handle", "keep"] = "ignore"
    event_id: str | None = None
    missing: Annotated[dict[str, Numbers], BeforeValidator(_for_all_features)] = Field(
        default_factory=dict
    )
    nonfinite: Literal["error", "drop", "fill"] = "error"
    fill_value: float = -99999.0
    group: str | None = None
    mix: Mix = "equal"
    classes: dict[str, ClassSettings] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_together(self) -> "DataSettings":
        numeric = [
            *self.features,
            *(name for collection in self.objects.values() for name in collection.fields),
        ]
        if not numeric and not self.categorical:
            raise ValueError("name at least one input in features, categorical or objects.")
        slots = sum(
            (len(collection.fields) + 1) * collection.max for collection in self.objects.values()
        )
        if (inputs := len(self.features) + len(self.categorical) + slots) > MAX_INPUTS:
            raise ValueError(f"{inputs} inputs exceed the limit of {MAX_INPUTS}.")
        if both := sorted(set(self.features) & set(self.categorical)):
            raise ValueError(f"{both[0]!r} is in both features and categorical.")
        if both := sorted(set(self.spectators) & {*numeric, *self.categorical}):
            raise ValueError(f"the spectator {both[0]!r} is also an input of the model.")
        if unknown := sorted(self.missing.keys() - {"*", *numeric}):
            name = unknown[0]
            raise ValueError(f"missing names {name!r}, which is no input. {suggest(name, numeric)}")
        check_definitions(self.define)
        return self


class EventModelSettings(ModelSettings):
    layers: Annotated[list[Annotated[Count, Field(le=2**16)]], Field(max_length=200)] = Field(
        default=[64, 64]
    )
    activation: Activation = "elu"
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    batch_norm: bool = False
    embedding_size: Annotated[Count, Field(le=1024)] = 4


class EventTrainingSettings(TrainingSettings):
    folds: Annotated[Count, Field(le=MAX_FOLDS)] = 5
    validation_fraction: Fraction = 0.2
    test_fraction: Fraction = 0.2


class EventSettings(RunSettings):
    data: DataSettings
    model: EventModelSettings = EventModelSettings()
    training: EventTrainingSettings = EventTrainingSettings()

    def user_code(self) -> dict[str, str]:
        trees = self.data.processes
        return super().user_code() | ({"data.processes": trees} if isinstance(trees, str) else {})
