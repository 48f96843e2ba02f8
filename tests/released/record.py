"""Record what the importable tfpipe produces: PYTHONPATH=tests python -m released.record"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from analyses import finish, outputs, start_law, wait_for

from released import RECORDS, versions
from tfpipe.events.folds import FoldRule, first_id

IDS = [*range(60), -1, -(2**63), 2**63 - 1, 2**31 - 1, 2**31, 10**15 + 37]


def splits():
    """For each rule and fold, the split of each known id: 0 is train, 1 valid and 2 test."""
    found = {}
    for folds in (1, 2, 5):
        rule = FoldRule(folds, 0.25, 0.3)
        for fold in range(folds):
            members = [rule.members(np.array(IDS), fold, n) for n in ("train", "valid", "test")]
            found[f"fold {fold} of {folds}"] = "".join(map(str, np.argmax(members, axis=0)))
    return found | {"first id of tt.h5": first_id("tt.h5")}


def streams_on_one_device(folder):
    environment = os.environ | {"PYTHONPATH": str(RECORDS.parent.parent)}
    command = [sys.executable, "-m", "released.streams", folder]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def record_versions(kind, folder):
    versions.write_project(kind, folder)
    versions.run("ExportModel" if kind == "events" else "TrainModel", "finished")
    arguments = (*versions.CONFIG, "--version", "begun", "--branch", 0)
    process = start_law("TrainModel", *arguments, start_new_session=True)
    try:
        wait_for(lambda: list(outputs(version="begun").glob("*.checkpoints/[!.]*.npz")), process)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
    finish(process, succeeds=False)
    versions.pack(kind, folder)


def main():
    RECORDS.mkdir()
    os.environ["TFPIPE_STORE"] = "the store"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        record = streams_on_one_device(folder) | {"splits": splits()}
    (RECORDS / "streams.json").write_text(json.dumps(record, indent=1) + "\n")
    for kind in versions.WRITERS:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            record_versions(kind, Path(folder))


if __name__ == "__main__":
    main()
