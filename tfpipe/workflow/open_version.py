"""A version while a command works on it: its record, and the files that follow from that."""

import logging
import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

from tfpipe import __version__
from tfpipe.base.atomic import locked
from tfpipe.base.errors import USER_ERRORS, ConfigError
from tfpipe.recipes.code_snapshot import CodeSnapshot
from tfpipe.recipes.parts import Part, PreparedFiles
from tfpipe.recipes.record import Record, Training
from tfpipe.workflow import changes, record_files
from tfpipe.workflow.inputs import describe_inputs, fingerprint
from tfpipe.workflow.kinds import recipe_of
from tfpipe.workflow.shared_files import SharedFiles
from tfpipe.workflow.version_folder import VersionFolder

logger = logging.getLogger(__name__)

_MOST_LINES = 20


class OpenVersion:
    """The recipe, parts and preprocessed files of a record, each found once.

    Args:
        record: what every step goes by.
        present_code: the user's modules as they are now, if the record comes from a config.
        given: the overrides that this very command has brought.
    """

    def __init__(
        self, record: Record, present_code: CodeSnapshot | None = None, given: Collection[str] = ()
    ) -> None:
        self.record = record
        self.given = given
        self.folder = VersionFolder(record.folder)
        self.store = record.folder.parent
        self.recipe = recipe_of(record)
        self.shared = SharedFiles(self.recipe, self.store, record.training.begun_by)
        self._present_code = present_code
        self._checked_folds: set[int] = set()

    @property
    def is_from_config(self) -> bool:
        return self._present_code is not None

    @cached_property
    def parts(self) -> Sequence[Part]:
        return self.recipe.parts()

    def prepared(self, further: Sequence[Part] = ()) -> PreparedFiles:
        """Where the preprocessed files lie, or will."""
        return PreparedFiles(
            ((part, self.shared.path(part)) for part in self.parts),
            ((part, self.shared.path(part)) for part in further),
        )

    def changes_since(self, trained: Record) -> list[str]:
        code = self._present_code or self.record.training.code
        return changes.training_changes(trained, self.recipe, code)

    def refuse_changes(self) -> None:
        """Raise if a finished fold was made from other settings, code or files."""
        unchecked = set(self.folder.trained_folds()) - self._checked_folds
        if not unchecked:
            return
        stored = record_files.read_record(self.folder)
        assert stored is not None
        for record in self._records_to_check(stored, sorted(unchecked)):
            if lines := self.changes_since(record):
                shown = "".join(f"\n  {line}" for line in lines[:_MOST_LINES])
                name = self.record.name
                raise ConfigError(
                    f"Version {name!r} was trained with other settings or files:{shown}\n"
                    "Choose a new --version, or remove this one first: law run TrainModel "
                    f"--version {shlex.quote(name)} --remove-output 0,a (with the same --config)."
                )
        # Another process may have trained it since this one has read the record.
        self.record = replace(self.record, training=self._training_of(stored))
        self._checked_folds |= unchecked

    def _records_to_check(self, stored: Record, folds: Sequence[int]) -> list[Record]:
        """The stored record, and that of each fold that is not known to have the same training."""
        records = [stored]
        for fold in folds:
            key = record_files.fold_key(self.folder, fold)
            if key and key == stored.training.key:
                continue
            of_fold = record_files.read_fold_record(self.folder, fold)
            if not key:  # an older fold, which has not kept all its code
                training = replace(of_fold.training, code=stored.training.code)
                of_fold = replace(of_fold, training=training)
            records.append(of_fold)
        return records

    def _training_of(self, stored: Record) -> Training:
        """The stored training with the present code, which is the same but knows where it lies."""
        return replace(stored.training, code=self._present_code or stored.training.code)

    def with_training(self) -> Record:
        """Return the record, and until its training has begun, with the present inputs and code."""
        if self.record.has_begun:
            return self.record
        inputs = describe_inputs(self.recipe)
        code = self._present_code or CodeSnapshot()
        contents = {name: state.content for name, state in inputs.items()}
        key = fingerprint([self.record.settings.significant(), contents, code.digests()])
        training = Training(inputs, code, self.recipe.rules_to_record(), {}, key, __version__)
        return replace(self.record, training=training)

    def keep(self) -> None:
        """Replace the stored record by this one, once a command has succeeded with it.

        The command may have had nothing to do, so new settings are first put to the test.
        """
        if not self.is_from_config or not (self.folder.has_begun() or self._is_worth_keeping()):
            return
        try:
            with locked(self.folder.path / ".version.lock"):
                self._keep()
        except USER_ERRORS as error:
            if self.given:
                raise
            if not isinstance(error, OSError):  # a store that cannot be written is no fault
                logger.warning("warning: %s keeps its settings. %s", self.record.name, error)

    def _is_worth_keeping(self) -> bool:
        """Whether an untrained version has overrides, or figures that `compare` shows."""
        compared = (task for task, result in self.recipe.results().items() if result.figures)
        return bool(self.given) or any((self.folder.path / task).is_dir() for task in compared)

    def _keep(self) -> None:
        """Store the record with the training that is on disk, unless the two disagree."""
        stored = record_files.read_record(self.folder)
        training = Training()
        if stored and stored.has_begun:
            is_known = self.record.has_begun and self._checked_folds
            if is_known or not self.changes_since(stored):
                training = self._training_of(stored)
            elif not self.given:
                return
            else:
                self.refuse_changes()
        elif not self._is_worth_keeping():
            return
        record = replace(self.record, training=training)
        if not record_files.is_stored(record):
            self._validate_and_store(record, stored)

    def _validate_and_store(self, record: Record, stored: Record | None) -> None:
        """Have the recipe check the settings that have changed, then store and log them."""
        before = changes.every_setting(stored.settings.as_dict()) if stored else {}
        now = changes.every_setting(record.settings.as_dict())
        places = changes.changed_places(before, now) if stored else list(self.given)
        if places:
            self.recipe.validate(places, self.prepared())
        record_files.store_record(record)
        if record.has_begun:
            for place in places[:_MOST_LINES]:
                logger.info("Recorded %s", changes.describe_change(place, before, now))
