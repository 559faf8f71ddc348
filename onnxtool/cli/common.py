"""The arguments and the output that commands share."""

import argparse
import json
from typing import Any

from onnxtool.core.errors import InputError
from onnxtool.core.result import Result
from onnxtool.core.worker import TIMEOUT


def add_model(parser: argparse.ArgumentParser, name: str = "model") -> None:
    parser.add_argument(name, help="an ONNX file, an OpenVINO .xml file, a URL or hf://owner/repo/file")


def add_backend(parser: argparse.ArgumentParser, *, several: bool = False, required: bool = True) -> None:
    """With it come `--python`, and the backend's flags after `--`. `backend` puts the three together."""
    parser.add_argument(
        "-b",
        "--backend",
        required=required,
        action="append" if several else "store",
        metavar="NAME",
        help="a name from `onnxtool backends`, with an optional :DEVICE; the path of an op table; or a "
        'command such as "mycc {model}"' + ("; may be repeated" if several else ""),
    )
    parser.add_argument("--python", metavar="PATH", help="another interpreter, whose runtime is to be used")
    parser.set_defaults(backend_flags=[])
    parser.epilog = "Whatever follows `--` goes to the backend as its flags."


def backend(args: argparse.Namespace) -> Any:
    """The backend, or the list of them if the command takes several; None if none was named."""
    if not (args.backend_flags or args.python):
        return args.backend
    from onnxtool.backends import catalog

    several = isinstance(args.backend, list)
    if not args.backend or (several and len(args.backend) > 1):
        raise InputError("`--python`, and flags after `--`, belong to one backend. Name exactly one with -b.")
    made = catalog.backend(
        args.backend[0] if several else args.backend, flags=args.backend_flags, python=args.python
    )
    return [made] if several else made


def add_limits(parser: argparse.ArgumentParser) -> None:
    add_timeout(parser)
    parser.add_argument(
        "--memory", metavar="SIZE", help="the limit for each call of the backend, such as 4GB"
    )


def add_timeout(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--timeout",
        type=positive,
        default=TIMEOUT,
        metavar="SECONDS",
        help="the limit for each call of the backend (default: %(default)g)",
    )


def add_shapes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="NAME=SIZE",
        help="a dimension (batch=1) or a whole input (x=1x3x224x224); may be repeated",
    )


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--inputs",
        metavar="PATH",
        help="an .npz file, a folder of them, or an ONNX test-data folder; the rest is made up",
    )
    add_shapes(parser)
    parser.add_argument("--seed", type=int, default=0, help="for the inputs that are made up (default: 0)")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def positive(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"{text} is not above 0")
    return float(text)


def _shape(text: str) -> tuple[str, Any]:
    name, _, size = text.rpartition("=")
    from onnxtool.graph.sizes import parse_size

    if not name or (parsed := parse_size(size)) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is neither like batch=1 nor like x=1x3x224x224")
    return name, parsed


def finish(result: Result, args: argparse.Namespace) -> int:
    """Print a result and return its exit status."""
    print(json.dumps(result.to_dict(), indent=2, default=str) if args.json else result)
    if result.incomplete:
        return 2
    return 0 if result.ok else 1
