"""Letting `law run` find a task that is newer than the `law.index` of a folder.

law gives up on a name that its index lacks before it imports any of our code. So `tfpipe.pth` calls
this when Python starts, for a command whose first argument is `run` in a folder with an index.
"""

import sys
from pathlib import Path

_SHIPPED = Path(__file__).with_name("templates") / "law.index"


def name_task_in_full() -> None:
    """Turn `law run Plot` into `law run tfpipe.tasks.Plot`, if only today's index has that task."""
    is_law = Path(sys.argv[0]).name == "law" or "law" in sys.orig_argv[1:3]
    if not is_law or len(sys.argv) < 3:
        return
    task = sys.argv[2]
    known = _modules_by_task(Path("law.index"))
    is_ours = any(module.startswith("tfpipe.tasks") for module in known.values())
    if is_ours and task not in known and task in _modules_by_task(_SHIPPED):
        sys.argv[2] = f"tfpipe.tasks.{task}"


def _modules_by_task(index: Path) -> dict[str, str]:
    modules = {}
    for line in index.read_text("utf-8", "replace").splitlines():
        fields = line.split(":", 2)
        if len(fields) == 3:
            module, task, _ = fields
            modules[task] = module
    return modules
