"""It uses only public names, as a kind of another package must."""

import json

import h5py
import numpy as np
import pyarrow as pa

from tfpipe import open_source
from tfpipe.recipes import Files, Part, Recipe, Result, RunSettings, Settings, TablePredictor


class DataSettings(Settings):
    files: Files


class LineSettings(RunSettings):
    data: DataSettings


class LineOptions(Settings):
    scale: float = 1.0


class LineRecipe(Recipe):
    settings_type = LineSettings
    prediction_options = LineOptions

    def parts(self):
        return [Part("points", self.data_files("files"), {"format": 1})]

    def preprocess(self, part, target):
        points = open_source([file.path for file in part.files], ["x", "y"])
        with h5py.File(target, "w") as file:
            file.update(points.take(np.arange(len(points))))
        return f"{len(points)} points"

    def job(self, prepared, fold):
        from .job import LineJob

        return LineJob(self.settings, prepared.only)

    def results(self):
        return {"EvaluateModel": Result(["line.json"], write_line)}

    def predictor(self, record):
        return LinePredictor(load_model(record))

    def write_synthetic(self, folder):
        lines = (f"{x},{3 * x - 1}\n" for x in np.linspace(-1, 1, 100))
        (folder / "points.csv").write_text("x,y\n" + "".join(lines))


class LinePredictor(TablePredictor):
    def __init__(self, model):
        self._model = model

    def predict(self, source):
        yield self._table(source.files[0].path, source.settings["options"])

    def predict_arrays(self, data, choices):
        yield self._table(data, choices.options)

    def _table(self, data, options):
        points = open_source(data, ["x"])
        x = points.take(np.arange(len(points)))["x"]
        return pa.table({"y": options["scale"] * self._model.predict_on_batch(x[:, None])[:, 0]})


def load_model(record):
    import keras

    return keras.models.load_model(record.fold_folders[0] / "model.keras")


def write_line(record, prepared, folder):
    slope, intercept = load_model(record).get_weights()
    line = {"slope": slope.item(), "intercept": intercept.item()}
    (folder / "line.json").write_text(json.dumps(line))
