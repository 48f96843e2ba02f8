"""Running any kind of data in this process, from a config that is given as a dict."""

import json
from pathlib import Path

import yaml
from analyses import outputs
from untrained import trained

from tfpipe.workflow.config import Config
from tfpipe.workflow.deriving import derive


def write_config(kind, data, **sections):
    values = {"kind": kind, "data": data, **sections}
    Path("tfpipe.yaml").write_text(yaml.safe_dump(values, sort_keys=False))


def checked():
    """The lines of `tfpipe check`: one for each part, and the warnings."""
    (table,), warnings = Config(Path("tfpipe.yaml").absolute()).recipe().check(lambda _: [])
    return [row["content"] for row in table.rows], warnings


def evaluated(name="v1", **overrides):
    """Train and evaluate, and return the figures."""
    derive(trained(name=name, overrides=overrides), "EvaluateModel", "EvaluateModel", None)
    return json.loads((outputs("EvaluateModel", name) / "metrics.json").read_text())


def reported(name="v1"):
    derive(trained(name=name), "Report", "Report", None)
    return (outputs("Report", name) / "report.html").read_text()
