"""The ONNX files of every model: here, in the runtime of CMSSW 12_4, and by SOFIE's list."""

import os
import subprocess

import keras
import numpy as np
import pytest
from test_models import job_with_everything, perturbed

from tfpipe.events.reading.folds import FoldRule
from tfpipe.recipes.settings import Activation

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore")

# Of the operators that the README of ROOT's tmva/sofie lists, those that we might need.
IN_SOFIE = """
    Abs Add BatchNormalization Cast Concat Constant ConstantOfShape Cos Div Elu Equal Erf Exp Expand
    Gather Gemm Greater Identity LeakyRelu Less Log MatMul Max Min Mul Neg Pow Reciprocal ReduceMean
    ReduceProd ReduceSum Relu Reshape Selu Shape Sigmoid Slice Softmax Sqrt Squeeze Sub Tanh
    Transpose Unsqueeze Where
"""

IN_THE_OLD_RUNTIME = """
import numpy, onnxruntime
assert onnxruntime.__version__.startswith("1.10.")
rows = numpy.load("rows.npy")
inputs = {"features": rows, "event_id": numpy.arange(len(rows))}
whole = onnxruntime.InferenceSession("model.onnx").run(None, inputs)
fold = onnxruntime.InferenceSession("fold_0.onnx").run(None, {"features": rows})
numpy.save("scores.npy", whole + fold)
"""

TWO = [{"name": name, "files": "x.parquet"} for name in "ab"]
OBJECTIVES = {
    "classifier": {},
    "regression": {"target": "x", "features": [], "missing": {}},
    "reweighting": {"reweight": {"from": "a", "to": "b"}, "processes": TWO},
}
CASES = [
    *(({"layers": [4], "activation": name}, "classifier") for name in Activation.__args__),
    ({"layers": [4], "batch_norm": True}, "regression"),
    ({"type": "attention"}, "classifier"),
    *(({"type": "ensemble", "activation": "gelu"}, objective) for objective in OBJECTIVES),
]


@pytest.mark.parametrize(("model", "objective"), CASES, ids=str)
def test_every_model_exports(project, model, objective):
    from tfpipe.events.results.onnx_files import as_onnx, write_and_load
    from tfpipe.events.results.onnx_routing import routed

    job, rows, _ = job_with_everything(project, model, **OBJECTIVES[objective])
    final = job.final_model(perturbed(job.build_model()))
    rows[:2, 0 if objective != "regression" else 1] = np.nan, np.inf  # which count as missing
    expected = final(rows).numpy()
    assert np.isfinite(expected).all()
    graph = as_onnx(final)
    assert {node.op_type for node in graph.graph.node} <= set(IN_SOFIE.split())
    scores = [write_and_load(graph, project / "fold_0.onnx")(rows)]
    if old_python := os.environ.get("TFPIPE_OLD_ONNX_PYTHON"):
        onnx.save(routed([graph, graph], FoldRule(2, 0.1, 0.2, False)), "model.onnx")
        np.save("rows.npy", rows)
        subprocess.run([old_python, "-c", IN_THE_OLD_RUNTIME], check=True)
        scores += list(np.load("scores.npy"))
    for found in scores:
        np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("name", "formula"),
    [("sinh", np.sinh), ("arcsinh", np.arcsinh), ("softplus", lambda x: np.logaddexp(0, x))],
)
def test_what_is_spelt_out_keeps_its_values(tmp_path, name, formula):
    from tfpipe.events.results.onnx_files import as_onnx, write_and_load

    values = keras.Input((1,))
    graph = as_onnx(keras.Model(values, getattr(keras.ops, name)(values)))
    assert {node.op_type for node in graph.graph.node} <= set(IN_SOFIE.split())
    x = np.geomspace(1e-6, 80, 200) * [[-1], [1]]
    x = np.append(x, 0).astype(np.float32)[:, None]
    found = write_and_load(graph, tmp_path / "f.onnx")(x)
    np.testing.assert_allclose(found, formula(x.astype(float)), rtol=3e-6)
