"""A small table that prints as text and renders in a notebook."""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

_HTML = """<table><caption>{{ title }}</caption>
<tr>{% for heading, side in sides.items() -%}
<th style="text-align:{{ side }}">{{ heading }}</th>
{%- endfor %}</tr>
{% for row in rows -%}
<tr>{% for heading, cell in row.items() -%}
<td style="text-align:{{ sides[heading] }}">{{ cell }}</td>
{%- endfor %}</tr>
{% endfor -%}
</table>"""


@dataclass(frozen=True, repr=False)
class Summary:
    """A table with a title. `rows` holds one dict per row, from heading to value."""

    title: str
    rows: Sequence[Mapping[str, object]]

    def __repr__(self) -> str:
        from tabulate import tabulate  # most commands and datasets print no table

        cells = [list(map(_text, row.values())) for row in self.rows]
        sides = self._sides()
        table = tabulate(
            cells, list(sides), "plain", colalign=list(sides.values()), disable_numparse=True
        )
        return f"{self.title}\n{textwrap.indent(table, '  ')}"

    def _repr_html_(self) -> str:
        return self.as_html({})

    def as_html(self, renderers: Mapping[str, Callable[[str], str]]) -> str:
        """The table as HTML. Cells are escaped, unless their heading's renderer gives `Markup`."""
        import jinja2

        rows = [
            {heading: renderers.get(heading, str)(_text(value)) for heading, value in row.items()}
            for row in self.rows
        ]
        template = jinja2.Template(_HTML, autoescape=True)
        return template.render(title=self.title, sides=self._sides(), rows=rows)

    def _sides(self) -> dict[str, str]:
        """The alignment of each column: to the right if it holds any number."""
        numeric = {key for row in self.rows for key in row if isinstance(row[key], Real)}
        return {heading: "right" if heading in numeric else "left" for heading in self.rows[0]}


def with_error(value: float | None, error: float | None) -> str:
    """Format a value with its error, both to the second digit of the error."""
    if value is None or not error:
        return _text(value)
    digits = min(8, max(0, 1 - math.floor(math.log10(error))))
    return f"{value:,.{digits}f} ± {error:,.{digits}f}"


def _text(value: object) -> str:
    if isinstance(value, Integral):
        return f"{int(value):,}"
    if isinstance(value, Real):
        number = float(value)
        return f"{number:,.0f}" if 1e3 <= abs(number) < 1e12 else f"{number:.4g}"
    return "-" if value is None else str(value)
