"""Rewrite a model until the backend compiles it and gives the original's numbers."""

import argparse

from onnxtool.cli import common
from onnxtool.cli.compare import add_original, add_run_options, run_options
from onnxtool.core.errors import InputError


def arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser)
    common.add_backend(parser, several=True)
    parser.add_argument("-o", "--out", metavar="FILE", help="where to write the model, once it has passed")
    parser.add_argument(
        "--partial", action="store_true", help="write it even if problems are left or a test is missing"
    )
    add_original(parser)
    add_run_options(parser)
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from onnxtool.model import load
    from onnxtool.repair.fix import fix

    model = load(args.model)
    original = load(args.original) if args.original else None
    model.graph.protect(original.graph.files if original else [])
    wants_ir = bool(args.out) and args.out.lower().endswith(".xml")
    if args.out and not wants_ir:
        model.graph.output(args.out, external_data=model.graph.has_sidecar)  # refuses before the slow work
    result = fix(model, common.backend(args), original=original, **run_options(args))
    if args.out and (result.ok or args.partial):
        if wants_ir != ((suffix := result.model.graph.suffix) == ".xml"):
            kind = "ONNX" if wants_ir else "OpenVINO IR, since only that can mark nodes to stay in float32"
            raise InputError(f"The mended model is {kind}. Give `-o` a name that ends in {suffix}.")
        result.notes.append(f"Wrote {result.save(args.out)}.")
    elif args.out:
        result.notes.append("Nothing was written. Add `--partial` for the model as far as it got.")
    elif result.history:
        result.notes.append("Nothing was written. Add `-o FILE` for the model.")
    return common.finish(result, args)
