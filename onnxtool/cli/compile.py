"""Run a backend's compiler, with a live log.

Flags for the compiler follow `--`, as in: onnxtool compile model.onnx -b onnx-mlir -- -O3 --EmitObj
"""

import argparse
import sys

from onnxtool.cli import common
from onnxtool.core.display import printable


def arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser)
    common.add_backend(parser)
    parser.add_argument(
        "-o", "--out", default=".", help="a folder, or the path of the main file (default: this folder)"
    )
    common.add_shapes(parser)
    common.add_timeout(parser)
    common.add_json(parser)
    parser.add_argument("-q", "--quiet", action="store_true", help="do not print the log")


def run(args: argparse.Namespace) -> int:
    from onnxtool.backends.compile import Launch
    from onnxtool.core import progress

    options = {"out": args.out, "shapes": dict(args.shape), "timeout": args.timeout}
    with progress.shown():
        launch = Launch(args.model, common.backend(args), **options)
    with progress.watching(progress.Watcher(on_log=None if args.quiet else echo)):
        return common.finish(launch.run(), args)


def echo(text: str) -> None:
    lines = text.expandtabs().splitlines()
    print("\n".join(map(printable, lines)), file=sys.stderr, flush=True)
