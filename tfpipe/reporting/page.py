"""One HTML page of tables and plots. Users' text is always escaped."""

import base64
import io
import json
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup
from matplotlib.figure import Figure

from tfpipe.base.atomic import write_json
from tfpipe.base.forking import Runner, in_background, run_now
from tfpipe.base.names import name_key, plain_names
from tfpipe.base.summary import Summary
from tfpipe.reporting.plots import Drawer, drawable, plot_lanes, save_plots

_TEMPLATE = Path(__file__).with_name("page.html.j2")
_SUFFIXES = (".png", ".pdf")
_KEY = "names.json"


class _Plots(NamedTuple):
    """A row of plots, by their numbers. Their files are named only once all are known."""

    numbers: range
    is_large: bool


@dataclass
class _Section:
    """A heading with its text, its lines for the summary, and its tables and plots."""

    heading: str
    text: str
    findings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    blocks: list[Markup | _Plots] = field(default_factory=list)


class Page:
    """An HTML page that is filled section by section, and then written.

    Each plot is saved as PNG and PDF in `plots/` beside the page.

    Args:
        title: that of the page.
        folder, name: where it is written.
        embeds: whether it holds the plots itself, and so can be sent on alone.
    """

    def __init__(
        self, title: str, folder: Path, name: str = "report.html", embeds: bool = True
    ) -> None:
        self._title = title
        self._folder = folder
        self._name = name
        self._embeds = embeds
        self._sections: list[_Section] = []
        self._plots: list[str] = []
        self._run: Runner = run_now
        (folder / "plots").mkdir()

    def section(self, heading: str, text: str) -> None:
        self._sections.append(_Section(heading, text))

    def finding(self, text: str) -> None:
        """A line for the summary, with which the page starts."""
        self._sections[-1].findings.append(text)

    def warning(self, text: str) -> None:
        self._sections[-1].warnings.append(text)

    def compare(self, measure: str, model: float, baselines: dict[str, float]) -> None:
        """Say how the model stands to the best baseline, in a measure where more is better."""
        best = max(baselines, key=baselines.__getitem__)
        line = f"{measure}: {model:.3f}, against {baselines[best]:.3f} for {best}."
        if model >= baselines[best]:
            self.finding(line)
        else:
            self.warning(line)

    def _add(self, html: str, *values: object) -> None:
        self._sections[-1].blocks.append(Markup(html).format(*values))

    def table(self, summary: Summary, folded: bool = False) -> None:
        """Add a table. Its `label` column may hold mathematics."""
        # A caption would be as narrow as its table, and scroll away with it.
        table = Markup(Summary("", summary.rows).as_html({"label": _label_html}))
        frame = "<details><summary>{}</summary>{}</details>" if folded else "<h3>{}</h3>{}"
        self._add(frame, summary.title, Markup('<div class="table">{}</div>').format(table))

    def listing(self, title: str, text: str) -> None:
        is_open = "open" if text.count("\n") < 20 else ""
        self._add("<details {}><summary>{}</summary><pre>{}</pre></details>", is_open, title, text)

    @contextmanager
    def drawing_meanwhile(self) -> Iterator[None]:
        """Within this, other processes draw and save the plots while the page goes on."""
        with in_background(plot_lanes()) as self._run:
            yield
        self._run = run_now

    def plots(self, figures: Iterable[tuple[str, Figure]], large: bool = False) -> None:
        """Add a row of figures that are drawn already."""
        self._add_row([(name, partial(_as_it_is, figure)) for name, figure in figures], large)

    def draw(self, drawers: Mapping[str, Drawer], large: bool = False) -> None:
        """Add a row of the figures that these functions draw, each perhaps in another process."""
        self._add_row(list(drawers.items()), large)

    def _add_row(self, drawers: Sequence[tuple[str, Drawer]], is_large: bool) -> None:
        numbers = range(len(self._plots), len(self._plots) + len(drawers))
        self._plots += [name for name, _ in drawers]
        by_stem = {
            self._draft_stem(number): drawer
            for number, (_, drawer) in zip(numbers, drawers, strict=True)
        }
        save_plots(by_stem, self._run)
        self._sections[-1].blocks.append(_Plots(numbers, is_large))

    def plots_of(self, other: Path, names: Iterable[str]) -> None:
        """Copy some plots of the page in another folder, in place of drawing them again."""
        key = other / "plots" / _KEY
        renamed = json.loads(key.read_text()) if key.is_file() else {}
        stems = {name: stem for stem, name in renamed.items()}
        first = len(self._plots)
        for name in names:
            for suffix in _SUFFIXES:
                source = other / "plots" / f"{stems.get(name, name)}{suffix}"
                shutil.copyfile(source, self._draft_stem(len(self._plots)).with_suffix(suffix))
            self._plots.append(name)
        self._sections[-1].blocks.append(_Plots(range(first, len(self._plots)), is_large=False))

    def _draft_stem(self, number: int) -> Path:
        return self._folder / "plots" / str(number)

    def _name_plots(self) -> dict[str, str]:
        """Rename the numbered plots, and return the stem of each name.

        Only now is it known which names would clash.
        """
        stems = plain_names(self._plots)
        for number, name in enumerate(self._plots):
            for suffix in _SUFFIXES:
                draft = self._draft_stem(number).with_suffix(suffix)
                draft.rename(draft.with_stem(stems[name]))
        if key := name_key(stems):
            write_json(self._folder / "plots" / _KEY, key)
        return stems

    def _plots_html(self, block: _Plots, stems: Mapping[str, str]) -> Markup:
        images = []
        for number in block.numbers:
            name = self._plots[number]
            stem = f"plots/{stems[name]}"
            if self._embeds:
                images.append(_image((self._folder / f"{stem}.png").read_bytes(), "png", name))
            else:
                link = (
                    '<a href="{0}.pdf"><img src="{0}.png" alt="{1}" title="{1}" loading="lazy"></a>'
                )
                images.append(Markup(link).format(stem, name))
        size = "large" if block.is_large else ""
        return Markup('<div class="plots {}">{}</div>').format(size, Markup().join(images))

    def write(self) -> None:
        stems = self._name_plots()
        for section in self._sections:
            section.blocks = [
                self._plots_html(block, stems) if isinstance(block, _Plots) else block
                for block in section.blocks
            ]
        template = jinja2.Template(_TEMPLATE.read_text("utf-8"), autoescape=True, trim_blocks=True)
        page = template.render(title=self._title, sections=self._sections)
        (self._folder / self._name).write_text(page, "utf-8")


def _as_it_is(figure: Figure) -> Figure:
    return figure


def _image(content: bytes, type_: str, text: str) -> Markup:
    encoded = base64.b64encode(content).decode()
    return Markup('<img src="data:image/{};base64,{}" alt="{}">').format(type_, encoded, text)


def _label_html(label: str) -> str:
    """A label as it is, or as an image if it holds mathematics that Matplotlib can draw."""
    if "$" not in label or drawable(label) != label:
        return label
    figure = Figure()
    drawing = io.BytesIO()
    figure.set_layout_engine("none")
    figure.text(0, 0, label, fontsize=12)
    figure.savefig(drawing, format="svg", bbox_inches="tight", pad_inches=0.02, transparent=True)
    return _image(drawing.getvalue(), "svg+xml", label)
