"""The config of `kind: proteins`."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from tfpipe.base.errors import listing
from tfpipe.recipes.csv_settings import CsvSettings
from tfpipe.recipes.run_settings import RunSettings
from tfpipe.recipes.settings import Count, Files, ModelSettings, Names, Settings, TrainingSettings

MAX_LENGTH = 2**20
MAX_LABELS = 2**24
MAX_BUCKETS = 64

SmallFraction = Annotated[float, Field(gt=0, lt=0.5)]


class DataSettings(Settings):
    files: Files | None = None
    splits: dict[str, Files] = Field(default_factory=dict)
    train_split: str = "train"
    valid_split: str | None = None
    annotations: Files | None = None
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
        return self.splits or {self.train_split: self.files or []}

    @model_validator(mode="after")
    def _check_splits(self) -> "DataSettings":
        if bool(self.files) == bool(self.splits):
            raise ValueError("give either files or splits.")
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
    embedding_size: Annotated[Count, Field(le=4096)] = 16
    filters: Annotated[Count, Field(le=4096)] = 64
    kernel_size: Annotated[Count, Field(le=255)] = 7
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1


class ProteinTrainingSettings(TrainingSettings):
    batch_size: Annotated[Count, Field(le=2**16)] = 64
    validation_fraction: SmallFraction = 0.1
    test_fraction: SmallFraction = 0.1


class ProteinSettings(RunSettings):
    data: DataSettings
    model: ProteinModelSettings = ProteinModelSettings()
    training: ProteinTrainingSettings = ProteinTrainingSettings()
