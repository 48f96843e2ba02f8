"""The part of training that goes into checkpoints, for the demo's small and fast model.

A difference between two runs would drown in their noise, so the saving itself is timed.
"""

import os
import tempfile
import time
from typing import Any

import tensorflow as tf

from tfpipe.training.checkpointer import Checkpointer
from tfpipe.workflow.branches import train_folds
from tfpipe.workflow.config import store_path
from tfpipe.workflow.opening import open_configured

STEPS = 3000


def main() -> None:
    spent: list[tuple[float, float]] = []
    after_steps = Checkpointer.advance

    def timed(*arguments: Any, **options: Any) -> None:
        started = time.perf_counter()
        after_steps(*arguments, **options)
        spent.append((started, time.perf_counter()))

    Checkpointer.advance = timed
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TFPIPE_STORE"] = folder
        config = store_path() / "tfpipe.yaml"
        config.write_text(f"training: {{epochs: 1, steps_per_epoch: {STEPS}}}")
        version = open_configured("v1", config)
        for part in version.parts:
            version.shared.make(part)
        tf.constant(0)  # once TensorFlow has started, the fold trains in this process
        train_folds(version, [0], replicas=1, workers=None, asked_gpus=0)
    inside = sum(end - start for start, end in spent)
    total = spent[-1][1] - spent[0][0]
    print(f"Checkpoints: {inside:.3f} s of {total:.1f} s ({inside / total:.2%}) in {STEPS} steps")


if __name__ == "__main__":
    main()
