"""Run a model, and find the nodes that fail or give wrong numbers."""

import argparse
import contextlib
import importlib
import threading
from collections.abc import Iterator
from typing import Any

from onnxtool.cli import common
from onnxtool.core import worker
from onnxtool.core.errors import OnnxToolError


def add_run_options(parser: argparse.ArgumentParser) -> None:
    common.add_inputs(parser)
    parser.add_argument(
        "--reference",
        metavar="NAME",
        help="onnxruntime (optimisations off), onnx (its evaluator) or a backend",
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        metavar="SHARE",
        help="the error allowed, as a share of a tensor's largest value (default: by its type)",
    )
    common.add_limits(parser)


def add_original(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--original", metavar="MODEL", help="the model that this one was quantized or converted from"
    )


def run_options(args: argparse.Namespace) -> dict[str, Any]:
    names = ("inputs", "seed", "reference", "tolerance", "timeout", "memory")
    return {name: getattr(args, name) for name in names} | {"shapes": dict(args.shape)}


@contextlib.contextmanager
def workers_starting(**modules: str) -> Iterator[None]:
    """Have each lane's worker import a module meanwhile: every process takes most of a second for onnx."""

    def start(lane: str, module: str) -> None:
        with contextlib.suppress(OnnxToolError):  # the first real job will meet it again
            worker.call(_import, module, lane=lane)

    threads = [threading.Thread(target=start, args=item, daemon=True) for item in modules.items()]
    for thread in threads:
        thread.start()
    yield
    for thread in threads:
        thread.join()


def _import(module: str) -> None:
    importlib.import_module(module)


def arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser)
    common.add_backend(parser)
    add_original(parser)
    add_run_options(parser)
    parser.add_argument("--errors", action="store_true", help="also print the error of every tensor")
    parser.add_argument(
        "--sensitivity", action="store_true", help="also print what each narrow node does to the outputs"
    )
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    with workers_starting(backend="onnx"):
        from onnxtool.core.display import text_table
        from onnxtool.diagnose.compare.verb import compare

    result = compare(args.model, common.backend(args), original=args.original, **run_options(args))
    status = common.finish(result, args)
    if args.errors and not args.json:
        table = result.errors.drop(columns="name")
        print("\n" + text_table(table, rows=len(table)))
    if args.sensitivity and not args.json:
        table = result.sensitivity.drop(columns="name")
        print("\n" + text_table(table, rows=len(table)))
    return status
