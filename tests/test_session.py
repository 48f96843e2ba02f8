"""In a user's Python session tfpipe is a guest, and a version runs the code that it recorded."""

import subprocess
import sys

import keras
import numpy as np
import pytest
from analyses import law, write_analysis

from tfpipe import ConfigError
from tfpipe.embeddings import SkipGram, SkipGramDataset
from tfpipe.recipes import code_search
from tfpipe.recipes.code_search import snapshot_of
from tfpipe.recipes.user_code import load_object

MODEL = """
import keras

@keras.saving.register_keras_serializable()
class Shift(keras.layers.Layer):
    def call(self, values):
        return values + {shift}

def build(inputs, outputs):
    from nets.scaling import Scale
    layers = [Shift(), Scale(), keras.layers.Dense({width}), keras.layers.Dense(*outputs)]
    return keras.Sequential([keras.Input(inputs), *layers])

shared = keras.optimizers.SGD(0.1)

def optimizer():
    return shared
"""
LAYER = """
import keras

class Scale(keras.layers.Layer):
    def call(self, values):
        from . import constants
        return values * constants.SCALE
"""
SESSION = """
import gc, json, logging, os, pathlib, random, signal, sys, warnings
import law, luigi, numpy as np, pandas as pd

def luigi_settings():
    config = luigi.configuration.get_config()
    return {name: dict(config[name]) for name in config.sections()}

untouched = luigi_settings()
import tfpipe
from tfpipe.tasks import EvaluateModel, TrainModel
assert luigi_settings() == untouched

def state():
    loggers = map(logging.getLogger, ("", "tfpipe", "tfpipe.multidataset", "luigi-interface"))
    return {
        "random": (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]),
        "modules": ([n for n in sys.modules if n.startswith(("mine", "nets"))], list(sys.path)),
        "warnings": (list(warnings.filters), warnings.showwarning),
        "logging": [(log.level, log.propagate, *log.handlers, *log.filters) for log in loggers],
        "signals": [signal.getsignal(n) for n in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)],
        "luigi": luigi_settings(),
        "process": (dict(os.environ), gc.get_freeze_count()),
    }

def as_a_guest(work):
    before = state()
    assert work()
    after = state()
    assert after == before, [name for name in before if before[name] != after[name]]

def write_code(shift, width, scale):
    pathlib.Path("mine.py").write_text(MODEL.format(shift=shift, width=width))
    pathlib.Path("nets/constants.py").write_text(f"SCALE = {scale}")

write_code(0, 4, 1)
as_a_guest(EvaluateModel(version="v1").law_run)
import keras, tensorflow as tf
assert "sklearn" in {base.__module__[:7] for base in keras.wrappers.SKLearnClassifier.__mro__}

def draws(between):
    keras.utils.set_random_seed(3)
    tf.random.uniform(()), keras.random.uniform(())
    between()
    return float(tf.random.uniform(())), float(keras.random.uniform(()))

write_code(2, 16, -3)
config = pathlib.Path("tfpipe.yaml")
config.write_text(config.read_text().replace("folds: 2", "folds: 3"))
def second():
    as_a_guest(lambda: luigi.build([EvaluateModel(version="v2")]))
assert draws(second) == draws(lambda: None)
assert keras.saving.get_registered_object("Custom>Shift") is None

assert not EvaluateModel(version="v1").law_run()
TrainModel(version="v1").output()["collection"].remove()
assert EvaluateModel(version="v1").law_run()
assert len(TrainModel(version="v1").output()["collection"]) == 3
write_code(1, 8, 0.5)
assert luigi.build([EvaluateModel(version="v3")])

write_code(9, 1, 9)
versions = {name: tfpipe.load(name) for name in ("v2", "v3")}
for name, width in (("v2", 16), ("v3", 8), ("v2", 16)):
    expected = pd.read_parquet(versions[name].folder / "EvaluateModel/scores.parquet")
    found = versions[name].predict("signal.h5")
    np.testing.assert_allclose(found.score_signal, expected.score_signal[:600], atol=1e-6)
    model = versions[name]._predictor._models.models[0]
    assert model.count_params() == 5 * width + 2 * width + 2
print("the session has ended")
"""


@pytest.mark.slow
def test_a_session_is_left_as_it_was_and_each_build_sees_its_edits(project):
    write_analysis(
        project, model="mine:build", training={"epochs": 1, "optimizer": "mine:optimizer"}
    )
    (project / "nets").mkdir()
    (project / "nets/scaling.py").write_text(LAYER)
    script = f"MODEL = {MODEL!r}\n" + SESSION
    session = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "the session has ended" in session.stdout, session.stdout + session.stderr


FROM_ELSEWHERE = """
import keras, pathlib, sys
sys.path.insert(0, str(pathlib.Path(__file__).parent / "lib"))
from scaling import Scale

def build(inputs, outputs):
    return keras.Sequential([keras.Input(inputs), Scale(), keras.layers.Dense(*outputs)])
"""


@pytest.mark.slow
def test_a_changed_module_from_elsewhere_is_refused(project):
    layer = LAYER.replace("from . import", "import")
    sources = {"mine.py": FROM_ELSEWHERE, "lib/scaling.py": layer, "far/constants.py": "SCALE = 1"}
    write_modules(project, sources)
    write_analysis(project, model="mine:build", training={"epochs": 1, "folds": 1})
    environment = {"PYTHONPATH": str(project / "far")}
    law("EvaluateModel", env=environment)
    (project / "far/constants.py").write_text("SCALE = -1")
    assert "constants.py has changed since" in law("Predict", env=environment, succeeds=False)


def write_modules(folder, sources):
    for path, source in sources.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(source)


def test_a_snapshot_holds_the_local_modules_that_are_imported_and_no_others(tmp_path):
    imported = {
        "mine.py": "import json, numpy, tfpipe, pack.one\ndef late():\n    import helper",
        "helper.py": "import importlib\nimportlib.import_module('by_name')",
        "by_name.py": "",
        "pack/__init__.py": "from .two import value",
        "pack/one.py": "from . import three",
        "pack/two.py": "value = 1",
        "pack/three.py": "",
    }
    write_modules(tmp_path, imported | {"unused.py": "", "pack/four.py": "", "numpy.py": ""})
    assert snapshot_of({"model": "mine:late"}, [tmp_path]).sources.keys() == imported.keys()


def test_snapshots_stay_apart_from_the_files_from_each_other_and_from_the_session(
    tmp_path, monkeypatch
):
    snapshots = []
    for value in (1, 2):
        write_modules(tmp_path, {"mine.py": "from helper import value", "helper.py": f"{value=}"})
        snapshots.append(snapshot_of({"model": "mine:value"}, [tmp_path]))
    (tmp_path / "helper.py").write_text("value = 3")
    monkeypatch.setitem(sys.modules, "helper", sessions := object())
    with snapshots[0].imported():
        assert load_object("model", "mine:value") == 1
        with snapshots[1].imported():
            assert load_object("model", "mine:value") == 2
        assert load_object("model", "helper:value") == 1
        assert load_object("model", "mine:__file__") == str(tmp_path / "mine.py")
    assert (sys.modules["helper"], "mine" in sys.modules) == (sessions, False)


def test_too_many_local_modules_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(code_search, "MAX_MODULES", 2)
    write_modules(tmp_path, {f"m{index}.py": f"import m{index + 1}" for index in range(3)})
    with pytest.raises(ConfigError, match="model: its code imports over 2 local modules"):
        snapshot_of({"model": "m0:build"}, [tmp_path])


def test_an_embedding_model_moves_only_used_rows_and_leaves_the_optimizer_an_adam():
    adam = keras.optimizers.Adam(0.1)
    model = SkipGram(np.r_[np.ones(10), np.zeros(6000)], size=2)
    model.compile(adam)
    after = []
    for token in (6000, 5):
        model.fit(
            SkipGramDataset([token] * 4, [1] * 4, 4), steps_per_epoch=2, shuffle=False, verbose=0
        )
        after.append(model.vectors[6000].copy())
    assert after[0].tolist() == after[1].tolist()  # which momentum would have moved on
    assert type(adam) is keras.optimizers.Adam
    assert "update_step" not in vars(adam)
