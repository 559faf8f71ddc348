"""Cut a piece out of a model: between tensors, or by node ids."""

import argparse
import re

from onnxtool.cli import common


def arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser)
    parser.add_argument(
        "-o", "--out", required=True, metavar="FILE", help="the file to write: .onnx, or .xml for IR"
    )
    for flag, default in (("inputs", "the model's inputs"), ("outputs", "the model's outputs")):
        parser.add_argument(
            f"--{flag}",
            nargs="+",
            action="extend",
            default=[],
            metavar="TENSOR",
            help=f"the {flag} of the piece (default: {default})",
        )
    parser.add_argument("--nodes", type=_ids, default=[], metavar="IDS", help="node ids, such as 3,7-12")


def _ids(text: str) -> list[range]:
    spans = [re.fullmatch(r"\s*(\d{1,7})\s*(?:-\s*(\d{1,7})\s*)?", part) for part in text.split(",")]
    ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans if span]
    if len(ranges) < len(spans) or not all(ranges):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of ids like 3,7-12")
    return ranges


def run(args: argparse.Namespace) -> int:
    from onnxtool.core.display import count, printable
    from onnxtool.model import load

    ids = [number for span in args.nodes for number in span]
    piece = load(args.model).cut(inputs=args.inputs, outputs=args.outputs, nodes=ids)
    path, graph = piece.save(args.out), piece.graph
    starts, ends = (", ".join(value.name for value in values) for values in (graph.inputs, graph.outputs))
    print(
        printable(f"Wrote {path}: {count(len(graph.nodes), 'node')}, from {starts or 'no input'} to {ends}")
    )
    return 0
