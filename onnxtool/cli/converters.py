"""List the converters by source and target, or the handlers of one."""

import argparse
import json

from onnxtool.cli import common
from onnxtool.core.display import text_table
from onnxtool.core.result import JSON_VERSION


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="a converter, to list its handlers")
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from onnxtool.converters import catalog
    from onnxtool.core.registry import Registry

    table = (catalog.get(args.name).handlers or Registry("")).table() if args.name else catalog.table()
    if args.json:
        rows = table.astype(object).where(table.notna(), None).to_dict("records")
        print(
            json.dumps(
                {"format_version": JSON_VERSION, "handlers" if args.name else "converters": rows}, indent=2
            )
        )
    else:
        print(text_table(table, rows=len(table)) if len(table) else f"{args.name} does not go node by node.")
    return 0
