"""The functions that one reading calls, from their settings to their files to the loaded ones."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from tfpipe.base.errors import ConfigError
from tfpipe.events.expressions.parsing import parse_if_possible, used_definitions
from tfpipe.events.expressions.values import Function
from tfpipe.events.settings.corrections import LUMI_MASK, CorrectionSettings
from tfpipe.sources.locations import FileState, Location, file_state
from tfpipe.sources.paths import DataFile, Finder


def called_corrections(
    texts: Iterable[str], define: Mapping[str, str], known: Mapping[str, CorrectionSettings]
) -> dict[str, CorrectionSettings]:
    """Those of the `known` ones that these expressions may call, also through definitions."""
    if not known:
        return {}
    texts = list(texts)
    reached = [*texts, *used_definitions(texts, define).values()]
    expressions = filter(None, (parse_if_possible(text) for text in reached if "(" in text))
    called = {name for expression in expressions for name in expression.calls}
    return {name: known[name] for name in sorted(called & known.keys())}


class Lookups:
    """The files of some corrections and of a lumi mask.

    Args:
        corrections: by their names in expressions.
        lumi_mask: the patterns of its files, if there is one.
        find: expands a `files` setting.
    """

    def __init__(
        self, corrections: Mapping[str, CorrectionSettings], lumi_mask: Sequence[str], find: Finder
    ) -> None:
        self._corrections = corrections
        self._of_corrections = {
            alias: _only_file(alias, settings, find) for alias, settings in corrections.items()
        }
        self._of_mask = find(lumi_mask, LUMI_MASK) if lumi_mask else []

    @property
    def files(self) -> list[DataFile]:
        found = [*self._of_corrections.values(), *self._of_mask]
        return list({file.path: file for file in found}.values())

    def functions(self) -> dict[str, Function]:
        found = {
            alias: _correction(alias, self._corrections[alias].name, *_with_state(file))
            for alias, file in self._of_corrections.items()
        }
        if self._of_mask:
            found[LUMI_MASK] = _lumi_mask(tuple(map(_with_state, self._of_mask)))
        return found


def _only_file(alias: str, settings: CorrectionSettings, find: Finder) -> DataFile:
    files = find([settings.file], f"corrections.{alias}")
    if len(files) > 1:
        raise ConfigError(f"corrections.{alias}: {settings.file} is {len(files)} files. Name one.")
    return files[0]


def _with_state(file: DataFile) -> tuple[Location, FileState]:
    """A file's key in the caches: it is loaded once per process, and again if it is rewritten."""
    return file.path, file_state(file.path)


@lru_cache(maxsize=512)
def _correction(alias: str, name: str | None, path: Location, _state: FileState) -> Function:
    from tfpipe.events.corrections.correction import Correction
    from tfpipe.events.corrections.correction_file import describe_correction

    return Correction(alias, describe_correction(path, name))


@lru_cache(maxsize=16)
def _lumi_mask(files: tuple[tuple[Location, FileState], ...]) -> Function:
    from tfpipe.events.corrections.lumi_mask import LumiMask

    return LumiMask(path for path, _ in files)
