"""Find every node that stops a model from compiling, and why.

To see where it runs, with a row for each installed backend: onnxtool check model.onnx -b all
"""

import argparse

from onnxtool.cli import common


def arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser)
    common.add_backend(parser, several=True)
    common.add_shapes(parser)
    common.add_limits(parser)
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from onnxtool.diagnose.check.verb import check

    backends = common.backend(args)
    backend = backends if backends[1:] else backends[0]
    return common.finish(
        check(args.model, backend, shapes=dict(args.shape), timeout=args.timeout, memory=args.memory), args
    )
