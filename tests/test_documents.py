"""The manual, its configs and the notebooks run as they stand."""

import configparser
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import tfpipe.tasks
import yaml
from analyses import ROOT, outputs
from documented import CHECKS, PAGES, SETTINGS, blocks, with_added
from luigi.cmdline_parser import CmdlineParser
from matplotlib.colors import to_hex

import tfpipe
from tfpipe.cli import make_parser
from tfpipe.workflow.config import Config
from tfpipe.workflow.kinds import OUR_KINDS, template_path
from tfpipe.workflow.schema import config_schema
from tfpipe.workflow.site import Site

TUTORIAL = ROOT / "docs/tutorial.md"
FIT_TUTORIAL = ROOT / "docs/tutorial-fit.md"
SCHEMA = config_schema()


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python") and p != TUTORIAL], ids=lambda page: page.stem
)
def test_the_python_on_a_page_does_what_it_says(project, page):
    names = {"tfpipe": tfpipe, "np": np, "tf": pytest.importorskip("tensorflow")}
    names |= SETTINGS.get(page.stem, dict)()
    for block in blocks(page, "python"):
        exec(block, names)
    CHECKS[page.stem](names)


def assert_arrived(written, resolved):
    """A short form stands for a list or section that holds it, and arithmetic for its result."""
    if isinstance(written, dict) and isinstance(resolved, dict):
        for key, value in written.items():
            assert_arrived(value, resolved[key])
    elif isinstance(written, list):
        for pair in zip(written, resolved, strict=True):
            assert_arrived(*pair)
    elif isinstance(resolved, list):
        assert_arrived([written], resolved)
    elif isinstance(resolved, dict):
        assert written in resolved.values() or [written] in resolved.values()
    elif isinstance(written, str) and isinstance(resolved, float):
        assert eval(written) == pytest.approx(resolved)
    elif str(resolved).startswith("#"):
        assert to_hex(written) == resolved
    else:
        assert written == resolved or str(written) == resolved


@pages_with("yaml")
def test_each_setting_on_a_page_arrives_with_its_value(project, page):
    """A block that shows one section is laid over a config with the processes that it names."""
    processes = [{"name": name, "files": "x.root"} for name in ("tth", "higgs", "zz", "ww")]
    values = {}
    for block in blocks(page, "yaml"):
        values = with_added(values if page == FIT_TUTORIAL else {}, yaml.safe_load(block))
        jsonschema.validate(values, SCHEMA)
        if "kind" not in values:
            values["data"] = {"processes": processes, "features": ["x"]} | values.get("data", {})
        (project / "my_module.py").touch()
        (project / "tfpipe.yaml").write_text(json.dumps(values))
        assert_arrived(values, Config(project / "tfpipe.yaml").recipe(None).settings.as_dict())


@pages_with("sh")
def test_the_commands_on_a_page_have_known_options(page):
    for block in blocks(page, "sh"):
        for line in block.replace("\\\n", " ").splitlines():
            words = shlex.split(line, comments=True)
            if "law" in words:
                CmdlineParser(words[words.index("run") + 1 :]).get_task_obj()
            elif "tfpipe" in words:
                make_parser().parse_args(words[words.index("tfpipe") + 1 :])
            elif words[:1] == ["make"]:
                assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()


@pages_with("ini")
def test_the_site_lines_on_a_page_reach_a_job(page):
    for block in blocks(page, "ini"):
        (parser := configparser.RawConfigParser()).read_string(block)
        assert "#SBATCH --account=physics" in Site(parser["tfpipe"]).slurm_lines()


def follow(page):
    """Do what a page says, in the current folder. Returns what its commands print."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    config = {}
    log = ""
    for language, text in re.findall(r"```(sh|yaml|python)\n(.*?)```", page.read_text(), re.S):
        if language == "yaml":
            config = with_added(config, yaml.safe_load(text))
            Path("tfpipe.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        elif page.stem == "own-model" and language == "python":
            Path("my_model.py").write_text(text)
        else:
            shell = [sys.executable, "-c"] if language == "python" else ["bash", "-ec"]
            log += subprocess.check_output([*shell, text], text=True, env=environment)
    return log


def assert_prints_its_first_two_outputs(page, log):
    """Later ones depend on the training, and so on the machine."""
    for shown in blocks(page, "text")[:2]:
        for line in shown.splitlines():
            assert "..." in line or line in log


@pytest.mark.slow
def test_the_tutorial_word_for_word_and_what_follows_it(project, public_data):
    (project / "data").symlink_to(public_data / "four_leptons")
    assert_prints_its_first_two_outputs(TUTORIAL, follow(TUTORIAL))
    found = json.loads((outputs("Sensitivity") / "sensitivity.json").read_text())
    assert found["significance"] == pytest.approx(2.36, abs=0.1)
    assert "my_model:build" in follow(ROOT / "docs/how-to/own-model.md")


@pytest.mark.slow
def test_the_second_tutorial_word_for_word(project, public_data):
    (project / "data").symlink_to(public_data / "tautau")
    log = follow(FIT_TUTORIAL)
    assert_prints_its_first_two_outputs(FIT_TUTORIAL, log)
    assert "w_norm = 0.784 ± 0.060" in log
    by_score = json.loads((outputs("Sensitivity") / "sensitivity.json").read_text())
    by_mass = json.loads((outputs("Sensitivity", "mass") / "sensitivity.json").read_text())
    assert by_mass["significance"] == pytest.approx(1.4, abs=0.06)
    assert by_score["significance"] == pytest.approx(2.3, abs=0.6)
    assert sum(by_score["regions"]["sr"]["data"]) == 7527


def keys_of(schema):
    sections = (section.get("anyOf", [section])[0] for section in schema["$defs"].values())
    return {key for section in sections for key in section["properties"]}


def test_the_reference_the_published_schema_and_the_settings_have_the_same_keys():
    published = json.loads((ROOT / "docs/tfpipe.schema.json").read_text())
    assert keys_of(published) == keys_of(SCHEMA)
    reference = (ROOT / "docs/config.md").read_text()
    assert keys_of(SCHEMA) <= set(re.findall(r"\w+", " ".join(re.findall("`(.*?)`", reference))))
    listed = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|(.*?)\|", reference, re.M)))
    assert set(listed) - keys_of(SCHEMA) == {"ensemble", "attention", "mlp"}


def test_the_schema_takes_the_examples_and_no_misspelt_key():
    for path in (*(ROOT / "examples").glob("*.yaml"), *map(template_path, OUR_KINDS)):
        text = re.sub(r"\b(no|yes)\b", r"\1_", path.read_text())  # no booleans since YAML 1.2
        jsonschema.validate(values := yaml.safe_load(text), SCHEMA)
        if "extends" not in values:
            with pytest.raises(jsonschema.ValidationError, match="epoch"):
                jsonschema.validate(values | {"training": {"epoch": 3}}, SCHEMA)


def test_links_between_the_documents_lead_somewhere():
    for path in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", path.read_text()):
            assert (path.parent / target).exists(), f"{path.name} links to {target}"


def test_no_page_names_a_commit_and_only_the_upgrade_page_an_earlier_release():
    for page in PAGES:
        text = page.read_text()
        assert not re.search(r"\b(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{7,40}\b", text), page.name
        assert page.stem == "upgrading" or "0.1.0" not in text, page.name


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem
)
def test_a_notebook_runs_and_plots(project, path):
    import nbclient
    import nbformat

    assert "image/png" in path.read_text()
    assert path.stat().st_size < 200_000
    notebook = nbclient.execute(nbformat.read(path, 4), cwd=project, timeout=600)
    results = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in results)
