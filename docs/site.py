"""Hooks for MkDocs: the README is the first page, and the files that pages link to come along."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent


def on_files(files: Files, config: MkDocsConfig) -> Files:
    def add(name: str, content: str) -> None:
        files.append(File.generated(config, name, content=content))

    add("index.md", (ROOT / "README.md").read_text("utf-8").replace("](docs/", "]("))
    add("LICENSE", (ROOT / "LICENSE").read_text("utf-8"))
    for folder in ("examples", "notebooks"):
        paths = sorted(path for path in (ROOT / folder).iterdir() if path.is_file())
        links = "".join(f"- [{path.name}]({path.name})\n" for path in paths)
        add(f"{folder}/index.md", f"# {folder.title()}\n\n{links}")
        for path in paths:
            add(f"{folder}/{path.name}", path.read_text("utf-8"))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    inside = re.sub(r"\]\(\.\./((\.\./)?(examples|notebooks))", r"](\1", markdown)
    return re.sub(r"\]\((examples|notebooks)\)", r"](\1/index.md)", inside)
