"""The outputs of `Predict`: their names, whether they are up to date, and writing them."""

import glob
import json
import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path

from tfpipe.base import runtime
from tfpipe.base.atomic import publishing, sole_writer, write_json
from tfpipe.base.errors import USER_ERRORS, ConfigError, DataError, import_extra, listing
from tfpipe.base.json_types import Json
from tfpipe.recipes.prediction import Choices, PredictionInput, Predictor
from tfpipe.sources.paths import find_files
from tfpipe.sources.text import COMPRESSIONS
from tfpipe.workflow.branches import for_each_file
from tfpipe.workflow.config import store_path
from tfpipe.workflow.integrity import opens
from tfpipe.workflow.provenance import FileState, file_state, fingerprint
from tfpipe.workflow.recorded import read_version
from tfpipe.workflow.run import RecordedRun, Run
from tfpipe.workflow.shared_files import write_synthetic
from tfpipe.workflow.version_folder import check_name

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


def run_for_new_files(config: Path, data_dir: Path | None, version: str) -> Run:
    """New files need only the version's folder, even if its config or inputs have moved on."""
    try:
        run = Run(config, data_dir, version)
        run.refuse_changes()
        return run
    except USER_ERRORS as error:
        try:
            recorded = RecordedRun(store_path() / check_name(version), data_dir)
        except USER_ERRORS:
            raise error from None
        cause = str(error).splitlines()[0].rstrip(":")
        logger.info("Using the settings that %s recorded. (%s)", version, cause)
        return recorded


def split_patterns(text: str) -> list[str]:
    if text and os.path.exists(text):
        return [text]
    return [pattern.strip() for pattern in text.split(",") if pattern.strip()]


@lru_cache(maxsize=8)
def predictions_of(run: Run, files: str, format_: str, choices: Choices) -> "Predictions":
    """`files` are relative to the current folder, or else to that of the config's files."""
    write_synthetic(run.recipe)
    if not isinstance(run, RecordedRun):
        run.refuse_changes()
    run.recipe.check_choices(choices)
    formats = run.recipe.prediction_formats
    if format_ and format_ not in formats:
        raise ConfigError(f"--format: kind: {run.recipe.settings.kind} writes {listing(formats)}.")
    if format_ == "root":
        import_extra("uproot", "root", "--format root")
    found = None
    if patterns := split_patterns(files):
        is_here = any(
            glob.glob(os.path.expanduser(p), recursive=True) or Path(p).exists() for p in patterns
        )
        found = find_files(patterns, Path.cwd() if is_here else run.recipe.data_dir)
    return Predictions(run, run.recipe.prediction_inputs(found, choices), format_ or formats[0])


class Predictions:
    """An output is named after its input, with a hash added where that name is another's."""

    def __init__(self, run: Run, inputs: Sequence[PredictionInput], format_: str) -> None:
        self._run, self._inputs, self._format = run, inputs, format_
        self.folder = run.folder.path / "Predict"
        tables = Counter(source.files[0].path for source in inputs)
        stems = [_stem(source, tables[source.files[0].path] > 1) for source in inputs]
        counts = Counter(stems)
        self.outputs = [
            self._output(*pair, counts[pair[1]] == 1) for pair in zip(inputs, stems, strict=True)
        ]

    def _output(self, source: PredictionInput, stem: str, is_unique: bool) -> Path:
        plain = self.folder / f"{stem}.{self._format}"
        hashed = plain.with_stem(f"{stem}-{fingerprint(_origin(source))[:8]}")
        is_free = not plain.exists() or _read_note(plain).get("input") in (None, _origin(source))
        return plain if is_unique and is_free and not hashed.exists() else hashed

    @cached_property
    def _settings(self) -> str:
        return fingerprint(
            {k: v for k, v in self._run.recipe.settings.brief().items() if k != "analysis"}
        )

    def _states(self, index: int) -> list[tuple[str, FileState]]:
        return [(str(file.path), file_state(file.path)) for file in self._inputs[index].files]

    def _note(self, index: int, size: int) -> Json:
        source, models = self._inputs[index], self._run.model_states()
        made_from = fingerprint([self._settings, models, self._states(index), source.settings])
        return {
            "format_version": FORMAT_VERSION,
            "input": _origin(source),
            "made_from": made_from,
            "size": size,
        }

    def is_done(self, index: int) -> bool:
        output = self.outputs[index]
        return output.is_file() and _read_note(output) == self._note(index, output.stat().st_size)

    def write(self, branches: Sequence[int], workers: int | None) -> None:
        pending = [index for index in branches if not self.is_done(index)]
        if pending:
            runtime.import_tensorflow()  # once for all forks
        for_each_file(lambda place: self._write(pending[place]), len(pending), workers, tuple)

    @cached_property
    def _predictor(self) -> Predictor:
        runtime.start_tensorflow()
        return self._run.recipe.predictor(read_version(self._run.folder.path))

    def _write(self, index: int) -> None:
        source, output = self._inputs[index], self.outputs[index]
        with sole_writer(output):
            _note_path(output).unlink(missing_ok=True)
            states = self._states(index)
            with publishing(output) as draft, runtime.full_precision():
                line = self._predictor.write(source, draft, self._format)
                if self._states(index) != states:
                    raise DataError(
                        f"{source.files[0].path} has changed while it was being scored."
                    )
            with publishing(_note_path(output)) as draft:
                write_json(draft, self._note(index, output.stat().st_size))
        logger.info("%s: %s, in %s", source.files[0].path.name, line, output.name)


def _stem(source: PredictionInput, with_group: bool) -> str:
    path = source.files[0].path
    stem = Path(path.stem if path.suffix in COMPRESSIONS else path.name).stem[:150]
    return stem + "-" + re.sub(r"\W", "_", source.group or "") if with_group else stem


def _origin(source: PredictionInput) -> list[str | None]:
    return [str(source.files[0].path.resolve()), source.group]


def _note_path(output: Path) -> Path:
    return output.with_name(f".{output.name}.json")


def _read_note(output: Path) -> Json:
    return json.loads(_note_path(output).read_text()) if opens(_note_path(output)) else {}
