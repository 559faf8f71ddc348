"""Stand in for onnx-mlir's check-onnx-model-zoo.py, with its flags.

ONNX_MLIR_HOME says where the compiler is. With VERBOSE set, each result is printed as it arrives.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from typing import TYPE_CHECKING

from onnxtool.cli import sweep as shared
from onnxtool.core.display import printable

if TYPE_CHECKING:
    from onnxtool.zoo.records import Row


def arguments(parser: argparse.ArgumentParser) -> None:
    modes = parser.add_mutually_exclusive_group(required=True)
    modes.add_argument("-m", "--model", help="print this model's header and graph")
    modes.add_argument(
        "-z",
        "--model_zoo",
        nargs="?",
        const=".",
        metavar="SOURCE",
        help="sweep the clone of the zoo that you are in, or SOURCE, and print the report as Markdown",
    )
    add = parser.add_argument
    add("-p", "--print_set_of_ops", action="store_true", help="only the set of ops; with -z, compile nothing")
    add("-s", "--single_model", metavar="NAME", help="only this model of the zoo")
    add("-c", "--model_count", type=int, default=-1, metavar="N", help="only the first N models")
    add("-k", "--keep_model", action="store_true", help="keep what is downloaded, outside the clone")
    add("-b", "--backend", default="onnx-mlir", metavar="NAME", help="another backend than onnx-mlir")
    shared.add_limits(parser)
    shared.add_running(parser)


def run(args: argparse.Namespace) -> int:
    return _sweep(args) if args.model is None else _show(args)


def _show(args: argparse.Namespace) -> int:
    from onnxtool.model import load
    from onnxtool.zoo.examine import ops_of

    model = load(args.model)
    print(f"{{{', '.join(map(repr, ops_of(model.graph)))}}}" if args.print_set_of_ops else model.text())
    return 0


def _sweep(args: argparse.Namespace) -> int:
    from onnxtool.zoo import schedule
    from onnxtool.zoo.sweep import sweep

    target = schedule.targets(args.backend)[0]
    following = schedule.following(_tell) if os.environ.get("VERBOSE") else contextlib.nullcontext()
    with shared.running(args) as options, following:
        result = sweep(
            args.model_zoo,
            target.backend,
            model=args.single_model,
            first=args.model_count if args.model_count > 0 else None,
            ops_only=args.print_set_of_ops,
            keep=args.keep_model,
            flags=shared.flags_by_model(args, [target.name]),
            timeout=args.timeout,
            memory=args.memory,
            **options,
        )
    args.markdown = not args.json
    return shared.finish(result, args)


def _tell(rows: list[Row]) -> None:
    for row in rows:
        verdict = row.verdict
        how = "predicted" if verdict.evidence == "table" else f"{verdict.seconds:.1f} s"
        title = f"{' '.join([row.entry.name, *row.flags])}: {verdict.status} ({how})"
        lines = [title, *(f"  {line}" for line in (verdict.detail or verdict.error).splitlines())]
        print(*map(printable, lines), sep="\n", file=sys.stderr)
