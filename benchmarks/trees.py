"""Boosted trees with their defaults, as a whole command: each fold is scored by the others.

Usage: python trees.py catboost|lightgbm EVENTS.npz SCORES.npy
"""

import sys

import numpy as np


def main(library: str, events_path: str, scores_path: str) -> None:
    if library == "catboost":
        from catboost import CatBoostClassifier

        model = CatBoostClassifier(verbose=False, allow_writing_files=False)
    else:
        from lightgbm import LGBMClassifier

        model = LGBMClassifier(verbose=-1)
    events = np.load(events_path)
    features, truth, weights, folds = (events[k] for k in ("features", "truth", "weights", "folds"))
    scores = np.zeros((len(truth), truth.max() + 1))
    for fold in range(folds.max() + 1):
        rows = folds != fold
        model.fit(features[rows], truth[rows], sample_weight=weights[rows] / weights[rows].mean())
        scores[~rows] = model.predict_proba(features[~rows])
    np.save(scores_path, scores)


if __name__ == "__main__":
    main(*sys.argv[1:])
