"""Find every node that stops a model from compiling, and why."""

import argparse

from onnxtool.cli import common


def arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser)
    common.add_backend(parser, several=True)
    common.add_shapes(parser)
    common.add_timeout(parser)
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from onnxtool.diagnose.check.verb import check

    backend = args.backend if len(args.backend) > 1 else args.backend[0]
    return common.finish(check(args.model, backend, shapes=dict(args.shape), timeout=args.timeout), args)
