"""The size of the ensemble, which is the default model for any table of numbers."""

from typing import Annotated, Literal

from pydantic import Field

from tfpipe.recipes.settings import Activation, Count, Settings

Members = Annotated[Count, Field(le=256)]
Widths = Annotated[list[Annotated[Count, Field(le=2**16)]], Field(max_length=200)]
HiddenWidths = Annotated[Widths, Field(min_length=1)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
EmbeddingSize = Annotated[Count, Field(le=1024)]


class EnsembleSettings(Settings):
    """Several small networks that share their weight matrices."""

    type: Literal["ensemble"] = "ensemble"
    members: Members = 8
    layers: HiddenWidths = Field(default=[96, 96])
    activation: Activation = "relu"
    dropout: Dropout = 0.1
    embedding_size: EmbeddingSize = 4
