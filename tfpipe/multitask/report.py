"""The report on a mixture: each task beside its baselines."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary
from tfpipe.reporting.page import Page
from tfpipe.reporting.plots import PALETTE, literal

_MOST_PLOTTED = 30
_LABELS = {
    "model": "model",
    "tfidf_words": "TF-IDF of words",
    "tfidf_characters": "TF-IDF of characters",
    "majority": "majority",
}


def describe(page: Page, metrics: Json, folder: Path) -> None:
    """Add each task's accuracy beside that of its baselines, as a plot and as a table."""
    page.section(
        "Scores",
        "Each held-out item is scored among its choices. TF-IDF goes with logistic regression. The "
        "errors are binomial.",
    )
    tasks = {name: task["among_choices"] for name, task in metrics["tasks"].items()}
    for name, methods in tasks.items():
        others = {
            _LABELS[method]: figures["accuracy"]
            for method, figures in methods.items()
            if method != "model"
        }
        model = methods["model"]
        page.compare(f"Accuracy on {model['rows']:,} items of {name}", model["accuracy"], others)
    plotted = dict(list(tasks.items())[:_MOST_PLOTTED])
    page.plots([("accuracy", _accuracies(plotted))], large=True)
    rows = [
        {"task": name, "method": _LABELS[method], **figures}
        for name, methods in tasks.items()
        for method, figures in methods.items()
    ]
    page.table(Summary("By task", rows), folded=len(rows) > 24)


def _accuracies(tasks: Json) -> Figure:
    """Plot a row for each task, with a dot and an error bar for each method."""
    figure = Figure(figsize=(8, 1.8 + 0.7 * len(tasks)))
    axes = figure.subplots()
    for index, (method, label) in enumerate(_LABELS.items()):
        offset = 0.17 * (index - 1.5)  # within the task's row
        found = [
            (place + offset, task[method]["accuracy"], task[method]["accuracy_error"])
            for place, task in enumerate(tasks.values())
            if method in task
        ]
        if found:
            places, values, errors = np.transpose(found)
            axes.errorbar(values, places, xerr=errors, fmt="o", color=PALETTE[index], label=label)
    axes.set_yticks(range(len(tasks)), map(literal, tasks))
    axes.set_yticks([], minor=True)
    axes.set(xlabel="Accuracy", xlim=(0, 1.02), ylim=(len(tasks) - 0.5, -0.5))
    figure.legend(loc="outside lower center", ncols=2)
    return figure
