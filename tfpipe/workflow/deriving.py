"""Making a result from the trained folds of a run."""

from tfpipe.base.atomic import publishing, sole_writer
from tfpipe.base.runtime import full_precision, start_tensorflow
from tfpipe.workflow.branches import preprocess_parts
from tfpipe.workflow.integrity import note_sizes
from tfpipe.workflow.run import STAMP, Run


def derive(run: Run, task: str, name: str, workers: int | None) -> None:
    """Make the folder `name` with a task's result, replacing an outdated one."""
    run.remember()
    result, folder = run.result(task), run.folder.path / name
    further, stamp = result.further_parts(), run.stamp(task)
    preprocess_parts(run, further, workers, training_follows=False)
    start_tensorflow()
    with sole_writer(folder), publishing(folder) as draft, full_precision():
        draft.mkdir()
        result.write(run.trained_version(further), draft)
        (draft / STAMP).write_text(stamp)
        note_sizes(draft)
