"""Run the notebooks and store their outputs, without what depends on the machine."""

import tempfile
from pathlib import Path

import nbclient
import nbformat

for path in sorted(Path(__file__).parent.glob("*.ipynb")):
    with tempfile.TemporaryDirectory() as folder:
        notebook = nbclient.execute(nbformat.read(path, 4), cwd=folder, record_timing=False)
    notebook.metadata.pop("language_info", None)
    for cell in notebook.cells:
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    nbformat.write(notebook, path)
