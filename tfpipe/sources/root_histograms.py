"""One bin of a histogram in a ROOT file."""

from fnmatch import fnmatchcase
from typing import Any

from tfpipe.base.errors import DataError, import_extra, listing, suggest
from tfpipe.sources.handles import reading
from tfpipe.sources.locations import Location


def read_bin(path: Location, histogram: str, bin_: int | str) -> float:
    """The content of a bin of a TH1, by its label or by ROOT's number: the first is 1.

    `histogram` may be a pattern that only one name of the file matches.
    """
    uproot = import_extra("uproot", "root", f"Reading a histogram of {path}")
    with reading(path), path.open("rb") as content:
        if content.read(4) != b"root":
            raise DataError(f"{path} is no ROOT file, and so has no histogram {histogram!r}.")
        directory = uproot.open(content, use_threads=False)
        name = _matching_name(path, histogram, directory.classnames(cycle=False))
        found = directory[name]
        contents = found.values(flow=True)
        labels = _labels(found)
    if isinstance(bin_, str):
        numbers = [number for number, label in labels if label == bin_]
        if len(numbers) != 1:
            raise DataError(
                f"{name} in {path} has {len(numbers) or 'no'} bins with the label {bin_!r}. "
                f"{suggest(bin_, [label for _, label in labels])}"
            )
        (bin_,) = numbers
    if not 0 <= bin_ < len(contents):
        raise DataError(f"{name} in {path} has the bins 1 to {len(contents) - 2}, and no {bin_}.")
    return float(contents[bin_])


def _matching_name(path: Location, pattern: str, classes: dict[str, str]) -> str:
    histograms = [name for name, class_name in classes.items() if class_name.startswith("TH1")]
    matches = [pattern]
    if pattern not in classes:
        matches = [name for name in histograms if fnmatchcase(name, pattern)]
    if not matches:
        raise DataError(f"{path} has no histogram {pattern!r}. {suggest(pattern, histograms)}")
    if len(matches) > 1:
        raise DataError(f"In {path}, {pattern!r} matches {listing(matches)}. It must match one.")
    if matches[0] not in histograms:
        raise DataError(f"{pattern} in {path} is a {classes[pattern]}, and no TH1.")
    return matches[0]


def _labels(histogram: Any) -> list[tuple[int, str]]:
    """The number and label of each labelled bin. uproot's own list needs a label on every bin."""
    labels = histogram.axis().member("fLabels") or ()
    return [(label.member("@fUniqueID"), str(label)) for label in labels]
