"""An export's `model.onnx`, which routes events to their folds, against the file of one fold."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.command import law
from benchmarks.models import synthetic

EVENTS = 20_480
ROUNDS = 5


def exported(folder: Path) -> Path:
    """The default model, in five folds."""
    (folder / "tfpipe.yaml").write_text(json.dumps(synthetic(2000, folder)))
    environment = os.environ | {"TFPIPE_STORE": "store"}
    line = [sys.executable, *law("ExportModel")]
    subprocess.run(line, cwd=folder, env=environment, check=True, capture_output=True)
    return folder / "store/v1/ExportModel"


def on_one_thread(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def seconds_of(session: onnxruntime.InferenceSession, batch_size: int) -> float:
    features, *_ = inputs = session.get_inputs()
    columns = {
        "features": np.random.default_rng(0).normal(size=(EVENTS, features.shape[1])).astype("f4"),
        "event_id": np.arange(EVENTS),
    }
    feeds = [
        {each.name: columns[each.name][first : first + batch_size] for each in inputs}
        for first in range(0, EVENTS, batch_size)
    ]
    started = time.perf_counter()
    for feed in feeds:
        session.run(["scores"], feed)
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as place:
        folder = exported(Path(place))
        routed, single = (on_one_thread(folder / name) for name in ("model.onnx", "fold_0.onnx"))
    for size in (1, 2048):
        ratios = [seconds_of(single, size) / seconds_of(routed, size) for _ in range(ROUNDS)]
        print(f"In batches of {size}, routed runs at {statistics.median(ratios):.2f} of one fold")


if __name__ == "__main__":
    main()
