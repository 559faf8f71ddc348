"""Try many models on backends: which work where, and which missing op matters most."""

import argparse
import contextlib
import importlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

from onnxtool.cli import common
from onnxtool.core.errors import InputError


def arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", nargs="+", help="a folder, a Git LFS clone, a file, a pattern, or hf://owner[/repository]")
    common.add_backend(parser, several=True, required=False)
    add("--model", metavar="NAME", help="only this model: a file name, a relative path or a pattern")
    add("--first", type=int, metavar="N", help="only the first N models")
    add(
        "--ops-only",
        action="store_true",
        help="read only each model's structure, as happens without a backend",
    )
    add("--keep", action="store_true", help="keep what is downloaded, in OUT/downloads")
    add("--deprecated", action="store_true", help="do not skip the models of opset 3 or lower")
    add_limits(parser)
    add_running(parser)


def add_limits(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--flags",
        type=_flags,
        action="append",
        default=[],
        metavar="MODEL[@BACKEND]=FLAGS",
        help="compiler flags for a model or a pattern, as in 'gpt2-*=-O1 -v'; may be repeated",
    )
    common.add_timeout(parser)
    parser.add_argument(
        "--memory", metavar="SIZE", help="the limit for each call of the backend, such as 4GB"
    )


def add_running(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-o",
        "--out",
        metavar="FOLDER",
        help="where the reports and the stored results go; a second run resumes",
    )
    add("--fresh", action="store_true", help="do again what is stored in OUT")
    add("-j", "--jobs", type=int, metavar="N", help="how many models to try at once")
    add("--scheduler", metavar="ADDRESS", help="run on the Dask cluster with this scheduler")
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--markdown", action="store_true", help="print the whole report as Markdown")
    common.add_json(forms)  # type: ignore[arg-type]


def _flags(text: str) -> tuple[str, str, str]:
    where, equals, flags = text.partition("=")
    if not equals or not where or where.startswith("-"):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not like MODEL=FLAGS. For every model, write '*=FLAGS'"
        )
    model, _, backend = where.rpartition("@") if "@" in where else (where, "", "")
    return model, backend, flags


def flags_by_model(args: argparse.Namespace, backends: list[str]) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = {}
    for model, backend, flags in args.flags:
        for name in [backend] if backend else backends:
            own = found.setdefault(model, {})
            own[name] = f"{own.get(name, '')} {flags}"
    return found


@contextlib.contextmanager
def running(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """The options that `add_running` stands for, with the cluster connected."""
    with _cluster(args.scheduler) if args.scheduler else contextlib.nullcontext() as executor:
        yield {"out": args.out, "fresh": args.fresh, "jobs": args.jobs, "executor": executor}


def _cluster(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask. Get it with `pip install distributed`.") from error
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address} ({error}). Check the address."
        ) from error


def finish(result: Any, args: argparse.Namespace) -> int:
    if args.markdown:
        print(result.markdown(), end="")
    status = int(not result.ok) if args.markdown else common.finish(result, args)
    if result.files:
        print(f"The reports are in {result.files[0].parent}.", file=sys.stderr)
    return status


def run(args: argparse.Namespace) -> int:
    from onnxtool.zoo.schedule import targets
    from onnxtool.zoo.sweep import sweep

    if not (args.json or args.markdown):
        # The summary needs pandas, which can load while this thread waits for a worker to start.
        threading.Thread(target=importlib.import_module, args=["pandas"]).start()
    chosen = targets(common.backend(args) or [])
    with running(args) as options:
        result = sweep(
            args.source if len(args.source) > 1 else args.source[0],
            [target.backend for target in chosen],
            model=args.model,
            first=args.first,
            ops_only=args.ops_only,
            keep=args.keep,
            flags=flags_by_model(args, [target.name for target in chosen]),
            timeout=args.timeout,
            memory=args.memory,
            skip_deprecated=not args.deprecated,
            **options,
        )
    return finish(result, args)
