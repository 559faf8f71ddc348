"""Cut the smallest model that still fails, for each fault, and write a bug report."""

import argparse

from onnxtool.cli import common
from onnxtool.cli.compare import add_run_options, run_options, workers_starting


def arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser)
    common.add_backend(parser)
    parser.add_argument("-o", "--out", metavar="FOLDER", help="where to write the bug reports")
    parser.add_argument("--node", type=int, metavar="ID", help="only the fault of this node")
    parser.add_argument(
        "--random-weights",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="write random weights and inputs (the default), or else your own",
    )
    add_run_options(parser)
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    with workers_starting(backend="onnx", shapes="onnxtool.graph.analysis.symbolic"):
        import pandas  # noqa: F401  # the table needs it, and now there is time to spare

        from onnxtool.diagnose.reduce.verb import reduce

    options = {"out": args.out, "node": args.node, "random_weights": args.random_weights}
    result = reduce(args.model, common.backend(args), **options, **run_options(args))
    if result.reproducers and args.out is None:
        result.notes.append("Nothing was written. Add `-o FOLDER` for the files.")
    return common.finish(result, args)
