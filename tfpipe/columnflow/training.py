"""Training one of columnflow's folds, as a temporary version of tfpipe with a single model."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import awkward as ak
import law
import numpy as np
import pyarrow.parquet as pq
import yaml

from tfpipe.base.atomic import write_json
from tfpipe.base.errors import ConfigError, DataError, blaming
from tfpipe.base.session import as_guest, printing_log
from tfpipe.columnflow.description import FILES, FORMAT_VERSION, NOTE, PROCESS_ID, SEED, Description
from tfpipe.columnflow.tables import as_table, column
from tfpipe.workflow.branches import preprocess_parts, train_folds
from tfpipe.workflow.config import Config
from tfpipe.workflow.opening import open_configured

_ROWS_AT_ONCE = 500_000


class FoldFile(NamedTuple):
    """The events of one dataset in one fold. `process_ids` are those of each process."""

    dataset: str
    fold: int
    target: law.FileSystemFileTarget
    process_ids: Mapping[str, set[int]]


def train_fold(
    description: Description,
    fold: int,
    files: Sequence[FoldFile],
    outputs: Mapping[str, law.FileSystemFileTarget],
    checks_seeds: bool,
) -> None:
    """Train on the `files` of the other folds. With `checks_seeds`, those must follow the seeds."""
    with tempfile.TemporaryDirectory(prefix="tfpipe") as name, as_guest(), printing_log() as log:
        folder = Path(name)
        os.environ["TFPIPE_STORE"] = str(folder / "store")
        config = folder / "settings.yaml"
        patterns = {name: [f"{index}/*"] for index, name in enumerate(description.processes)}
        config.write_text(yaml.safe_dump(description.config(patterns), sort_keys=False))
        Config(config)  # which finds a wrong setting before the long work
        for file in files:
            with blaming(f"Dataset {file.dataset}"):
                _split_by_process(description, file, folder, checks_seeds)
        for index, process in enumerate(description.processes):
            if not (folder / str(index)).exists():
                raise DataError(f"No event outside fold {fold} has a {PROCESS_ID} of {process!r}.")

        log.info("Training columnflow's fold %d, which is called fold 0 below", fold)
        version = open_configured("columnflow", config)
        preprocess_parts(version, version.parts, None, training_follows=True)
        train_folds(version, [0], replicas=0, workers=None, asked_gpus=0)

        _hand_over(description, fold, version.folder.fold(0), outputs)


def _hand_over(
    description: Description,
    fold: int,
    trained: Path,
    outputs: Mapping[str, law.FileSystemFileTarget],
) -> None:
    """Copy the files of a `trained` folder to columnflow's targets, with a note of the model."""
    note = {"format_version": FORMAT_VERSION, "fold": fold, "model": description.as_json()}
    write_json(trained / NOTE, note)
    outputs[NOTE].remove()  # without which a fold that is half replaced counts as missing
    for name in FILES:
        outputs[name].copy_from_local(str(trained / name))


def _split_by_process(
    description: Description, file: FoldFile, folder: Path, checks_seeds: bool
) -> None:
    """Write the events of each process into the folder that has its place among them as a name."""
    for piece, events in enumerate(_pieces(file.target)):
        if checks_seeds:
            _require_folds_of_seeds(events, file.fold, description.folds)
        table = as_table(events, description.routes)
        ids = ak.to_numpy(column(events, PROCESS_ID))
        for index, process in enumerate(description.processes):
            is_own = np.isin(ids, list(file.process_ids.get(process, ())))
            if is_own.any():
                path = folder / str(index) / f"{file.dataset}.fold{file.fold}.{piece}.parquet"
                path.parent.mkdir(exist_ok=True)
                pq.write_table(table.filter(is_own), path)


def _pieces(target: law.FileSystemFileTarget) -> Iterator[ak.Array]:
    with target.localize("r") as local, pq.ParquetFile(local.abspath) as file:
        yield from map(ak.from_arrow, file.iter_batches(_ROWS_AT_ONCE))


def _require_folds_of_seeds(events: ak.Array, fold: int, count: int) -> None:
    if (ak.to_numpy(column(events, SEED)) % count != fold).any():
        raise ConfigError(
            "The preparation producer has moved events to other folds, but does not run in the "
            "evaluation, where a model would then score events that it was trained on. Set "
            "preparation_producer_in_ml_evaluation to True."
        )
