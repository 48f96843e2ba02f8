"""The config of `kind: events`."""

from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from itertools import product
from typing import Annotated

from pydantic import model_validator

from tfpipe.base.errors import suggest
from tfpipe.base.json_types import Json
from tfpipe.events.expressions.parsing import is_pattern
from tfpipe.events.objectives.base import Objective
from tfpipe.events.objectives.choice import objective_type
from tfpipe.events.reading.request import Request, passed_over, request_for
from tfpipe.events.settings.analysis import AnalysisSettings
from tfpipe.events.settings.corrections import knowing_corrections, names_before_brackets
from tfpipe.events.settings.data import DataSettings, ProcessSettings
from tfpipe.events.settings.model import (
    MLP_DEMO,
    EventModel,
    EventTrainingSettings,
    model_defaults,
    model_type,
)
from tfpipe.events.settings.plots import PlotSettings
from tfpipe.recipes.ensemble_settings import EnsembleSettings
from tfpipe.recipes.run_settings import RunSettings
from tfpipe.recipes.settings import Marker
from tfpipe.recipes.splitting import Split


class EventSettings(RunSettings):
    """A whole config of `kind: events`, with the checks that span its sections."""

    data: DataSettings
    model: EventModel = EnsembleSettings()
    training: EventTrainingSettings = EventTrainingSettings()
    analysis: Annotated[AnalysisSettings | None, Marker.COSMETIC] = None
    plots: Annotated[PlotSettings | None, Marker.COSMETIC] = None

    fixed_in_a_search = (
        *RunSettings.fixed_in_a_search,
        "training.folds",
        "training.fold_rule",
        "training.decorrelate",
    )

    @classmethod
    def completed(cls, values: Json, demo: Json | None) -> Json:
        type_ = model_type(values.get("model"))
        model = values.get("model") or {}
        if isinstance(model, dict):
            values = values | {"model": {**model, "type": type_}}
        if demo is not None and type_ == "mlp":
            demo = demo | MLP_DEMO
        elif demo is not None:
            demo = demo | {"analysis": {"signal": "zh", "systematics": {"lumi": 1.02}}}
        return super().completed(values, demo)

    @model_validator(mode="before")
    @classmethod
    def _with_dependent_defaults(cls, values: object) -> object:
        if not isinstance(values, dict) or not isinstance(values.get("training") or {}, dict):
            return values
        data = values.get("data")
        objective = objective_type(data if isinstance(data, dict) else {})
        training = values.get("training") or {}
        of_model = model_defaults(values.get("model"), training, objective.suits_muon)
        for section, defaults in (*objective.defaults.items(), *of_model.items()):
            values = _with_defaults(values, section, defaults)
        return values

    @model_validator(mode="wrap")
    @classmethod
    def _knowing_the_corrections(
        cls, values: object, validate: Callable[[object], "EventSettings"]
    ) -> "EventSettings":
        with knowing_corrections(values.get("data") if isinstance(values, dict) else None):
            return validate(values)

    @model_validator(mode="after")
    def _check_together(self) -> "EventSettings":
        suits_modulo = self.training.folds >= 2 and self.data.event_id
        if self.training.fold_rule == "modulo" and not suits_modulo:
            raise ValueError(
                "training.fold_rule: modulo needs data.event_id and two folds or more."
            )
        if self.model.type == "attention" and not self.data.objects:
            raise ValueError("model.type: attention needs data.objects.")
        regions = self.analysis and self.analysis.regions
        if not (self.data.has_inputs or self.plots or regions):
            raise ValueError("data: name at least one input in features, categorical or objects.")
        self._check_missing()
        self._check_length()
        self._check_own_corrections()
        return self

    def _check_own_corrections(self) -> None:
        """Refuse a misspelt replacement, which would leave its process with the common one."""
        common = self.data.corrections
        if not common or isinstance(self.data.processes, str):
            return
        called = names_before_brackets(self.model_dump(warnings=False))
        for process in self.data.processes:
            for name in process.corrections or {}:
                if name not in common and name not in called:
                    raise ValueError(
                        f"Process {process.name!r} has the correction {name!r}, which replaces "
                        f"none and which no expression calls. {suggest(name, common)}"
                    )

    def _check_length(self) -> None:
        """Refuse a setting for the length of the training that would have no effect."""
        training = self.training
        if training.effort and training.epochs:
            raise ValueError(
                "training.effort applies only where the epochs follow the data, and here "
                f"training.epochs is {training.epochs}. Keep one of the two; an mlp takes epochs."
            )
        if training.least_progress and not self.can_stop_when_flat:
            raise ValueError(
                "training.least_progress applies only to a classifier without decorrelate or a "
                "loss of your own. Leave it out, or use training.early_stopping_patience."
            )

    @property
    def can_stop_when_flat(self) -> bool:
        """Whether the training may stop once its loss has flattened.

        The penalty of a decorrelation is too noisy, and a user's loss has no known scale.
        """
        has_plain_loss = not (self.training.decorrelate or self.training.loss)
        return has_plain_loss and objective_type(dict(self.data)).stops_when_flat

    def _check_missing(self) -> None:
        """Refuse a name in `data.missing` that nothing reads."""
        plotted = [text.strip("`") for text in self.plots.variables] if self.plots else []
        targets = self.data.target or {}
        flat = self.training.decorrelate.variables if self.training.decorrelate else []
        known = [*self.data.numeric_inputs, *plotted, *targets]
        processes = [None] if isinstance(self.data.processes, str) else self.data.processes
        for text, process in product((*targets.values(), *flat), processes):
            known += self.data.missing_behind(text, process)
        unknown = sorted(self.data.missing.keys() - {"*", *known})
        matched = _matched_by_a_pattern(unknown, self.data.features)
        for name in unknown:
            if name not in matched:
                raise ValueError(
                    f"data: missing names {name!r}, which is no input, nor among plots.variables. "
                    f"{suggest(name, known)}"
                )

    @property
    def split(self) -> Split:
        """How the events are split within one fold."""
        training = self.training
        test = 1 / training.folds if training.folds > 1 else training.test_fraction
        return Split(test, training.stopping_fraction or training.validation_fraction or 0)

    def objective(self) -> Objective:
        """What the model is trained for."""
        return objective_type(dict(self.data))(self.data, self.training)

    def hides(self, process: ProcessSettings) -> bool:
        """Whether the number of its events must stay unknown, since some of them are blinded."""
        return process.role == "data" and self.analysis is not None and bool(self.analysis.blind)

    def shaped_like(self, earlier: RunSettings, stated: Json) -> "EventSettings":
        """These settings with the earlier ensemble's size, unless the config states one.

        By default, the size of an ensemble would change with its optimizer.
        """
        if not all(isinstance(each.model, EnsembleSettings) for each in (self, earlier)):
            return self
        section = stated.get("model") or {}
        left_open = [name for name in ("members", "layers") if section.get(name) is None]
        sizes = {name: getattr(earlier.model, name) for name in left_open}
        return self.model_copy(update={"model": self.model.model_copy(update=sizes)})

    def config_code(self) -> dict[str, str]:
        trees = self.data.processes
        return {"data.processes": trees} if isinstance(trees, str) else {}

    def significant(self) -> Json:
        return self.model_copy(update={"data": self.shaping_data()}).flattened()

    def shaping_data(self) -> DataSettings:
        """The part of `data` that shapes the model."""
        return _shaping_the_model(self.objective())


def _with_defaults(values: Json, section: str, defaults: Json) -> Json:
    stated = values.get(section) or {}
    if not isinstance(stated, dict):  # the name of a user's model, or a mistake
        return values
    written = {key: value for key, value in stated.items() if value is not None}
    return values | {section: defaults | written}


def _shaping_the_model(objective: Objective) -> DataSettings:
    """The `data` section without what leaves the model as it is.

    That is whatever is only scored, is copied to the scores, or scales every weight of a class.
    """
    data = objective.data
    mixed_by_yield = objective.weighed_by_yield()
    changes: Json = {
        "spectators": [],
        "weight": data.weight or data.generator_weight,
        "generator_weight": data.generator_weight if mixed_by_yield else None,
        "lumi": objective.significant_lumi,
    }
    bare = data.model_copy(update=changes)
    processes = []
    definitions: set[str] = set()
    defaults: set[str] = set()
    of_truths = set(data.target or {})
    for process in data.trained_processes():
        truths = objective.truths(process)
        of_truths |= {name for truth in truths for name in truth.missing}
        request = request_for(bare, process, objective.training.fold_rule, truths)
        definitions |= request.define.keys() - process.define.keys()
        defaults |= request.defaults.keys()
        processes.append(_shaping_part(process, request, data, process.name in mixed_by_yield))
    of_inputs = {*data.numeric_inputs, *_matched_by_a_pattern(data.missing, data.features)}
    used: Json = {
        "processes": processes,
        # A spectator does count where it keeps a pattern from making it an input.
        "spectators": _matched_by_a_pattern(passed_over(data), data.features),
        "define": _only(data.define, definitions),
        "defaults": _only(data.defaults, defaults),
        "missing": _only(data.missing, {"*", *of_inputs, *of_truths}),
        # These two have moved into the processes that use them.
        "corrections": None,
        "lumi_mask": None,
    }
    return bare.model_copy(update=used)


def _shaping_part(
    process: ProcessSettings, request: Request, data: DataSettings, is_mixed_by_yield: bool
) -> ProcessSettings:
    """A trained process with only what its request uses, and its scale only if that counts."""
    kept: Json = {
        "define": _only(process.define, {*request.define, *data.parameters}),
        "corrections": request.corrections or None,
        "lumi_mask": request.lumi_mask or None,
    }
    if not is_mixed_by_yield:
        kept |= {"xsec": None, "sum_of_weights": None, "lumi": None}
    elif process.lumi:
        kept["lumi"] = data.relative_lumi(process)
    return process.model_copy(update=kept)


def _matched_by_a_pattern(names: Iterable[str], features: list[str]) -> list[str]:
    patterns = list(filter(is_pattern, features))
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]


def _only(section: Json, names: set[str]) -> Json:
    return {name: value for name, value in section.items() if name in names}
