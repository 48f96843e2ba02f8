"""A small table that prints as text and renders in a notebook."""

import html
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from rich.cells import cell_len


@dataclass(frozen=True, repr=False)
class Summary:
    """`rows` holds one dict per row, from heading to value."""

    title: str
    rows: Sequence[dict[str, Any]]

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        lines, numeric_columns = [self.title], self._numeric()
        for row in cells:
            padded = []
            for cell, width, numeric in zip(row, widths, numeric_columns, strict=True):
                space = " " * (width - cell_len(cell))
                padded.append(space + cell if numeric else cell + space)
            lines.append("  " + "  ".join(padded).rstrip())
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return self.as_html({})

    def as_html(self, renderers: Mapping[str, Callable[[str], str]]) -> str:
        """The table as HTML. Cells are escaped, unless their heading has its own renderer."""
        render = [renderers.get(heading, html.escape) for heading in self.rows[0]]
        sides = ["right" if numeric else "left" for numeric in self._numeric()]
        lines = [f"<table><caption>{html.escape(self.title)}</caption>"]
        for index, row in enumerate(self._cells()):
            tag = "td" if index else "th"
            cells = (
                f'<{tag} style="text-align:{side}">{as_html(cell)}</{tag}>'
                for cell, side, as_html in zip(row, sides, render, strict=True)
            )
            lines.append(f"<tr>{''.join(cells)}</tr>")
        return "\n".join([*lines, "</table>"])

    def _cells(self) -> list[list[str]]:
        return [
            list(self.rows[0]),
            *([_text(value) for value in row.values()] for row in self.rows),
        ]

    def _numeric(self) -> list[bool]:
        return [any(isinstance(row[key], Real) for row in self.rows) for key in self.rows[0]]


def _text(value: Any) -> str:
    if isinstance(value, Integral):
        return f"{int(value):,}"
    if isinstance(value, Real):
        return f"{float(value):,.0f}" if 1e3 <= abs(float(value)) < 1e12 else f"{float(value):.4g}"
    return "-" if value is None else str(value)
