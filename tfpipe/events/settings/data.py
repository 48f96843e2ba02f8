"""The `data` section of `kind: events`."""

import math
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from tfpipe.events.expressions.parsing import (
    check_definitions,
    parse_if_possible,
    used_definitions,
)
from tfpipe.events.settings.corrections import Corrections, CorrectionSettings, checked_expression
from tfpipe.events.settings.objectives import ReweightSettings, Targets
from tfpipe.events.settings.sums import Amount, SumOfWeights
from tfpipe.recipes.csv_settings import CsvSettings
from tfpipe.recipes.settings import (
    IMPORT_PATH,
    Count,
    Files,
    Marker,
    Names,
    Numbers,
    Plain,
    Positive,
    Settings,
    Texts,
    as_list,
)

MAX_INPUTS = 100_000
MAX_SLOTS = 1000
MAX_POINTS = 200

# The settings of a process that concern its own files.
_OF_FILES = ("files", "xsec", "lumi", "sum_of_weights", "group", "csv", "friends", "drop_repeats")


def _all_checked(texts: list[str]) -> list[str]:
    return list(map(checked_expression, texts))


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


def _as_friend(value: object) -> object:
    return value if isinstance(value, dict | FriendSettings) else {"files": value}


Expression = Annotated[str, AfterValidator(checked_expression)]
Selection = Annotated[Texts, AfterValidator(_all_checked)]
Color = Annotated[str, AfterValidator(_color)]
Mix = Literal["equal", "xsec"]


class FriendSettings(Settings):
    """Further columns for the same events. Without `files`, they are in `group` of each file."""

    files: Files | None = None
    group: str | None = None
    prefix: str = ""

    @model_validator(mode="after")
    def _check_together(self) -> "FriendSettings":
        if not self.files and not self.group:
            raise ValueError("a friend needs files, a group or both.")
        return self


Friends = Annotated[
    list[Annotated[FriendSettings, BeforeValidator(_as_friend)]], BeforeValidator(as_list)
]


class ProcessSettings(Settings):
    """One entry of `data.processes`: its files, its role, and how its events are weighted."""

    name: Annotated[str, Field(min_length=1)]
    files: Texts = Field(default_factory=list)
    class_: str | None = Field(None, alias="class")
    share: Positive = 1.0
    label: Annotated[str | None, Marker.COSMETIC] = None
    color: Annotated[Color | None, Marker.COSMETIC] = None
    xsec: Amount | None = None
    selection: Selection = Field(default_factory=list)
    group: str | None = None
    csv: CsvSettings | None = None
    role: Literal["train", "evaluate", "data", "data_driven"] = "train"
    sum_of_weights: SumOfWeights | None = None
    weight: Expression | None = None
    define: dict[str, Expression] = Field(default_factory=dict)
    friends: Friends = Field(default_factory=list)
    drop_repeats: bool = False
    lumi: Amount | None = None
    subtract: Names | None = None
    regions: Names | None = None
    corrections: Corrections | None = None
    lumi_mask: Texts | None = None

    @model_validator(mode="after")
    def _check_together(self) -> "ProcessSettings":
        if self.role != "data" and self.lumi_mask is not None:
            raise ValueError("lumi_mask is for role: data.")
        if self.role == "data_driven":
            return self._check_data_driven()
        if not self.files:
            raise ValueError("files: this setting is required.")
        if self.subtract is not None or self.regions is not None:
            raise ValueError("subtract and regions are for role: data_driven.")
        if self.role == "data" and (self.xsec or self.sum_of_weights or self.weight or self.lumi):
            raise ValueError(
                "collision data have weight 1: remove xsec, lumi, sum_of_weights and weight."
            )
        if self.role != "data" and self.drop_repeats:
            raise ValueError("drop_repeats is for role: data. Remove a simulation's repeated file.")
        return self

    def _check_data_driven(self) -> "ProcessSettings":
        if given := [name for name in _OF_FILES if getattr(self, name)]:
            raise ValueError(
                f"remove {given[0]}: role: data_driven reads the files of the other processes, "
                "as those say."
            )
        return self

    @property
    def class_name(self) -> str:
        return self.class_ or self.name

    def spellings(self) -> dict[str, int]:
        """The names by which a sum of processes may hold it, each with the sign that it gives."""
        names = (self.class_name, self.name)
        return {f"-{name}": -1 for name in names} | dict.fromkeys(names, 1)


class ClassSettings(Settings):
    """One entry of `data.classes`: how a class is drawn, and how its processes are mixed."""

    label: Annotated[str | None, Marker.COSMETIC] = None
    color: Annotated[Color | None, Marker.COSMETIC] = None
    mix: Mix | None = None


class ObjectSettings(Settings):
    """One entry of `data.objects`: a list per event, which fills `max` slots among the inputs."""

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
    """What is read: the processes, and how their events are selected and become inputs."""

    processes: Processes
    features: Names = Field(default_factory=list)
    categorical: Names = Field(default_factory=list)
    # Their order is that of the model's inputs.
    objects: Annotated[dict[str, ObjectSettings], Marker.ORDERED] = Field(default_factory=dict)
    spectators: Names = Field(default_factory=list)
    define: dict[str, Expression] = Field(default_factory=dict)
    selection: Selection = Field(default_factory=list)
    training_selection: Selection | None = None
    weight: Expression | None = None
    negative_weights: Literal["ignore", "abs", "handle", "keep"] = "ignore"
    event_id: str | Annotated[list[str], Field(min_length=1)] | None = None
    missing: Annotated[dict[str, Numbers], BeforeValidator(_for_all_features)] = Field(
        default_factory=dict
    )
    nonfinite: Literal["error", "drop", "fill"] = "error"
    fill_value: float = -99999.0
    group: str | None = None
    csv: CsvSettings | None = None
    mix: Mix = "equal"
    classes: dict[str, ClassSettings] = Field(default_factory=dict)
    lumi: Amount = 1.0
    generator_weight: Expression | None = None
    defaults: dict[str, Plain] = Field(default_factory=dict)
    friends: Friends = Field(default_factory=list)
    parameters: Names = Field(default_factory=list)
    score_at: Annotated[dict[str, Numbers], Marker.COSMETIC] = Field(default_factory=dict)
    target: Annotated[Targets | None, Marker.ORDERED] = None
    reweight: ReweightSettings | None = None
    corrections: Corrections | None = None
    lumi_mask: Texts | None = None

    @property
    def id_columns(self) -> list[str]:
        return [self.event_id] if isinstance(self.event_id, str) else self.event_id or []

    @property
    def numeric_inputs(self) -> list[str]:
        in_slots = (name for collection in self.objects.values() for name in collection.fields)
        return [*self.features, *in_slots]

    @property
    def has_inputs(self) -> bool:
        return bool(self.numeric_inputs or self.categorical)

    @model_validator(mode="after")
    def _check_together(self) -> "DataSettings":
        numeric = self.numeric_inputs
        slots = sum(
            (len(collection.fields) + 1) * collection.max for collection in self.objects.values()
        )
        inputs = len(self.features) + len(self.categorical) + slots
        if inputs > MAX_INPUTS:
            raise ValueError(f"{inputs} inputs exceed the limit of {MAX_INPUTS}.")
        if both := sorted(set(self.features) & set(self.categorical)):
            raise ValueError(f"{both[0]!r} is in both features and categorical.")
        if both := sorted(set(self.spectators) & {*numeric, *self.categorical}):
            raise ValueError(f"the spectator {both[0]!r} is also an input of the model.")
        if both := sorted(set(self.parameters) & {*self.features, *self.categorical}):
            raise ValueError(f"the parameter {both[0]!r} is an input already. List it only once.")
        if self.score_at and self.score_at.keys() != set(self.parameters):
            raise ValueError(f"score_at needs values for the parameters {self.parameters}.")
        if math.prod(map(len, self.score_at.values())) > MAX_POINTS:
            raise ValueError(f"score_at exceeds the limit of {MAX_POINTS} points.")
        check_definitions(self.define)
        return self

    def every_process(self) -> list[ProcessSettings]:
        assert not isinstance(self.processes, str), "the recipe has turned trees into a list"
        return self.processes

    def process_list(self) -> list[ProcessSettings]:
        """The processes that have files, which leaves out the data-driven ones."""
        return [process for process in self.every_process() if process.role != "data_driven"]

    def with_role(self, *roles: str) -> list[ProcessSettings]:
        return [process for process in self.every_process() if process.role in roles]

    def corrections_of(self, process: ProcessSettings) -> dict[str, CorrectionSettings]:
        return (self.corrections or {}) | (process.corrections or {})

    def lumi_mask_of(self, process: ProcessSettings) -> list[str]:
        if process.lumi_mask is not None:
            return process.lumi_mask
        if process.role == "data":
            return self.lumi_mask or []
        return []

    def relative_lumi(self, process: ProcessSettings) -> float:
        return process.lumi / self.lumi if process.lumi else 1.0

    def is_trained(self, process: ProcessSettings) -> bool:
        """Whether its events fill the batches. A reweighting names those itself."""
        if self.reweight is None:
            return process.role == "train"
        named = {*self.reweight.from_, *self.reweight.to}
        return process.role in ("train", "data") and not named.isdisjoint(process.spellings())

    def trained_processes(self) -> list[ProcessSettings]:
        return list(filter(self.is_trained, self.every_process()))

    def missing_behind(
        self, text: str, process: ProcessSettings | None = None
    ) -> dict[str, list[float]]:
        """The part of `missing` that concerns an expression, or a name that it may read."""
        define = self.define | (process.define if process else {})
        texts = [text, *used_definitions([text], define).values()]
        names = {"*", *texts}
        for expression in map(parse_if_possible, texts):
            if expression:
                names.update(expression.names)
        return {name: values for name, values in self.missing.items() if name in names}

    def mix_of(self, class_name: str) -> Mix:
        return self.classes.get(class_name, ClassSettings()).mix or self.mix
