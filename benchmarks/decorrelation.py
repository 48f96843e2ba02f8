"""AUC against flatness on held-out events, beside hep_ml's uniform boosting on the same fold."""

import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from hep_ml import gradientboosting, losses, metrics, uboost
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier

from benchmarks.models import example
from benchmarks.versions import Evaluated, chosen_cases, evaluated, write_columns

STRENGTHS = (0.01, 0.15, 0.4, 1)
FLATNESS_COEFFICIENTS = (0, 1, 3, 10)
ONE_FOLD = {"folds": 1, "test_fraction": 0.5}


def jets(count: int, width: float, folder: Path) -> dict[str, Any]:
    """Synthetic: a narrow peak on a falling mass, which is an input and shapes the others."""
    random = np.random.default_rng(0)
    processes = []
    for name, shift in (("signal", 1), ("background", 0)):
        mass = random.normal(80, width, count) if shift else 40 + random.exponential(50, count)
        x = random.normal(size=(count, 4)) + shift * np.array([1, 0.6, 0, 0.4])
        x += np.log(mass / 80)[:, None] * np.array([1, -0.5, 1, 0])
        files = write_columns(folder / f"{name}.h5", {"mass": mass, "x": x})
        processes.append({"name": name, "files": files})
    training = ONE_FOLD | {"decorrelate": {"variables": "mass", "class": "background"}}
    return {"data": {"processes": processes, "features": ["x", "mass"]}, "training": training}


CASES = {
    "dalitz": partial(example, "dalitz", "dalitz", training=ONE_FOLD),
    "jets": partial(jets, 50_000, 6),
    "narrow": partial(jets, 50_000, 1),
    "few": partial(jets, 5000, 6),
}


def variables_of(events: pd.DataFrame) -> list[str]:
    return [name for name in events if name.startswith("decorrelate_")]


def judged(events: pd.DataFrame, scores: Any, flat_label: int) -> str:
    """By hep_ml's own measures of flatness, over the nearest neighbours and over bins."""
    labels = (events.process == "signal").to_numpy(int)
    both = np.column_stack([1 - scores, scores])
    variables = variables_of(events)
    by_neighbours = metrics.KnnBasedCvM(variables, flat_label, n_neighbours=200).fit(events, labels)
    by_bins = metrics.BinBasedSDE(variables, flat_label, n_bins=8).fit(events, labels)
    cvm, sde = (measure(labels, both, None) for measure in (by_neighbours, by_bins))
    line = f"AUC {roc_auc_score(labels, scores):.4f}, CvM {cvm:.5f}, SDE {sde:.4f}"
    if flat_label == 0:
        mass = events[variables[0]]
        background = scores[labels == 0]
        in_peak = mass.between(*mass[labels == 1].quantile([0.16, 0.84]))[labels == 0]
        passed = background > np.quantile(background, 0.9)
        line += f", a cut that keeps 10% keeps {passed[in_peak].mean():.1%} under the peak"
    return line


def rivals(found: Evaluated, flat_label: int) -> dict[str, Any]:
    """With the settings of hep_ml's tutorial on these data, but for the coefficient."""
    flat = {"uniform_features": variables_of(found.events), "uniform_label": flat_label}
    common = {"n_estimators": 150, "train_features": found.inputs, "random_state": 0}
    models = {
        f"uGB+FL, coefficient {coefficient}": gradientboosting.UGradientBoostingClassifier(
            losses.KnnFlatnessLossFunction(**flat, fl_coefficient=coefficient, power=1.3),
            max_depth=4,
            learning_rate=0.1,
            **common,
        )
        for coefficient in FLATNESS_COEFFICIENTS
    }
    tree = DecisionTreeClassifier(max_depth=4)
    models["uBoost"] = uboost.uBoostClassifier(
        **flat, base_estimator=tree, efficiency_steps=12, **common
    )
    return models


def main() -> None:
    warnings.filterwarnings("ignore", "X has feature names")  # from within hep_ml
    for name, folder, overrides in chosen_cases("benchmarks.decorrelation", __doc__, CASES):
        print(name)
        flat_label = int(name == "dalitz")
        settings = [f"training.decorrelate.strength={strength}" for strength in STRENGTHS]
        for setting in [overrides] if overrides else settings:
            found = evaluated(folder, setting)
            held_out = found.events.query("fold == 0").reset_index(drop=True)
            judge = partial(judged, held_out, flat_label=flat_label)
            line = judge(held_out.score_signal.to_numpy())
            print(f"  {setting}: {line}, in {found.seconds:.0f} s", flush=True)
        print(f"  random scores: {judge(np.random.default_rng(0).random(len(held_out)))}")
        training = found.events.query("fold < 0").reset_index(drop=True)
        for label, rival in (
            {} if overrides or name != "dalitz" else rivals(found, flat_label)
        ).items():
            started = time.perf_counter()
            rival.fit(training, (training.process == "signal").to_numpy(int))
            seconds = time.perf_counter() - started
            line = judge(rival.predict_proba(held_out)[:, 1])
            print(f"  {label}: {line}, in {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
