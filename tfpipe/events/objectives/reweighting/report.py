"""A reweighting's part of the report."""

from collections.abc import Mapping

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary, with_error
from tfpipe.events.objectives.reweighting import figures, plots
from tfpipe.events.objectives.reweighting.closure import Compared, fresh_auc
from tfpipe.events.report.sample import Sample
from tfpipe.events.report.subject import Sections
from tfpipe.events.report.trees import events_used, tree_sample
from tfpipe.reporting import metrics

_MOST_COMPARED = 1000
_MOST_PLOTTED = 30
# Two halves, before and after.
_FRESH_CLASSIFIERS = 4
# What is left gets a warning once it is this far above an AUC of 0.5, and three standard errors.
_NOTABLE_AUC = 0.01
_NOTABLE_BOUNDED_SHARE = 0.01


class ReweightingSections(Sections):
    """The sections on how well the learnt weight turns one side into the other."""

    importance = "Loss of the weight's AUC between the sides when shuffled"

    def weights(self, sample: Sample) -> Array:
        analysis = self.subject.analysis
        objective = figures.objective_of(analysis)
        signs = np.array([objective.sign_of(process.settings) for process in analysis.trained])
        return signs[sample.process] * sample.physics

    def _compared(self, sample: Sample, values: Array) -> Compared:
        is_to = sample.truth == 1
        before = self.weights(sample)
        learnt = self.subject.events.scores[sample.place, 0]
        return Compared(values, is_to, before, np.where(is_to, before, before * learnt))

    @property
    def _held_out(self) -> Sample:
        return self.subject.sample.where(self.subject.sample.fold >= 0)

    def add_performance(self) -> None:
        """Add the sections on the yields, on a fresh classifier, and on the inputs."""
        analysis = self.subject.analysis
        events = self.subject.events
        source, goal = (side.label for side in analysis.classes)
        self.page.section(
            "Reweighting",
            f"From {source} to {goal}. Every event has its weight from the model that never saw "
            "it. The effective number of events is that of an unweighted sample which is as "
            "precise. An AUC of 0.5 means that two samples cannot be told apart.",
        )
        results = figures.measure(analysis, events)
        self._state(results)
        for table in figures.tables(results):
            self.page.table(table)
        self._add_fresh_classifier()
        rows = events.trained & (events.truth == 0)
        if rows.any():
            drawn = plots.learnt_weights(events.scores[rows, 0], np.abs(events.physics[rows]))
            self.page.plots([("learnt_weights", drawn)])
        self._add_input_shapes()

    def _add_input_shapes(self) -> None:
        layout = self.subject.analysis.layout
        sample = self._held_out
        present = layout.present(sample.features)
        inputs = {
            each.name: np.where(present[:, column], sample.features[:, column], np.nan)
            for column, each in enumerate(layout.inputs[:_MOST_COMPARED])
        }
        self._add_shapes("Inputs before and after", "input", inputs)

    def _state(self, results: Json) -> None:
        """State what the weights do to the yield, and warn if many are near their bound."""
        before = results["from"]
        after = results["reweighted"]
        self.page.finding(
            f"The yield goes from {before['yield']:,.6g} to {after['yield']:,.6g}, and the "
            f"effective number of events from {before['effective_events']:,.0f} to "
            f"{after['effective_events']:,.0f}. The weights lie between "
            f"{results['lowest_weight']:.3g} and {results['highest_weight']:.3g}."
        )
        if results["bounded_share_of_to"] > _NOTABLE_BOUNDED_SHARE:
            self.page.warning(
                f"{results['bounded_share_of_to']:.1%} of `to` lies where the weight is near its "
                "bound, since `from` has few events there. Raise data.reweight.max_weight, or "
                "select only where both sides have events."
            )

    def _add_fresh_classifier(self) -> None:
        """Say how well boosted trees tell the sides apart, before and after reweighting."""
        analysis = self.subject.analysis
        sample = tree_sample(analysis, self._held_out, _FRESH_CLASSIFIERS)
        compared = self._compared(sample, sample.chance)
        before = fresh_auc(analysis, sample, compared.before)
        after = fresh_auc(analysis, sample, compared.after)
        if before[0] is None or after[0] is None:
            self.page.warning("There are too few events for a fresh classifier.")
            return
        used = events_used(analysis, sample)
        title = f"Fresh boosted trees that tell the sides apart, on {used} events"
        row = {"AUC before": with_error(*before), "AUC after": with_error(*after)}
        self.page.table(Summary(title, [row]))
        aucs = f"its AUC goes from {row['AUC before']} to {row['AUC after']}."
        auc, error = after
        if auc - 0.5 > max(_NOTABLE_AUC, 3 * error):
            self.page.warning(f"A fresh classifier can still tell the two apart: {aucs}")
        else:
            self.page.finding(
                f"A fresh classifier can hardly tell the two apart, if at all: {aucs}"
            )

    def _add_shapes(self, heading: str, noun: str, variables: Mapping[str, Array]) -> None:
        """Add a section that compares the sides in each variable, before and after reweighting.

        `variables` have a value or NaN for each held-out event of the sample.
        """
        sample = self._held_out
        everything = self._compared(sample, sample.chance)
        compared = {
            name: everything._replace(values=values.astype(np.float64)).where(np.isfinite(values))
            for name, values in variables.items()
        }
        rows: list[Json] = [
            {
                noun: name,
                "before": each.distance(each.before),
                "after": each.distance(each.after),
                "by chance": each.distance_by_chance(),
            }
            for name, each in compared.items()
            if each.has_both_sides
        ]
        if not rows:
            return
        rows.sort(key=lambda row: -max(row["before"], row["after"]))
        plotted = [row[noun] for row in rows[:_MOST_PLOTTED]]
        self.page.section(
            heading,
            f"On {len(sample.fold):,} held-out events, without missing values. The distance is the "
            "largest difference between the cumulated shapes of the two sides. The plots show the "
            f"{len(plotted)} with the largest, and their outer bins include the overflow.",
        )
        self.page.table(Summary(f"The distance in each {noun}", rows), folded=len(rows) > 12)
        self.page.plots(
            (f"reweighted_{noun}_{name}", plots.before_and_after(name, compared[name]))
            for name in plotted
        )

    def quality(self, sample: Sample, outputs: Array) -> float:
        return metrics.auc(sample.truth == 1, outputs[:, 0], self.weights(sample)) or 0.0

    def add_dependences(self) -> None:
        places = self._held_out.place
        spectators = {name: values[places] for name, values in self.subject.spectators().items()}
        self._add_shapes("Spectators before and after", "spectator", spectators)


SECTIONS = ReweightingSections
