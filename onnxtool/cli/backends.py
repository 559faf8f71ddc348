"""List the backends with their versions, and how to get those that are missing.

A container engine is contacted only if you name the backend that needs it: onnxtool backends onnx-mlir
"""

import argparse
import json

from onnxtool.cli import common
from onnxtool.core.display import text_table
from onnxtool.core.result import JSON_VERSION


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these backends")
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from onnxtool.backends.catalog import table

    found = table(args.names)
    if args.json:
        print(json.dumps({"format_version": JSON_VERSION, "backends": found.to_dict("records")}, indent=2))
    else:
        words = {True: "yes", False: "no", None: "maybe"}
        print(text_table(found.assign(available=[words[answer] for answer in found.available])))
        print('\nA backend can also be an op table (ops.csv) or a command ("mycc {model} -o {out}").')
    return 0
