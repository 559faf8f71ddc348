"""Run a model, and find the nodes that fail or give wrong numbers."""

import argparse
from typing import Any

from onnxtool.cli import common


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--inputs", metavar="PATH", help="an .npz file or an ONNX test-data folder; the rest is made up"
    )
    common.add_shapes(parser)
    parser.add_argument("--seed", type=int, default=0, help="for the inputs that are made up (default: 0)")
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
    common.add_timeout(parser)


def run_options(args: argparse.Namespace) -> dict[str, Any]:
    names = ("inputs", "seed", "reference", "tolerance", "timeout")
    return {name: getattr(args, name) for name in names} | {"shapes": dict(args.shape)}


def arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser)
    common.add_backend(parser)
    add_run_options(parser)
    parser.add_argument("--errors", action="store_true", help="also print the error of every tensor")
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from onnxtool.core.display import text_table
    from onnxtool.diagnose.compare import compare

    result = compare(args.model, args.backend, **run_options(args))
    status = common.finish(result, args)
    if args.errors and not args.json:
        table = result.errors.drop(columns="name")
        print("\n" + text_table(table, rows=len(table)))
    return status
