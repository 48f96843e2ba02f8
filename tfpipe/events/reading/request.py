"""All that decides what is made of one file of a process, and nothing else."""

import ast
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from tfpipe.base.errors import ConfigError
from tfpipe.base.json_types import Json
from tfpipe.events.corrections.lookups import called_corrections
from tfpipe.events.expressions.arithmetic import number
from tfpipe.events.expressions.parsing import is_pattern, parse, parse_if_possible, used_definitions
from tfpipe.events.settings.corrections import LUMI_MASK, CorrectionSettings
from tfpipe.events.settings.data import DataSettings, ObjectSettings, ProcessSettings
from tfpipe.events.settings.sums import Stored
from tfpipe.recipes.csv_settings import stated

_COLUMN_SETTINGS = {"features", "categorical", "objects", "spectators", "passed_over", "parameters"}


class Truth(NamedTuple):
    """A number for each event that the training must know, and that a prediction does without.

    Attributes:
        column: its name among the scores.
        text: its name in the file, or an expression.
        setting: where the config asks for it.
        missing: the values that stand for none, as in `data.missing`.
        is_needed: whether each event in the training selection must have it. If not, the file may
            lack its columns.
        may_be_input: whether the model may be shown it.
    """

    column: str
    text: str
    setting: str
    missing: Mapping[str, Sequence[float]]
    is_needed: bool
    may_be_input: bool


class Request(BaseModel):
    """What is asked of one file.

    `parameters` are `None` for a background, and `first_id` serves where there is no `event_id`.
    With `is_data`, the file may lack the columns of the spectators and of the weight.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    features: list[str]
    passed_over: list[str]
    categorical: list[str]
    objects: dict[str, ObjectSettings]
    parameters: dict[str, float | None]
    spectators: list[str]
    selection: list[str]
    weight: str | None
    generator_weight: str | None
    stored_sum: Stored | None
    event_id: list[str]
    modulo: bool
    is_data: bool
    nonfinite: Literal["error", "drop", "fill"]
    fill_value: float
    group: str | None
    friends: list[tuple[str | None, str]]
    first_id: int = 0
    csv: Json = Field(default_factory=dict)
    define: dict[str, str] = Field(default_factory=dict)
    defaults: dict[str, bool | int | float | str] = Field(default_factory=dict)
    training_selection: list[str] = Field(default_factory=list)
    truths: list[Truth] = Field(default_factory=list)
    corrections: dict[str, CorrectionSettings] = Field(default_factory=dict)
    lumi_mask: list[str] = Field(default_factory=list)

    def texts(self) -> Iterator[str]:
        """Every name, pattern and expression that it starts from."""
        yield from (*self.features, *self.categorical, *self.spectators, *self.event_id)
        yield from self.selection
        yield from (text for text in (self.weight, self.generator_weight) if text)
        yield from self.training_selection
        yield from (truth.text for truth in self.truths)
        for name, collection in self.objects.items():
            for text in collection.fields:
                yield from (text, f"{name}.{text}")
            if collection.sort_by:
                yield from (collection.sort_by, f"{name}.{collection.sort_by}")
                yield from (f"{name}.{used}" for used in parse(collection.sort_by).names)

    def using(self, define: Mapping[str, str], defaults: Mapping[str, float | str]) -> "Request":
        """A copy that holds those of the definitions and defaults that it may read."""
        # A default is looked up like a definition that reads nothing.
        used = used_definitions(self.texts(), dict.fromkeys(defaults, "0") | dict(define))
        return self.model_copy(
            update={
                "define": {name: define[name] for name in sorted(used.keys() & define)},
                "defaults": {name: defaults[name] for name in sorted(used.keys() & defaults)},
            }
        )

    def calling(self, corrections: Mapping[str, CorrectionSettings]) -> "Request":
        """A copy that holds those of the corrections that it may call."""
        called = called_corrections(self.texts(), self.define, corrections)
        return self.model_copy(update={"corrections": called})

    def as_dict(self) -> Json:
        """The form that names a preprocessed file. The names of earlier files decide its keys."""
        added = ("csv", "training_selection", "truths", "corrections", "lumi_mask")
        unset = {name for name in added if not getattr(self, name)}
        return self.model_dump(mode="json", exclude=unset) | {"shifts": {}}

    def of_rows(self) -> Json:
        """What two requests share if they differ only in the columns that they keep."""
        of_columns = {*_COLUMN_SETTINGS, "define", "defaults"}
        return {key: value for key, value in self.as_dict().items() if key not in of_columns}


def request_for(
    data: DataSettings, process: ProcessSettings, fold_rule: str, truths: list[Truth]
) -> Request:
    """What the config asks of every file of a process. It has no first id yet."""
    is_data = process.role == "data"
    ids = data.id_columns
    has_patterns = any(map(is_pattern, data.features))
    stored = process.sum_of_weights
    define = data.define | process.define
    withheld = {*passed_over(data), *_giving_away(truths, define)} if has_patterns else set()
    has_training_cuts = not is_data or data.is_trained(process)
    lumi_mask = data.lumi_mask_of(process)
    good_blocks = [f"{LUMI_MASK}(run, luminosityBlock)"] if lumi_mask else []
    id_parts = ids if len(ids) > 1 else []  # which are kept beside the id that they make
    request = Request(
        features=data.features,
        passed_over=sorted(withheld),
        categorical=data.categorical,
        objects=data.objects,
        parameters=parameters_of(data, process),
        spectators=list(dict.fromkeys([*id_parts, *data.spectators])),
        selection=good_blocks + data.selection + process.selection,
        lumi_mask=lumi_mask,
        training_selection=(data.training_selection or []) if has_training_cuts else [],
        truths=truths,
        weight=None if is_data else process.weight or data.weight or data.generator_weight,
        generator_weight=None if is_data else data.generator_weight,
        stored_sum=stored if isinstance(stored, Stored) else None,
        event_id=ids,
        modulo=fold_rule == "modulo",
        is_data=is_data,
        nonfinite=data.nonfinite,
        fill_value=data.fill_value,
        group=process.group or data.group,
        csv=stated(data.csv, process.csv),
        friends=[(friend.group, friend.prefix) for friend in data.friends + process.friends],
    )
    return request.using(define, data.defaults).calling(data.corrections_of(process))


def parameters_of(data: DataSettings, process: ProcessSettings) -> dict[str, float | None]:
    """The value that a process defines for each parameter. Those of a background are `None`."""
    defined = [name for name in data.parameters if name in process.define]
    if not defined:
        return dict.fromkeys(data.parameters)
    try:
        values: dict[str, float | None] = {name: number(process.define[name]) for name in defined}
    except ConfigError as error:
        raise ConfigError(f"A parameter of process {process.name!r}: {error}.") from None
    are_finite = all(math.isfinite(value or 0) for value in values.values())
    if defined != data.parameters or not are_finite:
        raise ConfigError(
            f"Process {process.name!r} must define a finite number for each of the parameters "
            f"{data.parameters}, or as a background none."
        )
    return values


def passed_over(data: DataSettings) -> list[str]:
    """The names that have another use, and so are left out by a pattern among the features."""
    own_weights = (process.weight for process in data.trained_processes())
    weights = filter(None, [data.weight, data.generator_weight, *own_weights])
    names = {*data.categorical, *data.spectators, *data.id_columns, *data.parameters}
    for text in weights:
        names.update(_factors(parse(text).tree))
    return sorted(names)


def _giving_away(truths: Sequence[Truth], define: Mapping[str, str]) -> Iterator[str]:
    """The names of a target, and that of its column if it is computed from only one."""
    for truth in truths:
        if truth.may_be_input:
            continue
        yield truth.text
        used = used_definitions([truth.text], define)
        expressions = filter(None, map(parse_if_possible, [truth.text, *used.values()]))
        names = {name for expression in expressions for name in expression.names}
        if len(names - used.keys()) <= 1:
            yield from names


def _factors(node: ast.expr) -> Sequence[str]:
    """The bare names that an expression multiplies."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        return [*_factors(node.left), *_factors(node.right)]
    return [node.id] if isinstance(node, ast.Name) else []


def expand_patterns(request: Request, matches: Mapping[str, Sequence[str]]) -> list[str]:
    """The features, given the names that each pattern matches."""
    taken = {*request.features, *request.passed_over}
    names: list[str] = []
    for feature in request.features:
        if feature in matches:
            found = [name for name in matches[feature] if name not in taken]
            names = names + found
            taken = taken | set(found)
        else:
            names.append(feature)
    return names
