"""Measure how long a model takes, and which nodes take that time."""

import argparse

from onnxtool.cli import common


def arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser)
    common.add_backend(parser)
    common.add_inputs(parser)
    parser.add_argument(
        "--runs", type=int, metavar="N", help="how many to time (default: two seconds' worth, from 3 to 30)"
    )
    common.add_limits(parser)
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from onnxtool.diagnose.profile.verb import profile

    options = {name: getattr(args, name) for name in ("inputs", "seed", "runs", "timeout", "memory")}
    return common.finish(profile(args.model, common.backend(args), shapes=dict(args.shape), **options), args)
