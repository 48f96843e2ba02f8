"""`tfpipe init | inspect | check | compare | doctor`."""

import argparse
import json
import sys
import warnings
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from tfpipe import __version__
from tfpipe.base.atomic import publishing
from tfpipe.base.errors import USER_ERRORS, DataError
from tfpipe.base.runtime import claim_process, configure_tensorflow
from tfpipe.base.summary import Summary
from tfpipe.sources.locations import Location, file_state
from tfpipe.sources.opening import describe, open_source
from tfpipe.sources.paths import find_files
from tfpipe.workflow import doctor, schema
from tfpipe.workflow.comparing import compare
from tfpipe.workflow.config import Config, find_config, store_path
from tfpipe.workflow.kinds import DEFAULT_KIND, installed_kinds, template_path
from tfpipe.workflow.overrides import JoinOverrides, parse_overrides
from tfpipe.workflow.shared_files import SharedFiles, write_synthetic

_LAW_TEMPLATES = Path(__file__).parent / "workflow" / "templates"


def make_parser() -> argparse.ArgumentParser:
    """Describe the commands. Each sets `run`, which takes the options and returns the status."""
    parser = argparse.ArgumentParser(prog="tfpipe", description="Training runs through `law run`.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("init", help="write tfpipe.yaml, its schema and law's files here")
    command.add_argument(
        "--kind", choices=installed_kinds(), default=DEFAULT_KIND, help="default: %(default)s"
    )
    command.set_defaults(run=lambda options: _init(options.kind))

    command = commands.add_parser("inspect", help="list the columns of data files")
    command.add_argument("files", nargs="+", metavar="FILE", help="a file, folder or glob")
    command.set_defaults(run=lambda options: _inspect(options.files))

    command = commands.add_parser("check", help="read a config's data, without training")
    either = command.add_mutually_exclusive_group()
    either.add_argument("path", nargs="?", metavar="CONFIG", help="default: ./tfpipe.yaml")
    either.add_argument("--config", help="the same, as for law run")
    command.add_argument("--data-dir", type=Path, help="default: the folder of the config")
    command.add_argument(
        "--set", action=JoinOverrides, default="", metavar="KEY=VALUE,...", help="as for law run"
    )
    command.set_defaults(
        run=lambda options: _check(options.config or options.path, options.data_dir, options.set)
    )

    command = commands.add_parser("compare", help="show versions side by side")
    command.add_argument("versions", nargs="+", metavar="VERSION", help="a name, or a folder")
    command.set_defaults(run=lambda options: _compare(options.versions))

    command = commands.add_parser("doctor", help="describe this installation and machine")
    command.add_argument(
        "--train", action="store_true", help="also train, resume and export a demo"
    )
    command.set_defaults(run=lambda options: _doctor(options.train))
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # a call with arguments comes from a program, whose process it is
        claim_process()
    options = make_parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
            return options.run(options)
    except BrokenPipeError:  # as under `| head`
        return 0
    except USER_ERRORS as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


def _init(kind: str) -> int:
    contents = {
        name: (_LAW_TEMPLATES / name).read_text("utf-8") for name in ("law.cfg", "law.index")
    }
    contents["tfpipe.yaml"] = schema.LINK + template_path(kind).read_text("utf-8")
    contents[schema.FILE] = json.dumps(schema.config_schema(kind), indent=1) + "\n"
    for name, content in contents.items():
        if Path(name).exists() or Path(name).is_symlink():
            print(f"kept {name}, which exists")
            continue
        with publishing(Path(name)) as draft:
            draft.write_text(content, "utf-8")
        print(f"wrote {name}")
    print("Next: law run TrainModel --version v1")
    return 0


def _inspect(patterns: Sequence[str]) -> int:
    """Print the columns of each file. One that cannot be read is reported, and the rest go on."""
    configure_tensorflow(1, several_workers=False)
    status = 0
    for path in (file.path for pattern in patterns for file in find_files(pattern)):
        try:
            format_, entries = describe(path)
        except DataError as error:
            print(f"error: {error}", file=sys.stderr)
            status = 1
            continue
        print(f"{path}: {format_}, {file_state(path).size:,} bytes")
        for group in dict.fromkeys(entry.group for entry in entries):
            members = [entry for entry in entries if entry.group == group]
            rows = [
                {
                    "column": entry.name,
                    "type": entry.type,
                    "rows": entry.rows,
                    "compression": entry.compression,
                }
                for entry in members
            ]
            supported = [entry for entry in members if entry.type != "unsupported"]
            tried = supported[0] if supported else members[0]
            engine = _engine(path, group, tried.name, format_)
            title = f"group {group}, {engine}" if group else engine
            print(Summary(title, rows), end="\n\n")
    return status


def _engine(path: Location, group: str, column: str, format_: str) -> str:
    """Say which engine would read a column, or why none can."""
    if format_ == "CSV":  # spares parsing it again
        return "engine pyarrow"
    try:
        return f"engine {open_source(path, [column], group=group or None).engine}"
    except DataError as error:
        return f"no engine: {error}"


def _check(path: str | None, data_dir: Path | None, overrides: str) -> int:
    config = Config(find_config(path), parse_overrides(overrides))
    recipe = config.recipe(data_dir.expanduser().absolute() if data_dir else None)
    if config.settings.tune:
        from tfpipe.workflow.tuning.space import Space

        Space(config)  # which finds a wrong key or value
    write_synthetic(recipe)
    tables, findings = recipe.check(SharedFiles(recipe, store_path()).relatives)
    print(*tables, sep="\n\n", end="\n\n")
    for line in findings:
        print(f"warning: {line}")
    if not findings:
        print("No warnings.")
    return 0


def _compare(versions: Sequence[str]) -> int:
    configure_tensorflow(1, several_workers=False)
    print(*compare(versions), sep="\n\n")
    return 0


def _doctor(train: bool) -> int:
    configure_tensorflow(1, several_workers=False)
    findings = doctor.findings()
    if train:
        findings = chain(findings, doctor.trial())
    for subject, finding in findings:
        print(f"{subject:<13}{finding}", flush=True)
    return 0
