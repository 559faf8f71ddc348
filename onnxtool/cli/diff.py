"""List the nodes that were added, removed and changed between two models."""

import argparse

from onnxtool.cli import common
from onnxtool.core import files
from onnxtool.core.display import printable, text_table


def arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser, "before")
    common.add_model(parser, "after")
    parser.add_argument(
        "-o", "--out", metavar="FILE", help="write both pictures and the table to an .html file"
    )
    parser.add_argument("--all", action="store_true", help="list every change, however many there are")
    parser.add_argument(
        "--no-weights", action="store_true", help="compare large weights by type and shape only"
    )
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from onnxtool.diagnose.diff.verb import diff

    if args.out:
        files.named(args.out).check()
    result = diff(args.before, args.after, weights=not args.no_weights)
    if args.out:
        result.save(args.out)
    if args.all and not (args.json or result.ok):
        print(f"{printable(result.headline)}\n\n{text_table(result.changes, rows=len(result.changes))}")
        return 1
    return common.finish(result, args)
