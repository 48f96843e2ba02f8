"""The `model` and `training` sections of `kind: events`."""

from typing import Annotated, Literal

from pydantic import Discriminator, Field, Tag, model_validator

from tfpipe.base.json_types import Json
from tfpipe.events.settings.objectives import DecorrelateSettings
from tfpipe.order.schedule import MAX_BATCH_SIZE
from tfpipe.recipes.ensemble_settings import Dropout, EmbeddingSize, EnsembleSettings, Widths
from tfpipe.recipes.settings import (
    MUON_ADAM,
    Activation,
    Count,
    Fraction,
    ModelSettings,
    Positive,
    Settings,
    TrainingSettings,
    component_name,
)
from tfpipe.recipes.splitting import with_validation_fraction

MAX_FOLDS = 100
_TYPICAL_RATE = 0.04


class MlpSettings(ModelSettings):
    """A plain network, or the user's."""

    type: Literal["mlp"] = "mlp"
    layers: Widths = Field(default=[64, 64])
    activation: Activation = "elu"
    dropout: Dropout = 0.0
    batch_norm: bool = False
    embedding_size: EmbeddingSize = 4


class AttentionSettings(Settings):
    """A network whose blocks attend over the slots of `data.objects`."""

    type: Literal["attention"] = "attention"
    size: Annotated[Count, Field(le=4096)] = 32
    heads: Annotated[Count, Field(le=64)] = 4
    blocks: Annotated[Count, Field(le=64)] = 2
    activation: Activation = "gelu"
    dropout: Dropout = 0.0
    embedding_size: EmbeddingSize = 4

    @model_validator(mode="after")
    def _check_together(self) -> "AttentionSettings":
        if self.size % self.heads:
            raise ValueError(f"size {self.size} must be a multiple of the {self.heads} heads.")
        return self


def model_type(model: object) -> str:
    """The type of a `model` section. Without a `type`, it is a plain network unless it is empty."""
    if isinstance(model, dict):
        written = {key: value for key, value in model.items() if value is not None}
        return str(written.get("type", "mlp" if written else "ensemble"))
    return "ensemble" if model is None else getattr(model, "type", "mlp")


EventModel = Annotated[
    Annotated[MlpSettings, Tag("[mlp]")]
    | Annotated[EnsembleSettings, Tag("[ensemble]")]
    | Annotated[AttentionSettings, Tag("[attention]")],
    Discriminator(
        lambda model: f"[{model_type(model)}]",
        custom_error_type="unknown_model",
        custom_error_message="type must be ensemble, attention or mlp.",
    ),
]


class EventTrainingSettings(TrainingSettings):
    """How the models are trained: the folds, and the settings that follow the number of events."""

    # Unset, these four follow the number of events.
    batch_size: Annotated[Count, Field(le=MAX_BATCH_SIZE)] | None = None  # type: ignore[assignment]
    epochs: Count | None = None  # type: ignore[assignment]
    learning_rate: Positive | None = None  # type: ignore[assignment]
    weight_decay: Annotated[float, Field(ge=0)] | None = None  # type: ignore[assignment]
    # The factor on the rows that a training sees, unless `epochs` is set.
    effort: Annotated[Positive, Field(le=1000)] | None = None
    # A classifier stops once a quarter of its epochs has brought less than this part of its gain.
    least_progress: Annotated[float, Field(ge=0, le=1)] | None = None
    folds: Annotated[Count, Field(le=MAX_FOLDS)] = 5
    validation_fraction: Fraction | None = None
    test_fraction: Fraction = 0.2
    fold_rule: Literal["hash", "modulo"] = "hash"
    decorrelate: DecorrelateSettings | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_older_key(cls, values: object) -> object:
        return with_validation_fraction(values, "stopping_fraction", 0.2)

    @property
    def typical_learning_rate(self) -> float:
        return self.learning_rate or _TYPICAL_RATE


_COSINE = {"schedule": "cosine", "average_weights": 0.2, "validation_fraction": 0.1}
_TRAINING_DEFAULTS: dict[str, Json] = {
    "mlp": {"batch_size": 1024, "epochs": 20, "learning_rate": 1e-3, "weight_decay": 0.0},
    "ensemble": {"learning_rate": 0.02, "weight_decay": 0.1, **_COSINE},
    "attention": {"learning_rate": 0.005, "weight_decay": 0.05, **_COSINE},
}
# Muon gets as far with a smaller ensemble. It leaves its rates to the data.
_WITH_MUON: dict[str, Json] = {
    "model": {"type": "ensemble", "members": 4, "layers": [64, 64], "dropout": 0.0},
    "training": {"optimizer": MUON_ADAM, **_COSINE},
}
# The demo for a config that asks for a plain network.
MLP_DEMO: Json = {
    "model": {"layers": [64, 64], "activation": "elu", "dropout": 0.1, "batch_norm": True},
    "training": {"batch_size": 1024, "epochs": 12, "learning_rate": 3e-3, "folds": 3, "seed": 0},
}


def model_defaults(model: object, training: Json, suits_muon: bool) -> dict[str, Json]:
    """The defaults that follow from the model and the optimizer as they are written, by section."""
    type_ = model_type(model)
    optimizer = training.get("optimizer")
    uses_muon = suits_muon if optimizer is None else component_name(optimizer) == MUON_ADAM
    defaults = {"training": _TRAINING_DEFAULTS.get(type_, {})}
    if type_ == "ensemble" and uses_muon:
        defaults = _WITH_MUON
    if training.get("stopping_fraction") is None:
        return defaults
    training_defaults = defaults["training"] | {"validation_fraction": None}
    return defaults | {"training": training_defaults}
