"""The config of `kind: embeddings`."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from tfpipe.base.json_types import Json
from tfpipe.embeddings.limits import MAX_WINDOW
from tfpipe.order.schedule import MAX_BATCH_SIZE
from tfpipe.recipes.csv_settings import CsvSettings
from tfpipe.recipes.run_settings import RunSettings
from tfpipe.recipes.settings import (
    Count,
    Files,
    Marker,
    Positive,
    Settings,
    TrainingSettings,
    Whole,
)
from tfpipe.recipes.splitting import Split

TABLE_BATCH_SIZE = 1024

_HELD_OUT = 0.05


class DataSettings(Settings):
    """The triples, sentences or edges, and how walks and pairs are made of them."""

    triples: Files | None = None
    sentences: Files | None = None
    edges: Files | None = None
    directed: bool | None = None
    weighted: bool | None = None
    held_out_triples: Files | None = None
    known_triples: Annotated[Files | None, Marker.COSMETIC] = None
    csv: CsvSettings | None = None
    walks_per_entity: Count = 100
    depth: Annotated[Count, Field(le=10_000)] = 4
    method: Literal["skipgram", "cbow"] = "skipgram"
    window: Annotated[Count, Field(le=MAX_WINDOW)] = 5
    min_count: Count = 1
    sample: Annotated[float, Field(ge=0)] = 0.0
    dynamic_window: bool = False
    validation_fraction: Annotated[float, Field(gt=0, lt=1)] = _HELD_OUT
    seed: Whole = 0
    pairs: Literal["drawn", "tables"] | None = None

    @property
    def rows_per_word(self) -> int:
        """The rows of a table for a word amid a long sentence."""
        if self.method == "cbow":
            return 1
        return self.window + 1 if self.dynamic_window else 2 * self.window

    @property
    def is_drawn(self) -> bool:
        """Whether the pairs are drawn anew each pass, in place of being stored as tables."""
        if self.pairs:
            return self.pairs == "drawn"
        return bool(self.sentences or self.sample or self.dynamic_window)

    @model_validator(mode="after")
    def _check_input(self) -> "DataSettings":
        if sum(map(bool, (self.triples, self.sentences, self.edges))) != 1:
            raise ValueError("give either triples or sentences or edges.")
        if self.held_out_triples and not self.triples:
            raise ValueError("held_out_triples needs triples.")
        if self.known_triples and not self.held_out_triples:
            raise ValueError("known_triples needs held_out_triples, whose ranks it filters.")
        if not self.edges and (self.directed, self.weighted) != (None, None):
            raise ValueError("directed and weighted apply only to edges.")
        return self


class EmbeddingModelSettings(Settings):
    """The size of the vectors, the negatives per row, and whether distances are learnt."""

    size: Annotated[Count, Field(le=2**14)] = 64
    negatives: Annotated[Count, Field(le=1000)] = 5
    order_aware: bool = False


class EmbeddingTrainingSettings(TrainingSettings):
    """How the vectors are trained. Without a `batch_size`, one is chosen for the data."""

    batch_size: Annotated[Count, Field(le=MAX_BATCH_SIZE)] | None = None  # type: ignore[assignment]
    epochs: Count = 5
    learning_rate: Positive = 1e-2


class EmbeddingSettings(RunSettings):
    """A whole config of `kind: embeddings`, with the checks that span its sections."""

    data: DataSettings
    model: EmbeddingModelSettings = EmbeddingModelSettings()
    training: EmbeddingTrainingSettings = EmbeddingTrainingSettings()

    fixed_in_a_search = (*RunSettings.fixed_in_a_search, "model.negatives", "model.order_aware")

    @property
    def has_older_split(self) -> bool:
        """Whether `data.validation_fraction` splits the walks, as it does by default."""
        return not (self.training.test_fraction or self.training.stopping_fraction)

    @property
    def split(self) -> Split:
        """How the walks or sentences are split.

        Under the older split, stored tables have one part that both stops and tests.
        """
        held_out = self.data.validation_fraction
        if self.has_older_split and self.data.is_drawn:
            return Split(held_out / 2, held_out / (2 - held_out))
        if self.has_older_split:
            return Split(held_out, 0.0)
        test = self.training.test_fraction or held_out / 2
        stopping = self.training.stopping_fraction or held_out / 2
        return Split(0.0 if self.data.held_out_triples else test, stopping)

    def tested_rows(self) -> Json:
        return super().tested_rows() | {"has_older_split": self.has_older_split}

    @model_validator(mode="after")
    def _check_split(self) -> "EmbeddingSettings":
        if not self.has_older_split and self.data.validation_fraction != _HELD_OUT:
            raise ValueError(
                "data.validation_fraction is an older key for training.test_fraction and "
                "stopping_fraction. Keep only those."
            )
        if self.training.test_fraction and self.data.held_out_triples:
            raise ValueError("training.test_fraction has no effect beside data.held_out_triples.")
        return self
