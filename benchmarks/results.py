"""The commands that follow a training on a million events, against an earlier release."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.command import Command, law, unpacked_release, write_job

RELEASE = "624a475"


def results(folder: Path, scale: int) -> Iterator[tuple[str, list[Command]]]:
    """Each side starts from its own default model, briefly trained and then evaluated."""
    release = unpacked_release(RELEASE, folder)
    if release is None:
        print(f"Skipped: it needs {RELEASE}", file=sys.stderr)
        return
    write_job(folder, scale)
    data = json.loads((folder / "tfpipe.yaml").read_text())["data"]
    training = {"epochs": 1, "steps_per_epoch": 100}
    (folder / "tfpipe.yaml").write_text(json.dumps({"data": data, "training": training}))
    environments = {"ours": {}, "released": {"PYTHONPATH": str(release)}}
    for side, environment in environments.items():
        line = [sys.executable, *law("EvaluateModel")]
        variables = os.environ | environment | {"TFPIPE_STORE": "store"}
        subprocess.run(line, cwd=folder, env=variables, check=True, capture_output=True)
        (folder / "store").rename(folder / side)
    for task, output in (("ExportModel", "model.onnx"), ("Report", "report.html")):

        def check(store: Path, path: str = f"v1/{task}/{output}") -> None:
            assert (store / path).stat().st_size

        ours = Command(f"law run {task}", law(task), check, starts_from="ours")
        released = ours._replace(
            name=f"the same at {RELEASE}",
            environment=tuple(environments["released"].items()),
            starts_from="released",
        )
        yield f"{scale}M events, {task}", [ours, released]
