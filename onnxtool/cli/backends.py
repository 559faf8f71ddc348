"""List the backends with their versions, and how to get those that are missing."""

import argparse
import json

from onnxtool.cli import common
from onnxtool.core.display import text_table
from onnxtool.core.result import JSON_VERSION


def arguments(parser: argparse.ArgumentParser) -> None:
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from onnxtool.backends.catalog import table

    found = table()
    if args.json:
        print(json.dumps({"format_version": JSON_VERSION, "backends": found.to_dict("records")}, indent=2))
    else:
        print(text_table(found.assign(available=found.available.map({True: "yes", False: "no"}))))
        print('\nA backend can also be an op table (ops.csv) or a command ("mycc {model} -o {out}").')
    return 0
