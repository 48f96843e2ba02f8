"""A classifier's part of the report."""

import numpy as np
from matplotlib.figure import Figure

from tfpipe.base.arrays import Array
from tfpipe.events.objectives.classification import performance, plots
from tfpipe.events.report.sample import Sample
from tfpipe.events.report.subject import Sections
from tfpipe.reporting import metrics


class ClassSections(Sections):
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
        aucs = metrics.class_aucs(sample.truth, outputs, self.weights(sample))
        return float(np.mean([auc for auc in aucs if auc is not None] or [0]))

    def add_dependences(self) -> None:
        events = self.subject.events
        classes = [each.name for each in self.subject.analysis.classes]
        signals = [each.class_name for each in self.subject.plan.hypotheses]
        signal = next((classes.index(name) for name in signals if name in classes), 0)
        figures: list[tuple[str, Figure]] = []
        for name, values in self.subject.spectators().items():
            rows = events.trained & (events.truth != signal) & np.isfinite(values)
            if rows.any():
                cut = values[rows], events.scores[rows, signal], events.physics[rows]
                figures.append((f"sculpting_{name}", plots.sculpting(name, *cut)))
        if figures:
            self.page.section(
                "Sculpting",
                f"The shape of each spectator outside the class {classes[signal]}, in physics "
                "weights, under cuts on that class's score. A shape that moves is correlated "
                "with the score, and a peak that appears could pass for a signal.",
            )
            self.page.plots(figures)


SECTIONS = ClassSections
