import subprocess
import sys

import pytest
from analyses import ROOT, write_analysis

from tfpipe import ConfigError
from tfpipe.cli import main
from tfpipe.workflow.config import load_recipe, load_settings
from tfpipe.workflow.kinds import OUR_KINDS, template_path

CONFIG = """\
kind: events
data:
  features: [pt, no]
  processes:
    - &first {name: 2018, files: 'data\\a.csv', label: é}
    - {<<: *first, name: 010}
training: {learning_rate: 1e-3, memory_budget: 256 MB}
"""


@pytest.mark.parametrize(
    ("encoding", "line_end"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r\n")],
)
def test_a_config_from_any_editor(tmp_path, encoding, line_end):
    (tmp_path / "c.yaml").write_bytes(CONFIG.replace("\n", line_end).encode(encoding))
    settings = load_settings(tmp_path / "c.yaml")
    assert settings.data.features == ["pt", "no"]
    assert [(own.name, own.label) for own in settings.data.processes] == [
        ("2018", "é"),
        ("010", "é"),
    ]
    assert (settings.training.learning_rate, settings.training.memory_budget) == (0.001, 2**28)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.csv").touch()
    assert load_recipe(tmp_path / "c.yaml").parts()[0].files[0].path == tmp_path / "data/a.csv"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("features", "featurs", "line 3: data.featurs: unknown key. Did you mean 'features'"),
        ("label", "lable", r"line 5: data.processes\[0\].lable.*'label'"),
        ("1e-3", "fast", "line 7: training.learning_rate.*'fast'"),
        ("1e-3", "-1", "training.learning_rate.*greater than 0"),
        ("kind: events", "kind: event", "line 1.*Did you mean 'events'"),
        ("kind: events", "kind: events\nkind: events", "line 2: 'kind' is set twice"),
        ("kind: events", "config_version: 2", "config_version"),
        ("  features", "\tfeatures", "line 3.*tabs"),
        ("[pt, no]", "[pt, pt]", "'pt' is listed twice"),
        ("[pt, no]", "[pt]\n  selection: pt > 1 && pt < 2", "line 4: data.selection.*`and`"),
        ("[pt, no]", "[pt]\n  spectators: pt", "spectator 'pt'"),
        ("name: 010", "name: 2018", "2 processes are named '2018'"),
        ("kind: events", "model: absent_module:build", "no module 'absent_module'"),
        ("kind: events", "model: &m [*m]", "levels"),
        (CONFIG, "", "no settings"),
    ],
)
def test_mistakes_name_their_place(tmp_path, old, new, message):
    (tmp_path / "c.yaml").write_text(CONFIG.replace(old, new))
    with pytest.raises(ConfigError, match=message):
        load_recipe(tmp_path / "c.yaml")


def test_every_template_and_example_is_valid():
    paths = [*map(template_path, OUR_KINDS), *(ROOT / "examples").glob("*.yaml")]
    assert {load_settings(path).kind for path in paths} == set(OUR_KINDS)


def test_init_overwrites_nothing(project):
    (project / "tfpipe.yaml").write_text("mine")
    assert main(["init"]) == 0
    assert (project / "tfpipe.yaml").read_text() == "mine"
    for name in ("law.cfg", "law.index"):
        assert (project / name).read_text() == (ROOT / name).read_text()


def test_the_index_lists_todays_tasks(project):
    main(["init"])
    subprocess.run([sys.executable, "-m", "law", "index", "--quiet"], check=True)
    assert sorted((project / "law.index").read_text().split()) == sorted(
        (ROOT / "law.index").read_text().split()
    )


def test_import_check_and_status_need_no_tensorflow(project):
    write_analysis(project)
    code = """
import sys, tfpipe, tfpipe.cli, law.cli.cli
tfpipe.cli.main(["check"])
sys.argv = "law run tfpipe.tasks.Report --version v1 --print-status -1".split()
try:
    law.cli.cli.run()
finally:
    print("loaded:", sorted({"tensorflow", "keras"} & set(sys.modules)))
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "TrainModel" in result.stdout, result.stderr
    assert result.stdout.endswith("loaded: []\n")
