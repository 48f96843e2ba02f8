"""A classifier's part of the report."""

import numpy as np
from matplotlib.figure import Figure

from tfpipe.base.arrays import Array
from tfpipe.events.objectives.classification import performance, plots
from tfpipe.events.report.sample import Sample
from tfpipe.events.report.subject import Sections
from tfpipe.reporting import metrics


class ClassSections(Sections):
    """The sections on a classifier's performance, overtraining and sculpting."""

    importance = "Loss of mean AUC when shuffled"

    def add_performance(self) -> None:
        analysis, _, models, events, sample = self.subject
        performance.add_performance(self.page, analysis, events, sample, models)
        if analysis.settings.training.decorrelate:
            from tfpipe.events.objectives.classification.flat_report import add_decorrelation

            add_decorrelation(self.page, self.subject)

    def add_overtraining(self) -> None:
        analysis, _, models, events, sample = self.subject
        performance.add_overtraining(self.page, analysis, events, sample, models)

    def quality(self, sample: Sample, outputs: Array) -> float:
        """The mean AUC over the classes that have one."""
        aucs = metrics.class_aucs(sample.truth, outputs, self.weights(sample))
        defined = [auc for auc in aucs if auc is not None]
        return float(np.mean(defined)) if defined else 0.0

    def add_dependences(self) -> None:
        """Show how cuts on the signal's score change the shape of each spectator."""
        events = self.subject.events
        classes = [each.name for each in self.subject.analysis.classes]
        signals = [each.class_name for each in self.subject.plan.hypotheses]
        signal = next((classes.index(name) for name in signals if name in classes), 0)
        figures: list[tuple[str, Figure]] = []
        for name, values in self.subject.spectators().items():
            rows = events.trained & (events.truth != signal) & np.isfinite(values)
            if rows.any():
                scores = events.scores[rows, signal]
                figure = plots.sculpting(name, values[rows], scores, events.physics[rows])
                figures.append((f"sculpting_{name}", figure))
        if figures:
            self.page.section(
                "Sculpting",
                f"The shape of each spectator outside the class {classes[signal]}, in physics "
                "weights, under cuts on that class's score. A shape that moves is correlated "
                "with the score, and a peak that appears could pass for a signal.",
            )
            self.page.plots(figures)


SECTIONS = ClassSections
