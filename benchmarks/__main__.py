"""Run the benchmarks, each in its own process, and print one table."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks import command, harness, report

MODULES = {
    **dict.fromkeys(("job", "many_files", "nanoaod"), "command"),
    "shifts": "histograms",
    "results": "results",
    **dict.fromkeys(("sensitivity", "ranking"), "fits"),
    **dict.fromkeys(("multidataset", "fit"), "arrays"),
    **dict.fromkeys(("contiguous", "compressed", "parquet", "root", "preprocess"), "files"),
    **dict.fromkeys(("proteins", "fields", "embeddings", "mixture"), "kinds"),
}
# What does not fit into ten minutes with the rest.
OF_COMMANDS = [
    name for name in MODULES if MODULES[name] in ("command", "histograms", "results", "fits")
]
LONG = (*OF_COMMANDS, "fit", "preprocess")
DEFAULT = [name for name in MODULES if name not in LONG]
WITH_TFIO = ("contiguous", "compressed")
# oneDNN's allocator never frees, so each contender's copy of the data would stay for the next.
ENVIRONMENTS = {"multidataset": {"TF_ENABLE_ONEDNN_OPTS": "0"}}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(MODULES)}")
    parser.add_argument("--all", action="store_true", help=f"also {', '.join(LONG)}")
    parser.add_argument(
        "--scales", type=int, nargs="+", default=[1], help="10 for the tenfold sizes"
    )
    parser.add_argument("--rounds", type=int, default=1, help="default: 1")
    parser.add_argument("--tfio-python", help="the Python of an environment with the tfio extra")
    parser.add_argument(
        "--results",
        type=Path,
        default=Path("build/benchmarks"),
        help="a folder for each result and the chart",
    )
    parser.add_argument("--in-process", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - set(MODULES):
        parser.error(f"there is no benchmark {', '.join(unknown)}")
    options.results.mkdir(parents=True, exist_ok=True)

    for scale in options.scales:
        for name in options.names or (MODULES if options.all else DEFAULT):
            if options.in_process:
                _run(name, scale, options.rounds, options.results)
                return
            print(f"Running {name} at {scale} times the usual size", file=sys.stderr)
            python = (
                options.tfio_python if options.tfio_python and name in WITH_TFIO else sys.executable
            )
            arguments = [
                name,
                "--scales",
                scale,
                "--rounds",
                options.rounds,
                "--results",
                options.results,
            ]
            line = [python, "-m", "benchmarks", "--in-process", *map(str, arguments)]
            quiet = {"TF_CPP_MIN_LOG_LEVEL": "3"}
            subprocess.run(line, env=os.environ | quiet | ENVIRONMENTS.get(name, {}), check=True)
    paths = (path for name in MODULES for path in sorted(options.results.glob(f"{name}-*.json")))
    rows = [row for path in paths for row in json.loads(path.read_text())]
    loaders = [row for row in rows if "rate" in row]
    commands = [row for row in rows if "seconds" in row]
    tables = report.overview(commands, loaders), report.command_table(commands)
    print(*tables, report.table(loaders), sep="\n")
    if loaders:
        report.chart(loaders, options.results / "performance.png")


def _run(name: str, scale: int, rounds: int, results: Path) -> None:
    scenarios = getattr(import_module(f"benchmarks.{MODULES[name]}"), name)
    measure = command.measure if name in OF_COMMANDS else harness.measure
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            row | {"scale": scale}
            for scenario in scenarios(Path(folder), scale)
            for row in measure(scenario, rounds, Path(folder))
        ]
    (results / f"{name}-{scale}.json").write_text(json.dumps(rows))


if __name__ == "__main__":
    main()
