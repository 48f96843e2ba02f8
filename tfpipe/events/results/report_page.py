"""One self-contained HTML page of tables and plots. Users' text is always escaped."""

import base64
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup
from matplotlib.figure import Figure

from tfpipe.base.summary import Summary
from tfpipe.events.results.report_plots import drawable

_TEMPLATE = Path(__file__).with_name("report.html.j2")


class _Grid(NamedTuple):
    images: list[Markup]
    large: bool


@dataclass
class _Section:
    heading: str
    text: str
    warnings: list[str] = field(default_factory=list)
    tables: list[Markup] = field(default_factory=list)
    grids: list[_Grid] = field(default_factory=list)


class Page:
    """Each plot is embedded, and also saved as PNG and PDF in `plots/` beside the page."""

    def __init__(self, title: str, folder: Path) -> None:
        self._title, self._folder = title, folder
        self._sections: list[_Section] = []
        (folder / "plots").mkdir()

    def section(self, heading: str, text: str) -> None:
        """Start a section, which shows its warnings, then its tables, then its plots."""
        self._sections.append(_Section(heading, text))

    def warning(self, text: str) -> None:
        self._sections[-1].warnings.append(text)

    def table(self, summary: Summary) -> None:
        """Add a table. Its `label` column may hold mathematics."""
        self._sections[-1].tables.append(Markup(summary.as_html({"label": _label_html})))

    def plots(self, figures: Iterable[tuple[str, Figure]], large: bool = False) -> None:
        images = []
        for name, figure in figures:
            stem = self._folder / "plots" / re.sub(r"[^\w+-]+", "_", name, flags=re.ASCII)[:100]
            figure.savefig(f"{stem}.png")
            figure.set_layout_engine("none")  # the layout is found, and finding it is the slow part
            figure.savefig(f"{stem}.pdf")
            images.append(_image(Path(f"{stem}.png").read_bytes(), "png", name))
        self._sections[-1].grids.append(_Grid(images, large))

    def write(self) -> None:
        template = jinja2.Template(_TEMPLATE.read_text("utf-8"), autoescape=True, trim_blocks=True)
        page = template.render(title=self._title, sections=self._sections)
        (self._folder / "report.html").write_text(page, "utf-8")


def _image(content: bytes, type_: str, text: str) -> Markup:
    encoded = base64.b64encode(content).decode()
    return Markup('<img src="data:image/{};base64,{}" alt="{}">').format(type_, encoded, text)


def _label_html(label: str) -> str:
    if "$" not in label or drawable(label) != label:
        return label
    figure, drawing = Figure(), io.BytesIO()
    figure.set_layout_engine("none")
    figure.text(0, 0, label, fontsize=12)
    figure.savefig(drawing, format="svg", bbox_inches="tight", pad_inches=0.02, transparent=True)
    return _image(drawing.getvalue(), "svg+xml", label)
