import h5py
import numpy as np

from tfpipe.base.atomic import write_json
from tfpipe.recipes.parts import Part
from tfpipe.recipes.recipe import Recipe
from tfpipe.recipes.results import Result
from tfpipe.recipes.run_settings import RunSettings
from tfpipe.recipes.settings import Files, Settings
from tfpipe.recipes.stored import write_header
from tfpipe.sources.opening import open_files

FORMAT = ("points", 1)


class DataSettings(Settings):
    files: Files


class LineSettings(RunSettings):
    data: DataSettings


class LineRecipe(Recipe):
    settings_type = LineSettings

    def parts(self):
        return [Part("points", self.data_files("files"), {"format": FORMAT})]

    def preprocess(self, part, target):
        points = open_files(part.files, ["x", "y"])
        with h5py.File(target, "w") as file:
            file.update(points.read(0, len(points)))
            write_header(file, *FORMAT, {})
        return f"{len(points)} points"

    def job(self, prepared, fold):
        from .job import LineJob

        return LineJob(self.settings, prepared.only)

    def results(self):
        return {"EvaluateModel": Result(["line.json"], write_line)}

    def write_synthetic(self, folder):
        lines = (f"{x},{3 * x - 1}\n" for x in np.linspace(-1, 1, 100))
        (folder / "points.csv").write_text("x,y\n" + "".join(lines))


def write_line(record, prepared, folder):
    import keras

    slope, intercept = keras.models.load_model(record.fold_folders[0] / "model.keras").get_weights()
    write_json(folder / "line.json", {"slope": slope.item(), "intercept": intercept.item()})


RECIPE = LineRecipe
