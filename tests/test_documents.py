"""The notebooks and the README's snippets run as they stand."""

import re
import subprocess
import sys

import pytest
from analyses import ROOT


def test_the_snippets_in_the_readme_run(project):
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    assert snippets
    result = subprocess.run(
        [sys.executable, "-c", "\n".join(snippets)], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


def test_links_between_the_documents_lead_somewhere():
    for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", path.read_text()):
            assert (path.parent / target).exists(), f"{path.name} links to {target}"


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem
)
def test_a_notebook_runs_and_plots(project, path):
    import nbclient
    import nbformat

    notebook = nbclient.execute(nbformat.read(path, 4), cwd=project, timeout=600)
    results = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in results)
