"""The outputs of `Predict`: their names, whether they are up to date, and writing them."""

import glob
import json
import logging
import os
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from tfpipe.base import runtime
from tfpipe.base.atomic import publishing, remove, sole_writer, write_json
from tfpipe.base.errors import USER_ERRORS, ConfigError, DataError, import_extra, listing
from tfpipe.base.json_types import Json
from tfpipe.base.names import plain_names
from tfpipe.base.session import as_guest
from tfpipe.recipes.prediction import Choices, PredictionInput, Predictor
from tfpipe.recipes.recipe import AnyRecipe
from tfpipe.sources.paths import find_files, name_within
from tfpipe.sources.text import COMPRESSIONS
from tfpipe.workflow.branches import for_each_file
from tfpipe.workflow.config import checked_options, store_path
from tfpipe.workflow.inputs import fingerprint, plain_state
from tfpipe.workflow.integrity import opens
from tfpipe.workflow.open_version import OpenVersion
from tfpipe.workflow.opening import open_configured, open_finished
from tfpipe.workflow.shared_files import write_synthetic
from tfpipe.workflow.version_folder import check_name

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


def open_for_new_files(name: str, config: Path, data_dir: Path | None) -> OpenVersion:
    """Open a version by its config, or else by its record alone.

    New files need only the version's folder, even if its config or inputs have moved on.
    """
    try:
        version = open_configured(name, config, data_dir)
        version.refuse_changes()
        return version
    except USER_ERRORS as error:
        try:
            finished = open_finished(store_path() / check_name(name), data_dir)
        except USER_ERRORS:
            raise error from None
        cause = str(error).splitlines()[0].rstrip(":")
        logger.info("Using the settings that %s recorded. (%s)", name, cause)
        return finished


def split_patterns(text: str) -> list[str]:
    if text and os.path.exists(text):
        return [text]
    return [pattern.strip() for pattern in text.split(",") if pattern.strip()]


def checked_choices(recipe: AnyRecipe, choices: Choices) -> Choices:
    """Refuse what the kind has no use for, and fill in the defaults of its own options."""
    options = recipe.prediction_options
    known = [*recipe.prediction_choices, "options"] if options else recipe.prediction_choices
    if unused := [name for name in choices.given() if name not in known]:
        raise ConfigError(f"{unused[0]} has no meaning for kind: {recipe.settings.kind}.")
    if options is None:
        return choices
    return choices._replace(options=checked_options(options, choices.options or {}).as_record())


def plan_predictions(
    version: OpenVersion, files: str, format_: str, choices: Choices
) -> "Predictions":
    """Find the inputs of a `Predict` command, and name their outputs.

    `files` are relative to the current folder, or else to that of the config's files.
    """
    recipe = version.recipe
    write_synthetic(recipe)
    if version.is_from_config:
        version.refuse_changes()
    choices = checked_choices(recipe, choices)
    formats = recipe.prediction_formats
    if format_ and format_ not in formats:
        raise ConfigError(f"--format: kind: {recipe.settings.kind} writes {listing(formats)}.")
    if format_ == "root":
        import_extra("uproot", "root", "--format root")
    if patterns := split_patterns(files):
        is_here = any(map(_matches_here, patterns))
        found = find_files(patterns, Path.cwd() if is_here else recipe.data_dir)
        inputs = recipe.prediction_inputs(version.with_training(), found, choices)
    else:
        inputs = recipe.prediction_inputs(version.record, None, choices)
    is_whole_config = not patterns and not choices.process and not choices.task
    return Predictions(version, inputs, format_ or formats[0], not patterns, is_whole_config)


def _matches_here(pattern: str) -> bool:
    matches = glob.glob(os.path.expanduser(pattern), recursive=True)
    return bool(matches) or Path(pattern).exists()


class Predictions:
    """The outputs of one command, each with a note of what it was made from.

    An output is named after its input, with a hash added where that name is another's.

    Args:
        version: what scores them.
        inputs: one for each output.
        format_: their suffix.
        are_configured: whether the inputs come from the config, and not from `--files`.
        is_whole_config: whether they are all of its files. Any other that was once configured has
            then been removed, and so is its output.
    """

    def __init__(
        self,
        version: OpenVersion,
        inputs: Sequence[PredictionInput],
        format_: str,
        are_configured: bool,
        is_whole_config: bool,
    ) -> None:
        self._version = version
        self._inputs = inputs
        self._format = format_
        self._are_configured = are_configured
        self._is_whole_config = is_whole_config
        self.folder = version.folder.path / "Predict"
        self._places = {tuple(self._place(source)) for source in inputs}
        inputs_per_file = Counter(source.files[0].path for source in inputs)
        stems = [
            _stem(source, with_group=inputs_per_file[source.files[0].path] > 1) for source in inputs
        ]
        inputs_per_stem = Counter(stems)
        self.outputs = [
            self._output(source, stem, is_unique=inputs_per_stem[stem] == 1)
            for source, stem in zip(inputs, stems, strict=True)
        ]

    def _output(self, source: PredictionInput, stem: str, is_unique: bool) -> Path:
        """The path of an input's output: its plain name if that is free, else one with a hash."""
        plain = self.folder / f"{stem}.{self._format}"
        hashed = plain.with_stem(f"{stem}-{fingerprint(_origin(source))[:8]}")
        note = _read_note(plain) if plain.exists() else {}
        is_own = note.get("input") in (None, _origin(source), self._place(source))
        is_free = is_own or self._has_left_the_config(note)
        return plain if is_unique and is_free and not hashed.exists() else hashed

    def _place(self, source: PredictionInput) -> list[str | None]:
        """Like `_origin`, but from the data folder, so that it stays when the project moves."""
        data_dir = self._version.record.data_dir.resolve()
        return [name_within(source.files[0].path.resolve(), data_dir), source.group]

    def _has_left_the_config(self, note: Json) -> bool:
        was_configured = self._is_whole_config and note.get("is_configured", False)
        return was_configured and tuple(note["input"]) not in self._places

    def _states(self, index: int) -> list[tuple[str, Json]]:
        paths = [file.path for file in self._inputs[index].files]
        return [(str(path.resolve()), plain_state(path)) for path in paths]

    def _note(self, index: int, size: int) -> Json:
        """What is stored beside an output of this `size`, to tell whether it is up to date."""
        source = self._inputs[index]
        models = self._version.record.model_states()
        return {
            "format_version": FORMAT_VERSION,
            "input": self._place(source),
            "made_from": fingerprint([models, self._states(index), source.settings]),
            "size": size,
        }

    def is_done(self, index: int) -> bool:
        output = self.outputs[index]
        if not output.is_file():
            return False
        expected = self._note(index, output.stat().st_size)
        return expected.items() <= _read_note(output).items()

    def left_over(self) -> list[Path]:
        """The outputs of files that the config no longer names, or that have another name now."""
        if not self._is_whole_config:
            return []
        found = []
        for output in sorted(set(self.folder.glob("[!.]*")) - set(self.outputs)):
            note = _read_note(output)
            is_renamed = note.get("is_configured") and output.suffix == f".{self._format}"
            if is_renamed or self._has_left_the_config(note):
                found.append(output)
        return found

    @as_guest()
    def write(self, branches: Sequence[int], workers: int | None) -> None:
        if self._version.is_from_config:
            self._version.refuse_changes()  # which also takes over a training that has just ended
        for output in self.left_over():
            remove(output)
            _note_path(output).unlink(missing_ok=True)
            logger.info("Removed %s, which belongs to no file of the config.", output.name)
        pending = [index for index in branches if not self.is_done(index)]
        if pending:
            runtime.import_tensorflow()  # once for all forks
        with self._version.record.training.code.imported():
            for_each_file(lambda place: self._write(pending[place]), len(pending), workers)

    @cached_property
    def _predictor(self) -> Predictor:
        runtime.start_tensorflow()
        return self._version.recipe.predictor(self._version.record)

    def _write(self, index: int) -> None:
        """Score one input, and write its output and then its note."""
        source = self._inputs[index]
        output = self.outputs[index]
        with sole_writer(output):
            _note_path(output).unlink(missing_ok=True)
            states = self._states(index)
            with publishing(output) as draft, runtime.full_precision():
                line = self._predictor.write(source, draft, self._format)
                if self._states(index) != states:
                    raise DataError(
                        f"{source.files[0].path} has changed while it was being scored."
                    )
            note = self._note(index, output.stat().st_size)
            with publishing(_note_path(output)) as draft:
                write_json(draft, note | {"is_configured": self._are_configured})
        logger.info("%s: %s, in %s", source.files[0].path.name, line, output.name)


def _stem(source: PredictionInput, with_group: bool) -> str:
    path = source.files[0].path
    stem = Path(path.stem if path.suffix in COMPRESSIONS else path.name).stem[:150]
    if not with_group:
        return stem
    # Behind an underscore, even a group that is empty or starts with a digit is a name.
    name = f"_{source.group or ''}"
    group = plain_names([name])[name][1:]
    return f"{stem}-{group}"


def _origin(source: PredictionInput) -> list[str | None]:
    """The real path of an input's file, and its group."""
    return [str(source.files[0].path.resolve()), source.group]


def _note_path(output: Path) -> Path:
    return output.with_name(f".{output.name}.json")


def _read_note(output: Path) -> Json:
    return json.loads(_note_path(output).read_text()) if opens(_note_path(output)) else {}
