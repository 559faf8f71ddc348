"""Find every node that stops a model from compiling, and why."""

import argparse

from onnxtool.cli import common


def arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser)
    common.add_backend(parser)
    common.add_timeout(parser)
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from onnxtool.diagnose.check import check

    return common.finish(check(args.model, args.backend, timeout=args.timeout), args)
