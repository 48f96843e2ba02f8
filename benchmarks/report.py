"""The results as a Markdown table and a chart."""

from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tfpipe.reporting.plots import PALETTE, plot_style

COLORS = {"tfpipe": PALETTE[0], "usual": PALETTE[1], "peer": PALETTE[3], "limit": PALETTE[8]}


def _short(value: float) -> str:
    for size, unit in ((1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:.3g}{unit}"
    return f"{value:.3g}"


def command_table(rows: list[dict[str, Any]]) -> str:
    """The ratio is the row's time over the first row's; between numbers of files, CPU per file."""
    lines = [
        "| Case | Command | Seconds | Spread | CPU seconds | Ratio | Memory, MB |",
        "|---|---|--:|--:|--:|--:|--:|",
    ]
    for (title, _), group in groupby(rows, itemgetter("scenario", "scale")):
        first, *others = group
        for row in (first, *others):
            case = title if row is first else ""
            ratio = row["seconds"] / first["seconds"]
            if first["files"] > 1:
                ratio = (row["cpu"] / row["files"]) / (first["cpu"] / first["files"])
            relative = "1" if row is first else f"{ratio:.2f}"
            spread = f"{row['lowest']:.1f} to {row['highest']:.1f}"
            cells = [case, row["name"], f"{row['seconds']:.1f}", spread, f"{row['cpu']:.1f}"]
            lines.append(f"| {' | '.join(cells)} | {relative} | {row['memory'] / 2**20:.0f} |")
    return "\n".join(lines) + "\n" if rows else ""


def overview(commands: list[dict[str, Any]], loaders: list[dict[str, Any]]) -> str:
    """tfpipe against the fastest other way and the fastest limit, at the smallest size."""
    lines = [
        "| Case | tfpipe | Fastest other way | Ratio | Of the limit |",
        "|---|--:|---|--:|--:|",
    ]
    smallest = min(row["scale"] for row in commands + loaders)
    usual_size = (row for row in commands + loaders if row["scale"] == smallest)
    for title, group in groupby(usual_size, itemgetter("scenario")):
        ours, *others = group
        if "seconds" in ours:
            ratio = f"{others[0]['seconds'] / ours['seconds']:.2f}"
            cells = [f"{ours['seconds']:.0f} s", others[0]["name"], ratio, ""]
        else:
            best = max(
                (r for r in others if r["role"] in ("usual", "peer")), key=itemgetter("rate")
            )
            limit = max((row["rate"] for row in others if row["role"] == "limit"), default=0)
            cells = [f"{_short(ours['rate'])} rows/s", best["name"]]
            cells += [
                _short(ours["rate"] / best["rate"]),
                f"{ours['rate'] / limit:.2f}" if limit else "",
            ]
        lines.append(f"| {title} | {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def table(rows: list[dict[str, Any]]) -> str:
    """One table per size. The ratio is the first tfpipe row's rate over the row's own."""
    lines = []
    for scale, at_scale in groupby(sorted(rows, key=itemgetter("scale")), itemgetter("scale")):
        lines += [
            f"\n### {'At the usual size' if scale == 1 else f'At {scale} times the size'}\n",
            "| Case | Role | Loader | Rows/s | Spread | tfpipe's ratio | First batch, s | "
            "Memory, MB |",
            "|---|---|---|--:|--:|--:|--:|--:|",
        ]
        for title, group in groupby(at_scale, itemgetter("scenario")):
            case = list(group)
            for row in case:
                cells = [
                    title if row is case[0] else "",
                    row["role"],
                    row["name"],
                    _short(row["rate"]),
                    f"{_short(row['lowest'])} to {_short(row['highest'])}",
                    f"{case[0]['rate'] / row['rate']:.3g}",
                    f"{row['first']:.2f}",
                    f"{row['memory'] / 2**20:.0f}",
                ]
                lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def chart(rows: list[dict[str, Any]], path: Path) -> None:
    """The fastest of each role at the smallest size, relative to the usual way."""
    smallest = min(row["scale"] for row in rows)
    cases = {
        title: list(case)
        for title, case in groupby(
            (r for r in rows if r["scale"] == smallest), itemgetter("scenario")
        )
    }
    with plot_style():
        figure = Figure(figsize=(10, 1.2 + 0.55 * len(cases)))
        axes = figure.subplots()
        for place, case in enumerate(cases.values()):
            rates = {
                role: next((r["rate"] for r in case if r["role"] == role), 0) for role in COLORS
            }
            rates["peer"] = max((row["rate"] for row in case if row["role"] == "peer"), default=0)
            for offset, (role, rate) in enumerate(rates.items()):
                axes.barh(
                    place + 0.2 * offset - 0.3, rate / rates["usual"], 0.2, color=COLORS[role]
                )
        axes.set_yticks(range(len(cases)), cases)
        axes.set(
            xscale="log",
            xlabel="Rows per second, relative to the usual way",
            ylim=(len(cases) - 0.5, -0.5),
        )
        axes.xaxis.set_major_formatter("{x:g}")
        figure.legend(
            [Patch(color=color) for color in COLORS.values()],
            COLORS,
            loc="outside upper right",
            ncols=4,
        )
        figure.savefig(path, dpi=100)
