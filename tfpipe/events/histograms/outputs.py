"""The names by which an expression reads the model: its outputs, and for classes `node`."""

import ast
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError, suggest
from tfpipe.events.expressions.parsing import parse, used_definitions
from tfpipe.events.reading.parameters import Point, at_point, scored_points
from tfpipe.events.settings.whole import EventSettings

NODE = "node"


def output_column(name: str) -> str:
    """Where an output lies among the columns of a file, none of which it may hide."""
    return f"output {name}"


class Outputs:
    """The outputs of the model, if there is one.

    Under a parametrised network, a bare name stands for the output at the point of the signal that
    is tested, and `score_CLASS__POINT` for that at one point.

    Attributes:
        of_model: in the order in which the model gives them.
        scores: those that are the probability of a class, by that class.
    """

    def __init__(self, settings: EventSettings) -> None:
        data = settings.data
        self._data = data
        objective = settings.objective()
        self.of_model = [] if objective.lack() else objective.outputs
        self.scores = {each.class_name: each for each in self.of_model if each.class_name}
        self.bare = self._names_at(None)
        self._points = {
            name: point for point in scored_points(data) for name in self._names_at(point)
        }

    def _names_at(self, point: Point | None) -> list[str]:
        names = [output.name for output in self.of_model]
        if self.scores:
            names.append(NODE)
        return [at_point(name, point) for name in names]

    @property
    def weight_columns(self) -> dict[str, str]:
        """The column of each output that a weight may read."""
        return {each.name: output_column(each.name) for each in self.of_model if each.is_weight}

    def is_score(self, name: str) -> bool:
        """Whether a name is that of a class's probability, as it is or at a point."""
        point = self._points.get(name)
        return any(name == at_point(score.name, point) for score in self.scores.values())

    def columns(self, point: Point | None) -> dict[str, str]:
        """The column of each output, where the bare names stand for those at a point."""
        named = dict(zip(self.bare, self._names_at(point), strict=True))
        named |= {name: name for name in self._points}
        return {name: output_column(column) for name, column in named.items()}

    def values(self, scores: Array, point: Point | None) -> dict[str, Array]:
        """The outputs at a point, by their columns, given those of the model."""
        values = list(scores.T)
        if self.scores:
            class_names = np.array(list(self.scores), object)
            values.append(class_names[scores.argmax(axis=1)])
        return dict(zip(map(output_column, self._names_at(point)), values, strict=True))

    def read_by(self, texts: Sequence[str]) -> set[str]:
        """The outputs that these expressions read for any process, also through definitions."""
        found: set[str] = set()
        for define in self._definitions():
            reached = [*texts, *used_definitions(texts, define).values()]
            found |= {name for text in reached for name in parse(text).names} - define.keys()
        return found & {*self.bare, *self._points}

    def points_read_by(self, texts: Sequence[str]) -> set[Point]:
        return {self._points[name] for name in self.read_by(texts) if name in self._points}

    def check_nodes(self, texts: Sequence[str]) -> None:
        """Raise if `node` is compared with a name that no class has.

        A misspelt class would only leave a region empty, or too full.
        """
        if NODE not in self.read_by(texts):
            return
        for define in self._definitions():
            for text in (*texts, *used_definitions(texts, define).values()):
                for name in _compared_with_node(parse(text).tree):
                    if name not in self.scores:
                        raise ConfigError(
                            f"{text!r}: node is the class with the highest score, and is never "
                            f"{name!r}. {suggest(name, self.scores)}"
                        )

    def _definitions(self) -> list[Mapping[str, str]]:
        """Each distinct set of definitions that some process has."""
        own = {tuple(process.define.items()) for process in self._data.every_process()}
        return [self._data.define | dict(items) for items in own]


def _compared_with_node(tree: ast.expr) -> Iterable[object]:
    """The constants that an expression compares `node` with, also those in a list."""
    for comparison in ast.walk(tree):
        if not isinstance(comparison, ast.Compare):
            continue
        operands = [comparison.left, *comparison.comparators]
        if any(isinstance(each, ast.Name) and each.id == NODE for each in operands):
            items = (item for each in operands for item in getattr(each, "elts", [each]))
            yield from (item.value for item in items if isinstance(item, ast.Constant))
