"""The config of `kind: events`."""

from collections import Counter
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import model_validator

from tfpipe.base.json_types import Json
from tfpipe.events.analysis_settings import AnalysisSettings
from tfpipe.events.data_settings import DataSettings, ProcessSettings
from tfpipe.events.expressions.parsing import is_pattern
from tfpipe.events.model_settings import (
    MLP_DEMO,
    TRAINING_DEFAULTS,
    EnsembleSettings,
    EventModel,
    EventTrainingSettings,
    model_type,
)
from tfpipe.events.preparing.request import passed_over, request_for
from tfpipe.recipes.settings import Marker, RunSettings


class EventSettings(RunSettings):
    data: DataSettings
    model: EventModel = EnsembleSettings()
    training: EventTrainingSettings = EventTrainingSettings()
    analysis: Annotated[AnalysisSettings | None, Marker.COSMETIC] = None

    @classmethod
    def completed(cls, values: Json, demo: Json | None, released: bool) -> Json:
        type_, model = model_type(values.get("model")), values.get("model") or {}
        if released and isinstance(model, dict) and "type" not in model:
            type_ = "mlp"
        if isinstance(model, dict):
            values = values | {"model": {**model, "type": type_}}
        if demo is not None and type_ == "mlp":
            demo = demo | MLP_DEMO
        elif demo is not None:
            demo = demo | {"analysis": {"signal": "zh", "systematics": {"lumi": 1.02}}}
        return super().completed(values, demo, released)

    @model_validator(mode="before")
    @classmethod
    def _with_training_defaults(cls, values: object) -> object:
        if not isinstance(values, dict) or not isinstance(values.get("training") or {}, dict):
            return values
        written = {k: v for k, v in (values.get("training") or {}).items() if v is not None}
        defaults = TRAINING_DEFAULTS.get(model_type(values.get("model")), {})
        return values | {"training": defaults | written}

    @model_validator(mode="after")
    def _check_together(self) -> "EventSettings":
        if self.training.fold_rule == "modulo" and (
            self.training.folds < 2 or not self.data.event_id
        ):
            raise ValueError(
                "training.fold_rule: modulo needs data.event_id and two folds or more."
            )
        if self.model.type == "attention" and not self.data.objects:
            raise ValueError("model.type: attention needs data.objects.")
        return self

    def user_code(self) -> dict[str, str]:
        trees = self.data.processes
        return super().user_code() | ({"data.processes": trees} if isinstance(trees, str) else {})

    def significant(self) -> Json:
        """Without what is only scored, copied to the scores, or scales every weight of a class."""
        data, trained = self.data, self.data.trained_processes()
        bare = data.model_copy(update={"spectators": [], "generator_weight": None})
        sizes = Counter(process.class_name for process in trained)
        by_yield = {name for name in sizes if sizes[name] > 1 and data.mix_of(name) == "xsec"}
        processes, used, defaults = [], set[str](), set[str]()
        for process in trained:
            counts = process.class_name in by_yield and process.sum_of_weights is None
            scaled = counts or not (process.weight or data.weight)
            source = data.model_copy(update={"spectators": []}) if scaled else bare
            request = request_for(source, process, self.training.fold_rule)
            used |= request.define.keys() - process.define.keys()
            defaults |= request.defaults.keys()
            define = {name: text for name, text in process.define.items() if name in request.define}
            define |= {
                name: process.define[name] for name in data.parameters if name in process.define
            }
            processes.append(
                _without_yield(process, by_yield).model_copy(update={"define": define})
            )
        patterns = list(filter(is_pattern, data.features))
        changes = {
            "processes": processes,
            "define": {name: text for name, text in data.define.items() if name in used},
            "defaults": {name: value for name, value in data.defaults.items() if name in defaults},
            "spectators": [
                n for n in passed_over(data) if any(fnmatchcase(n, p) for p in patterns)
            ],
            "weight": data.weight or data.generator_weight,
            "generator_weight": data.generator_weight if by_yield else None,
            "lumi": 1.0,
        }
        return self.model_copy(update={"data": data.model_copy(update=changes)}).flattened()


def _without_yield(process: ProcessSettings, mixed_by_yield: set[str]) -> ProcessSettings:
    if process.class_name in mixed_by_yield:
        return process
    return process.model_copy(update={"xsec": None, "sum_of_weights": None})
