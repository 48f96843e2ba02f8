"""Record what the importable tfpipe produces: PYTHONPATH=tests python -m released.record COMMIT"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from analyses import finish, outputs, start_law, wait_for

from released import FIRST, RECORDS, versions
from tfpipe.events.reading.folds import FoldRule, first_id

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
    folders = [str(RECORDS.parent), os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
    command = [sys.executable, "-m", "released.streams", folder]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def begin_and_kill(version, *arguments):
    """Leave the first checkpoint of fold 0."""
    arguments = (*versions.CONFIG, "--version", version, "--branch", 0, *arguments)
    process = start_law("TrainModel", *arguments, start_new_session=True)
    try:
        wait_for(lambda: list(outputs(version=version).glob("*.checkpoints/[!.]*.npz")), process)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
    finish(process, succeeds=False)


def record_versions(name, folder):
    versions.write_project(name, folder)
    overrides = ("--set", "training.seed=3") if name == "study" else ()
    versions.run("ExportModel" if name == "events" else "TrainModel", "finished", *overrides)
    begin_and_kill("begun", *overrides)
    if name == "study":
        versions.run("Sensitivity", "finished", "--set", "data.lumi=2")
        versions.run("Predict", "finished")
        versions.run("Preprocess", "planned", "--set", "training.epochs=1")
    elif name != "events":
        versions.run("EvaluateModel", "finished")


def record_continued(_, folder):
    """A version that the first release began, and of which this one has finished fold 0."""
    versions.unpack(FIRST, "events")
    versions.run("TrainModel", "begun", "--branch", 0)


def record_doubtful(_, folder):
    """Other files without ids, which the second release gave other folds."""
    versions.write_project("study", folder)
    shutil.copy("sig.csv", "copy.csv")
    systematic = "analysis.systematics.copy={files: {up: copy.csv}, processes: sig}"
    versions.run("Sensitivity", "finished", "--set", systematic)


def record_befriended(_, folder):
    """Friends that are named like their files, and so are no namesakes of those."""
    versions.write_project("study", folder)
    Path("friends").mkdir()
    shutil.copy("sig.csv", "friends")
    friend = ("--set", "data.processes.sig.friends=friends/sig.csv")
    versions.run("EvaluateModel", "finished", *friend)
    begin_and_kill("begun", *friend)


def main(release):
    (RECORDS / release).mkdir()
    os.environ["TFPIPE_STORE"] = "the store"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        record = streams_on_one_device(folder) | {"splits": splits()}
    (RECORDS / release / "streams.json").write_text(json.dumps(record, indent=1) + "\n")
    recorders = dict.fromkeys(versions.KINDS | versions.NEWER, record_versions)
    recorders |= {"continued": record_continued, "doubtful": record_doubtful}
    recorders["befriended"] = record_befriended
    for name, recorder in recorders.items():
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            recorder(name, Path(folder))
            versions.pack(release, name, Path(folder))


if __name__ == "__main__":
    main(sys.argv[1])
