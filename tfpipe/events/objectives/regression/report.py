"""A regression's part of the report."""

import math
from functools import cached_property

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary, with_error
from tfpipe.events.objectives.regression import figures, plots
from tfpipe.events.objectives.regression.figures import Predicted
from tfpipe.events.objectives.regression.objective import COVERAGE, QUANTILES
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.report.sample import Sample
from tfpipe.events.report.subject import Sections
from tfpipe.events.report.trees import events_used, tree_inputs, tree_sample, tree_weights

# So many targets get a baseline and plots.
_MOST_SHOWN = 4
# A coverage gets a warning once it is off by this much, and by three standard errors.
_NOTABLE_MISCOVERAGE = 0.03
_LEAST_FOR_TREES = 10


class RegressionSections(Sections):
    """The sections on a regression's errors and intervals, beside those of boosted trees."""

    importance = "Relative growth of the error when shuffled"

    @cached_property
    def _results(self) -> Json:
        return figures.measure(self.subject.analysis, self.subject.events)

    @cached_property
    def _shown(self) -> dict[str, int]:
        """The place of each target that has figures, by its name."""
        targets = enumerate(self._results["targets"].items())
        judged = [(name, index) for index, (name, found) in targets if found["mae"] is not None]
        return dict(judged[:_MOST_SHOWN])

    @cached_property
    def _trees(self) -> tuple[Sample, dict[str, Predicted]]:
        """The sample of the boosted trees, and their predictions for its held-out events."""
        analysis = self.subject.analysis
        trees = len(QUANTILES) * max(1, len(self._shown)) * analysis.fold_rule.folds
        sample = tree_sample(analysis, self.subject.sample, trees)
        found = {name: _boosted_trees(analysis, sample, i) for name, i in self._shown.items()}
        return sample, {name: each for name, each in found.items() if each is not None}

    def _predicted(self, index: int) -> Predicted:
        """One target of all held-out events. Those that were not `trained` have a weight of 0."""
        events = self.subject.events
        return Predicted.of_target(index, events.truths, events.scores, events.mix)

    def add_performance(self) -> None:
        """Add the section with each target's figures, baseline and plots."""
        page = self.page
        results = self._results
        page.section(
            "Performance",
            "Every event is predicted by the model that never saw it. Weights are signed, and each "
            "process is scaled to its share of the training mix. The bias is the median of "
            "prediction minus truth, and the resolution half the width of its central 68%. The "
            "coverage is the share of truths within their interval. It should be 68% at every "
            "prediction, but not at every truth: the rarest truths are those that surprise.",
        )
        for name in self._shown:
            self._state(name, results["targets"][name])
        for table in figures.tables(results):
            page.table(table)
        if len(results["by_process"]) > 1:
            rows = [
                {"process": process, "target": name, **figures.table_row(found["targets"][name])}
                for process, found in results["by_process"].items()
                for name in results["targets"]
            ]
            page.table(Summary("Each process, in physics weights", rows), folded=len(rows) > 12)
        self._add_baseline()
        for name, index in self._shown.items():
            self._add_plots(name, self._predicted(index).where(self.subject.events.trained))

    def _state(self, name: str, found: Json) -> None:
        """State a target's error and coverage, and warn if the coverage is off."""
        self.page.finding(
            f"On {self._results['events']:,} held-out events, {name} has a mean absolute error of "
            f"{with_error(found['mae'], found['mae_error'])}, and its intervals hold "
            f"{found['coverage']:.1%} of the truths."
        )
        tolerance = max(_NOTABLE_MISCOVERAGE, 3 * found["coverage_error"])
        if abs(found["coverage"] - COVERAGE) > tolerance:
            self.page.warning(
                f"The intervals of {name} do not hold {COVERAGE:.0%}. Their width is set on the "
                "validation events, which may be too few, or many events have the very same truth."
            )

    def _add_baseline(self) -> None:
        """Compare the model's figures with those of boosted trees, on the same events."""
        sample, trees = self._trees
        if not trees:
            self.page.warning("There are too few events for a baseline of boosted trees.")
            return
        used = events_used(self.subject.analysis, sample)
        places = sample.place[sample.fold >= 0]
        rows = []
        for name, theirs in trees.items():
            ours = self._predicted(self._shown[name]).where(places)._replace(weights=theirs.weights)
            found = {"this model": figures.figures(ours), "boosted trees": figures.figures(theirs)}
            for model, of_model in found.items():
                rows.append({"target": name, "model": model, **figures.table_row(of_model)})
            if found["boosted trees"]["mae"]:
                ratio = found["this model"]["mae"] / found["boosted trees"]["mae"]
                say = self.page.finding if ratio <= 1.01 else self.page.warning
                say(f"The error of {name} is {ratio:.3f} times that of trees on {used} events.")
        title = (
            f"Against scikit-learn's boosted quantile trees, with the same folds of {used} events"
        )
        self.page.table(Summary(title, rows))

    def _add_plots(self, name: str, ours: Predicted) -> None:
        models = {"this model": ours}
        _, trees = self._trees
        if name in trees:
            models["boosted trees"] = trees[name]
        by_truth = {model: (each.truth, each) for model, each in models.items()}
        by_prediction = {model: (each.median, each) for model, each in models.items()}
        self.page.plots(
            [
                (f"prediction_{name}", plots.against_truth(name, ours)),
                (f"by_truth_{name}", plots.profiles(name, f"True {name}", by_truth)),
                (f"by_prediction_{name}", plots.profiles(name, f"Predicted {name}", by_prediction)),
            ]
        )

    def quality(self, sample: Sample, outputs: Array) -> float:
        """Minus the mean absolute error, in units of that of all held-out events."""
        errors = self.weights(sample) @ np.abs(outputs[:, :: len(QUANTILES)] - sample.truths)
        usual = [found["mae"] or math.inf for found in self._results["targets"].values()]
        return -float(np.mean(errors / usual))

    def add_dependences(self) -> None:
        """Show the bias, resolution and coverage of each target against each spectator."""
        trained = self.subject.events.trained
        spectators = self.subject.spectators()
        usable = {
            name: values
            for name, values in spectators.items()
            if np.isfinite(values[trained]).any()
        }
        if not usable:
            return
        self.page.section(
            "Spectators",
            "Bias, resolution and coverage against each spectator, in bins with equally many "
            "held-out events. A trend shows what the inputs do not tell the model.",
        )
        sample, trees = self._trees
        for name, index in self._shown.items():
            drawn = []
            for spectator, values in usable.items():
                rows = trained & np.isfinite(values)
                models = {"this model": (values[rows], self._predicted(index).where(rows))}
                sampled = values[sample.place[sample.fold >= 0]]
                known = np.isfinite(sampled)
                if name in trees and known.any():
                    models["boosted trees"] = sampled[known], trees[name].where(known)
                figure = plots.profiles(name, spectator, models)
                drawn.append((f"by_spectator_{name}_{spectator}", figure))
            self.page.plots(drawn)


def _boosted_trees(analysis: Analysis, sample: Sample, index: int) -> Predicted | None:
    """The held-out quantiles of scikit-learn's default trees, or `None` for too few events."""
    weights = tree_weights(analysis, sample)
    truth = sample.truths[:, index]
    quantiles = np.zeros((len(QUANTILES), len(truth)))
    for fold in np.unique(sample.fold[sample.fold >= 0]):
        rows = (sample.fold != fold) & (weights > 0)
        if rows.sum() < _LEAST_FOR_TREES:
            return None
        features = tree_inputs(analysis, sample, rows)
        # Weights make these trees several times slower.
        scaled = weights[rows] / weights[rows].mean() if np.ptp(weights[rows]) else None
        for place, level in enumerate(QUANTILES.values()):
            with threadpool_limits(1):  # its threads mostly wait on a sample this small
                trees = HistGradientBoostingRegressor("quantile", quantile=level, random_state=0)
                trees.fit(features[rows], truth[rows], scaled)
                quantiles[place, sample.fold == fold] = trees.predict(features[sample.fold == fold])
    is_scored = sample.fold >= 0
    median, low, high = quantiles[:, is_scored]
    return Predicted(truth[is_scored], median, low, high, sample.where(is_scored).mix(analysis))


SECTIONS = RegressionSections
