"""Convert a model to another format.

Without --out, or with `--out -`, a format that is text is printed. `onnxtool converters` lists the formats.
"""

import argparse
import collections.abc
import inspect
import sys
import types
import typing
from typing import Annotated, Any, Literal

from onnxtool.cli import common
from onnxtool.core.display import printable
from onnxtool.core.errors import InputError

RAW = True  # the flags are the converters' options, and listing those would slow every other command


def run(words: list[str]) -> int:
    from onnxtool.converters.convert import convert

    args = _parser().parse_args(words)
    options = {key.removeprefix("option_"): v for key, v in vars(args).items() if key.startswith("option_")}
    if args.shape:
        options["shapes"] = dict(args.shape)
    out = None if args.out == "-" else args.out
    result = convert(args.model, args.to, out=out, **options)
    if out is not None or not result.ok:
        return common.finish(result, args)
    if result.text is None or args.json:
        raise InputError(f"Say where to write the {result.target} model, with --out.")
    if sys.stdout.isatty():
        print("\n".join(map(printable, result.text.split("\n"))), end="")
    else:
        sys.stdout.buffer.write(result.text.encode())
    lost = [f"{file.name} was not written; give --out to get it." for file in result.files[1:]]
    for note in (*result.notes, *lost):
        print("onnxtool:", printable(note), file=sys.stderr)
    return 0


def _parser() -> argparse.ArgumentParser:
    from onnxtool.converters import catalog

    parser = argparse.ArgumentParser(prog="onnxtool convert", description=__doc__, allow_abbrev=False)
    common.add_model(parser)
    targets = ", ".join(sorted({converter.target for converter in catalog.converters()}))
    parser.add_argument("-t", "--to", required=True, metavar="FORMAT", help=targets)
    parser.add_argument("-o", "--out", metavar="PATH", help="the file or folder to write")
    common.add_shapes(parser)
    common.add_json(parser)
    taken = {"shapes", "help", "to", "out", "json", "shape"}
    for converter in catalog.converters():
        group = parser.add_argument_group(f"{' or '.join(converter.formats)} to {converter.target}")
        parameters = inspect.signature(converter.write, eval_str=True).parameters
        for name in converter.defaults():
            if name not in taken:
                taken.add(name)
                flag = "--" + name.replace("_", "-")
                group.add_argument(flag, dest=f"option_{name}", **_settings(parameters[name]))
    return parser


def _settings(parameter: inspect.Parameter) -> dict[str, Any]:
    """How argparse should read an option. One that is not given is left out, so its default holds."""
    kind, about, default = parameter.annotation, "", parameter.default
    if typing.get_origin(kind) is Annotated:
        kind, about, *_ = typing.get_args(kind)
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        kind = typing.get_args(kind)[0]
    if kind is parameter.empty:
        kind = type(default)
    if default not in (parameter.empty, None, (), "") and kind is not bool:
        about = f"{about} (default: {default})"
    settings = {"help": str(about).replace("%", "%%"), "default": argparse.SUPPRESS}
    if kind is bool:
        return settings | {"action": argparse.BooleanOptionalAction}
    if typing.get_origin(kind) is Literal:
        return settings | {"choices": typing.get_args(kind), "type": type(typing.get_args(kind)[0])}
    if typing.get_origin(kind) in (list, tuple, collections.abc.Sequence, collections.abc.Iterable):
        settings, kind = settings | {"action": "append"}, typing.get_args(kind)[0]
    return settings | {"type": kind if kind in (int, float) else str, "metavar": parameter.name.upper()}
