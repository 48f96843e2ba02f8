"""The ensemble's training step against its bare matrix products, both on one thread."""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import tensorflow as tf

from tfpipe.recipes.parts import PreparedFiles
from tfpipe.training import components
from tfpipe.training.averaging import WeightAverage
from tfpipe.training.loop import Stepper
from tfpipe.workflow.config import load_recipe

INPUTS = 28
EVENTS = 10_000
STEPS = 100
ROUNDS = 9


def whole_step(folder: Path) -> tuple[Callable[[], object], list[tuple[int, int, int]]]:
    """As `TrainModel` runs it, with its loader; and the shapes of its layers' products."""
    for name in "ab":
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file["x"] = np.random.default_rng(ord(name)).normal(size=(EVENTS, INPUTS))
    processes = [{"name": name, "files": f"{name}.h5"} for name in "ab"]
    (folder / "config.yaml").write_text(f"data: {{features: [x], processes: {processes}}}")
    recipe = load_recipe(folder / "config.yaml")
    prepared = PreparedFiles((part, folder / f"{part.name}.h5") for part in recipe.parts())
    for part, path in prepared:
        recipe.preprocess(part, path)
    jobs = recipe.jobs(prepared)
    strategy = tf.distribute.MirroredStrategy(["CPU:0"])
    job = jobs.for_fold(0)
    with strategy.scope():
        model = job.build_training_model()
        model.compile(components.make_optimizer(jobs.training, STEPS * ROUNDS), job.loss())
        model.optimizer.build(model.trainable_variables)
    rows = jobs.training.batch_size * recipe.settings.model.members
    kernels = [
        w for w in model.weights if w.path.startswith(("hidden", "heads")) and w.name == "kernel"
    ]
    average = WeightAverage(model, jobs.training.average_weights)
    stepper = Stepper(strategy, job.training_data(0), model.train_step, average.update)
    return partial(stepper.run, STEPS), [(rows, *kernel.shape[-2:]) for kernel in kernels]


def bare_products(shapes: list[tuple[int, int, int]]) -> Callable[[], object]:
    """For each layer, the forward product and the two of its gradient."""
    layers = [
        [tf.Variable(tf.random.normal(shape)) for shape in ((n, a), (a, b), (n, b))]
        for n, a, b in shapes
    ]

    def body(step: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        for x, kernel, upstream in layers:
            total += tf.matmul(x, kernel)[0, 0] + tf.matmul(x, upstream, transpose_a=True)[0, 0]
            total += tf.matmul(upstream, kernel, transpose_b=True)[0, 0]
        return step + 1, total

    return tf.function(
        lambda: tf.while_loop(lambda step, _: step < STEPS, body, (0, 0.0), parallel_iterations=1),
        autograph=False,
    )


def main() -> None:
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        step, shapes = whole_step(Path(folder))
        contenders = (step, bare_products(shapes))
        times = []
        for _ in range(ROUNDS + 1):
            for run in contenders:
                started = time.perf_counter()
                run()
                times.append(1e3 * (time.perf_counter() - started) / STEPS)
    whole = statistics.median(times[2::2])
    bare = statistics.median(times[3::2])
    print(f"Step: {whole:.2f} ms; its matrix products: {bare:.2f} ms; ratio {bare / whole:.2f}")


if __name__ == "__main__":
    main()
