"""What columnflow asks of a model. It imports this in every sandbox, even one without NumPy."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import columnflow.ml
import law
import order
from columnflow.columnar_util import Route

from tfpipe.base.errors import ConfigError, suggest
from tfpipe.base.json_types import Json
from tfpipe.columnflow.description import FILES, PROCESS_ID, SEED, Description

if TYPE_CHECKING:
    import awkward

    from tfpipe.columnflow.scoring import TrainedFold


class MLModel(columnflow.ml.MLModel):
    """A model for `cf.MLTraining` and `cf.MLEvaluation`. Derive from it, and set its attributes.

    Each event is scored by the model of its own fold of columnflow, which has never seen it. The
    scores become the columns `<class name>.score_<class>`.

    Attributes:
        processes: names of the config's processes, each of which includes its subprocesses. As a
            dict, it gives each the settings of a process in tfpipe, such as `class` and `share`.
        inputs: columnflow's routes to one number for each event, such as `Jet.pt[:, 0]`.
        columns: further routes, for the expressions and `objects` in `settings`.
        weight: the column of the physics weight, or several to multiply.
        settings: the sections `data`, `model` and `training` of a config of tfpipe.
        folds: the number of columnflow's folds.
        sandbox_name: the sandbox that has tfpipe's dependencies, unless the present one does.

    Example:
        class dnn(MLModel):
            processes = ["hh", "tt", "dy"]
            inputs = ["MET.pt", "Jet.{pt,eta}[:, 0]", "n_jet"]
    """

    processes: ClassVar[Sequence[str] | Mapping[str, Json]] = ()
    inputs: ClassVar[Sequence[str]] = ()
    columns: ClassVar[Sequence[str]] = ()
    weight: ClassVar[str | Sequence[str]] = "normalization_weight"
    settings: ClassVar[Json] = {}
    folds = 5
    sandbox_name: ClassVar[str | None] = None

    def setup(self) -> None:
        """Refuse what is wrong in the attributes, before any event is prepared."""
        if self.parameters:
            raise ConfigError(
                "columnflow hands --ml-model-settings to the training but not to the evaluation. "
                f"Derive a model from {self.cls_name} with other `settings` instead."
            )
        for config in self.config_insts:
            self._process_ids(config)
        known = {each.name for config in self.config_insts for each, *_ in config.walk_processes()}
        for name in self._description().processes:
            if self.config_insts and name not in known:
                raise ConfigError(
                    f"{self.cls_name}.processes: there is no {name!r}. {suggest(name, known)}"
                )

    def _description(self) -> Description:
        names = _as_list(self.processes)
        given = self.processes if isinstance(self.processes, Mapping) else {}
        description = Description(
            processes={name: dict(given.get(name) or {}) for name in names},
            inputs=_expanded(self.inputs),
            columns=_expanded(self.columns),
            weights=_expanded(self.weight or ()),
            settings=self.settings,
            folds=self.folds,
        )
        description.check(self.cls_name)
        return description

    def _process_ids(self, config: order.Config) -> dict[str, set[int]]:
        """Map each of our processes that a config has to its id and those of all below it."""
        found: dict[str, set[int]] = {}
        for name in filter(config.has_process, _as_list(self.processes)):
            tree = config.get_process(name).walk_processes(include_self=True)
            ids = {process.id for process, *_ in tree}
            shared = [other for other in found if found[other] & ids]
            if shared:
                raise ConfigError(
                    f"{self.cls_name}.processes: {shared[0]!r} and {name!r} share a process, whose "
                    "events would be trained on twice."
                )
            found[name] = ids
        return found

    def sandbox(self, task: law.Task) -> str | None:
        return self.sandbox_name

    def datasets(self, config_inst: order.Config) -> set[order.Dataset]:
        """Return the datasets with one of the processes.

        The dataset of a process above it may hold its events too.
        """
        wanted = set[int]().union(*self._process_ids(config_inst).values())
        return {
            dataset
            for dataset in config_inst.datasets
            if any(process.id in wanted for process, *_ in dataset.walk_processes())
        }

    def uses(self, config_inst: order.Config) -> set[Route]:
        columns = set()
        for route in [*self._description().routes, PROCESS_ID, SEED]:
            without_indices = [field for field in Route(route).fields if isinstance(field, str)]
            columns.add(Route(without_indices))
        return columns

    def produces(self, config_inst: order.Config) -> set[Route]:
        return {Route(f"{self.cls_name}.*")}

    def output(self, task: law.Task) -> dict[str, law.FileSystemFileTarget]:
        """Return a target for each file, since a folder would count as finished once it exists."""
        return {name: task.target(f"fold_{task.branch}_of_{self.folds}.{name}") for name in FILES}

    def train(self, task: law.Task, input: Any, output: Mapping[str, Any]) -> None:
        from tfpipe.columnflow.training import FoldFile, train_fold

        others = [fold for fold in range(self.folds) if fold != task.branch]
        files = []
        for config in self.config_insts:
            for dataset, by_fold in sorted(input["events"][config.name].items()):
                name = f"{config.name}.{dataset}"
                for fold, targets in zip(others, by_fold, strict=True):
                    process_ids = self._process_ids(config)
                    files.append(FoldFile(name, fold, targets["mlevents"], process_ids))
        is_prepared_alike = self.preparation_producer_in_ml_evaluation
        train_fold(
            self._description(), task.branch, files, output, checks_seeds=not is_prepared_alike
        )

    def open_model(self, target: Mapping[str, Any]) -> "TrainedFold":
        from tfpipe.columnflow.scoring import TrainedFold

        return TrainedFold(self._description(), target)

    def evaluate(
        self,
        task: law.Task,
        events: "awkward.Array",
        models: Sequence["TrainedFold"],
        fold_indices: "awkward.Array",
        events_used_in_training: bool = False,
    ) -> "awkward.Array":
        """Add the scores to the events, each from the model of its fold.

        It always goes by the folds: the events of a shifted dataset may be those of the training.
        """
        from tfpipe.columnflow.scoring import with_scores

        return with_scores(self._description(), self.cls_name, events, models, fold_indices)


def _as_list(names: str | Sequence[str] | Mapping[str, Json]) -> list[str]:
    """Return names as a list.

    A set is sorted, since the order of the inputs and classes must be the same in every job.
    """
    if isinstance(names, str):
        return [names]
    return sorted(names) if isinstance(names, set | frozenset) else list(names)


def _expanded(routes: str | Sequence[str]) -> list[str]:
    return [route for text in _as_list(routes) for route in law.util.brace_expand(text)]
