"""Making a result in branches, and gathering their pieces."""

from collections.abc import Sequence

from tfpipe.base import runtime
from tfpipe.base.atomic import publishing, remove, sole_writer
from tfpipe.base.session import as_guest
from tfpipe.recipes.pieces import Pieces
from tfpipe.workflow.branches import for_each_file
from tfpipe.workflow.deriving import derive, is_derived, result_of
from tfpipe.workflow.open_version import OpenVersion
from tfpipe.workflow.shared_files import write_synthetic


def pieces_of(version: OpenVersion, task: str) -> Pieces:
    result = result_of(version, task)
    assert result.pieces is not None
    return result.pieces(version.record, version.prepared)


def rehearse(version: OpenVersion, task: str) -> None:
    """Raise for a wrong name now, and not after the work that the task waits for."""
    result = result_of(version, task)
    if result.rehearse:
        write_synthetic(version.recipe)
        result.rehearse()


@as_guest()
def make_pieces(
    version: OpenVersion, task: str, branches: Sequence[int], workers: int | None
) -> None:
    """Write the pieces that are missing or outdated, on `workers` processes or as many as fit."""
    version.refuse_changes()
    write_synthetic(version.recipe)
    pieces = pieces_of(version, task)
    pending = [index for index in branches if not pieces.is_done(index)]
    if any(map(pieces.runs_models, pending)):
        runtime.import_tensorflow()  # once for all forks

    def write(place: int) -> None:
        index = pending[place]
        with sole_writer(pieces.path(index)), publishing(pieces.path(index)) as draft:
            pieces.write(index, draft)
            version.shared.refuse_changed_inputs(pieces.inputs(index))

    with version.record.training.code.imported():
        for_each_file(write, len(pending), workers)


def gather(version: OpenVersion, task: str, name: str) -> bool:
    """Make the folder `name` if all pieces are there, and return whether it is up to date."""
    if is_derived(version, task, name):
        return True
    pieces = pieces_of(version, task)
    indices = range(len(pieces.names))
    if not all(map(pieces.is_done, indices)):
        return False
    derive(version, task, name, workers=None)
    present = set(pieces.folder.glob("[!.]*.h5"))
    wanted = set(map(pieces.path, indices))
    for left_over in present - wanted:
        remove(left_over)
    return True
