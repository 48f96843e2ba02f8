"""A whole config, as far as every kind of data shares it."""

from typing import Annotated, ClassVar, Literal

from tfpipe.base.json_types import Json
from tfpipe.recipes.settings import IMPORT_PATH, Marker, ModelSettings, Settings, TrainingSettings
from tfpipe.recipes.splitting import Split
from tfpipe.recipes.tune_settings import TuneSettings

USUAL_STOPPING = 0.1


class RunSettings(Settings):
    """The whole config. Each kind narrows `data`, `model` and `training`."""

    config_version: Literal[1] = 1
    kind: str
    synthetic: bool = False
    data: Settings
    model: Settings = Settings()
    training: TrainingSettings = TrainingSettings()
    tune: Annotated[TuneSettings | None, Marker.COSMETIC] = None

    # Beside the data, these decide which rows validate, or what their loss means.
    fixed_in_a_search: ClassVar[tuple[str, ...]] = (
        "training.seed",
        "training.loss",
        "training.from_version",
        "training.validation_fraction",
        "training.test_fraction",
        "training.stopping_fraction",
    )

    @classmethod
    def completed(cls, values: Json, demo: Json | None) -> Json:
        """Add the values of the `demo`, and the defaults that depend on other settings."""
        if demo is None:
            return values
        completed = demo | values
        for name in ("model", "training"):
            if isinstance(values.get(name), dict):
                completed[name] = demo.get(name, {}) | values[name]
        return completed

    @property
    def split(self) -> Split:
        """How many rows test and stop. A kind with other defaults or older keys replaces this."""
        training = self.training
        return Split(training.test_fraction or 0.2, training.stopping_fraction or USUAL_STOPPING)

    def tested_rows(self) -> Json:
        """Return the settings that may decide which rows of the same files are held out."""
        significant = self.significant().items()
        of_data = {place: value for place, value in significant if place.startswith("data.")}
        return of_data | {"training.seed": self.training.seed, "test_fraction": self.split.test}

    def significant(self) -> Json:
        """The settings that shape the trained model, as `{place: value}`."""
        return self.flattened()

    def shaped_like(self, earlier: "RunSettings", stated: Json) -> "RunSettings":
        """Return these settings with a model that the `earlier` weights fit.

        That goes only as far as the `stated` config allows.
        """
        return self

    def training_code(self) -> dict[str, str]:
        """Each setting that names code of the user's for the training, with its `module:name`."""
        code = {}
        if isinstance(self.model, ModelSettings) and self.model.function:
            code["model"] = self.model.function
        for place, component in self.training.components().items():
            if IMPORT_PATH.fullmatch(component["name"]):
                code[place] = component["name"]
        return code

    def config_code(self) -> dict[str, str]:
        """Like `training_code`, for code that only gives settings.

        A version records those settings, and not the code.
        """
        return {}


def with_new_model(values: Json, type_: str, **training: object) -> Json:
    """Choose this model, and the training that suits it, unless the config describes another.

    A `model` section without a `type` describes the plain model, which has the plain defaults.
    """
    model = values.get("model") or {}
    stated = values.get("training") or {}
    if not isinstance(model, dict) or not isinstance(stated, dict):
        return values
    if model and model.get("type") != type_:
        return values
    training = {"stopping_fraction": USUAL_STOPPING, **training, **stated}
    return values | {"model": {"type": type_, **model}, "training": training}
