"""Run ONNX's node suite: which ops compile, run and give the right numbers on each backend."""

import argparse

from onnxtool.cli import common, sweep


def arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("ops", nargs="*", metavar="OP", help="only the cases of these ops")
    common.add_backend(parser, several=True, required=False)
    common.add_timeout(parser)
    parser.set_defaults(timeout=60.0)
    sweep.add_running(parser)


def run(args: argparse.Namespace) -> int:
    from onnxtool.zoo.matrix import matrix

    with sweep.running(args) as options:
        return sweep.finish(
            matrix(common.backend(args), ops=" ".join(args.ops), timeout=args.timeout, **options), args
        )
