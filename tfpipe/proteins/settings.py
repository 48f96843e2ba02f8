"""The config of `kind: proteins`."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, model_validator

from tfpipe.base.errors import listing
from tfpipe.base.json_types import Json
from tfpipe.proteins.evidence import kept_codes
from tfpipe.recipes.csv_settings import CsvSettings
from tfpipe.recipes.ensemble_settings import Dropout, EnsembleSettings, HiddenWidths, Members
from tfpipe.recipes.run_settings import RunSettings
from tfpipe.recipes.settings import (
    MUON_ADAM,
    Count,
    Files,
    ModelSettings,
    Names,
    Settings,
    TrainingSettings,
)
from tfpipe.recipes.splitting import Split, with_validation_fraction

MAX_LENGTH = 2**20
MAX_LABELS = 2**24
MAX_BUCKETS = 64

USUAL_FRACTION = 0.1

SmallFraction = Annotated[float, Field(gt=0, lt=0.5)]

# By section, the defaults that go with the ensemble.
_FOR_EMBEDDINGS: dict[str, Json] = {
    "model": {"members": 4, "layers": [256, 256], "dropout": 0.5},
    "training": {
        "optimizer": MUON_ADAM,
        "schedule": "cosine",
        "batch_size": 256,
        "learning_rate": 0.01,
        "weight_decay": 0.1,
    },
}
# The settings that only one of the two baselines has a use for.
_OF_SEQUENCES = (
    *("data.max_len", "data.padding", "data.tokenizer", "data.buckets"),
    *("model.embedding_size", "model.filters", "model.kernel_size"),
)
_OF_EMBEDDINGS = ("data.without_embedding", "model.members", "model.layers")
# The settings that have no say in which proteins are tested.
_LEAVE_THE_SPLIT = ("data.min_count", "data.evidence", "data.max_len", "data.buckets")


def _checked_evidence(entries: list[str]) -> list[str]:
    kept_codes(entries)
    return entries


class DataSettings(Settings):
    """The files of the proteins and of their labels, and how the proteins are encoded."""

    files: Files | None = None
    splits: dict[str, Files] = Field(default_factory=dict)
    train_split: str = "train"
    valid_split: str | None = None
    annotations: Files | None = None
    evidence: Annotated[Names, AfterValidator(_checked_evidence)] | None = None
    ontology: str | None = None
    clusters: Files | None = None
    embeddings: Files | None = None
    without_embedding: Literal["error", "drop"] | None = None
    id_column: str | None = None
    sequence_column: str = "Sequence"
    label_columns: Names = Field(default_factory=list)
    csv: CsvSettings | None = None
    num_annotations: Annotated[Count, Field(le=MAX_LABELS)] = 7533
    min_count: Count = 1
    max_len: Annotated[Count, Field(le=MAX_LENGTH)] = 512
    padding: Literal["pad", "dash"] = "pad"
    tokenizer: str | None = None
    buckets: Annotated[Count, Field(le=MAX_BUCKETS)] | None = None

    @property
    def all_splits(self) -> dict[str, list[str]]:
        return self.splits or {self.train_split: self.files or self.embeddings or []}

    @property
    def test_splits(self) -> list[str]:
        return [name for name in self.splits if name not in (self.train_split, self.valid_split)]

    @model_validator(mode="after")
    def _check_splits(self) -> "DataSettings":
        has_proteins = self.files or self.splits or self.embeddings
        if not has_proteins or (self.files and self.splits):
            raise ValueError("give either files or splits, or embeddings alone.")
        for setting, name in (("train_split", self.train_split), ("valid_split", self.valid_split)):
            if name is not None and name not in self.all_splits:
                raise ValueError(
                    f"{setting} {name!r} is unknown. Known: {listing(self.all_splits)}."
                )
        if self.buckets and (self.tokenizer or self.padding != "pad"):
            raise ValueError("buckets go with the built-in tokens and padding: pad only.")
        if self.valid_split == self.train_split:
            raise ValueError("valid_split and train_split must differ.")
        return self


class ProteinModelSettings(ModelSettings):
    """The sizes of the convolution on sequences, or of the ensemble on embeddings."""

    embedding_size: Annotated[Count, Field(le=4096)] = 16
    filters: Annotated[Count, Field(le=4096)] = 64
    kernel_size: Annotated[Count, Field(le=255)] = 7
    dropout: Dropout = 0.1
    members: Members | None = None
    layers: HiddenWidths | None = None

    @property
    def ensemble(self) -> EnsembleSettings:
        sizes = self.model_dump(include={"members", "layers", "dropout"})
        return EnsembleSettings.model_validate(sizes)


class ProteinTrainingSettings(TrainingSettings):
    """The settings of the training, with the defaults and limits for proteins."""

    batch_size: Annotated[Count, Field(le=2**16)] = 64
    validation_fraction: SmallFraction | None = None
    test_fraction: SmallFraction = USUAL_FRACTION

    @model_validator(mode="before")
    @classmethod
    def _with_older_key(cls, values: object) -> object:
        return with_validation_fraction(values, "stopping_fraction", USUAL_FRACTION)


class ProteinSettings(RunSettings):
    """The whole config of a version that trains on proteins."""

    data: DataSettings
    model: ProteinModelSettings = ProteinModelSettings()
    training: ProteinTrainingSettings = ProteinTrainingSettings()

    @property
    def split(self) -> Split:
        """The fractions of the training split that test and that choose the epoch.

        `validation_fraction` is a fraction of all proteins, the test ones included.
        """
        training = self.training
        test = 0.0 if self.data.test_splits else training.test_fraction
        if self.data.valid_split:
            return Split(test, 0.0)
        of_all = training.validation_fraction or 0.0
        return Split(test, training.stopping_fraction or of_all / (1 - test))

    def tested_rows(self) -> Json:
        deciding = super().tested_rows().items()
        first_tested = self.training.validation_fraction or USUAL_FRACTION
        kept = {place: value for place, value in deciding if place not in _LEAVE_THE_SPLIT}
        return kept | {"validation_fraction": first_tested}

    @model_validator(mode="before")
    @classmethod
    def _with_defaults_of_embeddings(cls, values: object) -> object:
        if not isinstance(values, dict) or not isinstance(values.get("data"), dict):
            return values
        sections = {name: values.get(name) or {} for name in _FOR_EMBEDDINGS}
        are_sections = all(isinstance(section, dict) for section in sections.values())
        if not (values["data"].get("embeddings") and are_sections):
            return values
        if sections["model"].get("function"):
            return values
        for name, section in sections.items():
            written = {key: value for key, value in section.items() if value is not None}
            sections[name] = _FOR_EMBEDDINGS[name] | written
        return values | sections

    @model_validator(mode="after")
    def _refuse_what_has_no_effect(self) -> "ProteinSettings":
        if self.data.valid_split and self.training.stopping_fraction:
            raise ValueError("training.stopping_fraction has no effect beside data.valid_split.")
        has_embeddings = bool(self.data.embeddings)
        unused = _OF_SEQUENCES if has_embeddings else _OF_EMBEDDINGS
        for place in unused:
            name, key = place.split(".")
            section = getattr(self, name)
            if getattr(section, key) != type(section).model_fields[key].default:
                case = "with" if has_embeddings else "without"
                raise ValueError(f"{place} has no effect {case} data.embeddings. Leave it out.")
        return self
