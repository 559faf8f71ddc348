"""Cut a model into stages, so that the CPU runs the nodes that the backend cannot."""

import argparse

from onnxtool.cli import common
from onnxtool.cli.compare import add_run_options, run_options


def arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser)
    common.add_backend(parser)
    parser.add_argument("-o", "--out", metavar="FOLDER", help="where to write the stages and their script")
    parser.add_argument("--partial", action="store_true", help="write them even if the chain is not verified")
    parser.add_argument("--picture", metavar="FILE", help="draw the stages: .svg, .png, .dot or .html")
    add_run_options(parser)
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from onnxtool.draw.saving import picture_format
    from onnxtool.model import load
    from onnxtool.repair.chain import Folder
    from onnxtool.repair.split import split

    model = load(args.model)
    if args.out:  # these two refuse before the slow work
        Folder(args.out, model.graph.files).check(["run.py", "stage_0.onnx"])
    if args.picture:
        picture_format(args.picture)
    result = split(model, common.backend(args), **run_options(args))
    if args.out and (result.ok or args.partial):
        result.notes.append(f"Wrote {result.save(args.out)}.")
    elif args.out:
        result.notes.append("Nothing was written. Add `--partial` for the stages as they are.")
    else:
        result.notes.append("Add `-o FOLDER` for the stages.")
    if args.picture:
        result.notes.append(f"Wrote {result.save_picture(args.picture)}.")
    return common.finish(result, args)
