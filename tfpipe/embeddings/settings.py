"""The config of `kind: embeddings`."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from tfpipe.embeddings.limits import MAX_WINDOW
from tfpipe.order.schedule import MAX_BATCH_SIZE
from tfpipe.recipes.csv_settings import CsvSettings
from tfpipe.recipes.run_settings import RunSettings
from tfpipe.recipes.settings import Count, Files, Positive, Settings, TrainingSettings, Whole

TABLE_BATCH_SIZE = 1024


class DataSettings(Settings):
    triples: Files | None = None
    sentences: Files | None = None
    held_out_triples: Files | None = None
    csv: CsvSettings | None = None
    walks_per_entity: Count = 100
    depth: Annotated[Count, Field(le=10_000)] = 4
    method: Literal["skipgram", "cbow"] = "skipgram"
    window: Annotated[Count, Field(le=MAX_WINDOW)] = 5
    min_count: Count = 1
    sample: Annotated[float, Field(ge=0)] = 0.0
    dynamic_window: bool = False
    validation_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.05
    seed: Whole = 0
    pairs: Literal["drawn", "tables"] | None = None

    @property
    def rows_per_word(self) -> int:
        """The rows of a table for a word amid a long sentence."""
        if self.method == "cbow":
            return 1
        return self.window + 1 if self.dynamic_window else 2 * self.window

    @model_validator(mode="after")
    def _check_input(self) -> "DataSettings":
        if bool(self.triples) == bool(self.sentences):
            raise ValueError("give either triples or sentences.")
        if self.held_out_triples and not self.triples:
            raise ValueError("held_out_triples needs triples.")
        return self


class EmbeddingModelSettings(Settings):
    size: Annotated[Count, Field(le=2**14)] = 64
    negatives: Annotated[Count, Field(le=1000)] = 5
    order_aware: bool = False


class EmbeddingTrainingSettings(TrainingSettings):
    batch_size: Annotated[Count, Field(le=MAX_BATCH_SIZE)] | None = None  # type: ignore[assignment]
    epochs: Count = 5
    learning_rate: Positive = 1e-2


class EmbeddingSettings(RunSettings):
    data: DataSettings
    model: EmbeddingModelSettings = EmbeddingModelSettings()
    training: EmbeddingTrainingSettings = EmbeddingTrainingSettings()

    fixed_in_a_search = (*RunSettings.fixed_in_a_search, "model.negatives", "model.order_aware")
