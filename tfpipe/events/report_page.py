"""One self-contained HTML page of tables and plots. Users' text is always escaped."""

import base64
import html
import io
import re
from collections.abc import Iterable
from pathlib import Path

from matplotlib.figure import Figure

from tfpipe.events.report_plots import drawable
from tfpipe.summary import Summary

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 1180px; margin: 2em auto;
  padding: 0 1.2em }
h2 { margin-top: 2em; border-bottom: 1px solid #d5dbe3 }
nav a { margin-right: 1.2em; white-space: nowrap }
.table { overflow-x: auto; margin: 1em 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
caption { text-align: left; font-weight: 600; white-space: nowrap }
th, td { padding: .2em .8em; border-bottom: 1px solid #e4e8ee }
td img { vertical-align: middle }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(340px, 100%), 1fr));
  gap: 1em; align-items: start }
.plots.large { grid-template-columns: repeat(auto-fill, minmax(min(480px, 100%), 1fr)) }
.plots img { width: 100% }
.warning { background: #fff5e0; border-left: 4px solid #ffa90e; padding: .3em .8em; margin: .4em 0 }
"""


class Page:
    """Each plot is embedded, and also saved as PNG and PDF in `plots/` beside the page."""

    def __init__(self, title: str, folder: Path) -> None:
        self._title, self._folder = title, folder
        self._sections: list[str] = []
        self._body: list[str] = []
        (folder / "plots").mkdir()

    def section(self, heading: str, text: str) -> None:
        self._body.append(f'<h2 id="s{len(self._sections)}">{html.escape(heading)}</h2>')
        self._sections.append(heading)
        self._body.append(f"<p>{html.escape(text)}</p>")

    def warning(self, text: str) -> None:
        self._body.append(f'<p class="warning">{html.escape(text)}</p>')

    def table(self, summary: Summary) -> None:
        """Add a table. Its `label` column may hold mathematics."""
        self._body.append(f'<div class="table">{summary.as_html({"label": _label_html})}</div>')

    def plots(self, figures: Iterable[tuple[str, Figure]], large: bool = False) -> None:
        self._body.append(f'<div class="plots{" large" * large}">')
        for name, figure in figures:
            stem = self._folder / "plots" / re.sub(r"[^\w+-]+", "_", name, flags=re.ASCII)[:100]
            figure.savefig(f"{stem}.png")
            figure.set_layout_engine("none")  # the layout is found, and finding it is the slow part
            figure.savefig(f"{stem}.pdf")
            self._body.append(_image(Path(f"{stem}.png").read_bytes(), "png", name))
        self._body.append("</div>")

    def write(self) -> None:
        links = (
            f'<a href="#s{i}">{html.escape(name)}</a>' for i, name in enumerate(self._sections)
        )
        title = html.escape(self._title)
        head = (
            '<!DOCTYPE html><html lang="en"><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            f"<title>{title}</title><style>{_STYLE}</style>"
            f"<h1>{title}</h1><nav>{' '.join(links)}</nav>"
        )
        (self._folder / "report.html").write_text(
            "\n".join([head, *self._body, "</html>"]), "utf-8"
        )


def _image(content: bytes, type_: str, text: str) -> str:
    source = f"data:image/{type_};base64,{base64.b64encode(content).decode()}"
    return f'<img src="{source}" alt="{html.escape(text)}">'


def _label_html(label: str) -> str:
    if "$" not in label or drawable(label) != label:
        return html.escape(label)
    figure, drawing = Figure(), io.BytesIO()
    figure.set_layout_engine("none")
    figure.text(0, 0, label, fontsize=12)
    figure.savefig(drawing, format="svg", bbox_inches="tight", pad_inches=0.02, transparent=True)
    return _image(drawing.getvalue(), "svg+xml", label)
