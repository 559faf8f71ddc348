"""Print a model as text, or draw it."""

import argparse
import sys

from onnxtool.cli import common


def arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser)
    parser.add_argument("-o", "--out", metavar="FILE", help="draw it into an .svg, .png, .dot or .html file")
    common.add_backend(parser, required=False)
    parser.add_argument("--boxes", type=int, metavar="N", help="unfold up to this many boxes (400 at most)")
    parser.add_argument("--shapes", action="store_true", help="infer the shapes on the edges")


def run(args: argparse.Namespace) -> int:
    from onnxtool.core import files, progress
    from onnxtool.core.display import printable
    from onnxtool.core.errors import InputError
    from onnxtool.draw import layout

    if args.out is None and (args.backend or args.shapes or args.boxes is not None):
        raise InputError("--backend, --boxes and --shapes are for a picture. Add -o FILE.svg.")
    if args.out is not None:
        layout.warm_up()

    from onnxtool.draw.saving import picture_format, save
    from onnxtool.draw.view import View
    from onnxtool.graph.analysis.validation import faults
    from onnxtool.model import load

    if args.out is not None:
        picture_format(args.out)  # before any slow work
    with progress.shown():
        model = load(args.model)
        if args.out is not None:
            files.named(args.out, protect=model.graph.files).check()
        problems = list(faults(model.graph))
        verdict = None
        if args.backend:
            from onnxtool.diagnose.check.verb import check

            verdict = check(model, common.backend(args))
            problems = list(dict.fromkeys(problems + verdict.findings))
        if args.out is not None:
            view = View.still(model.graph, problems, args.boxes, args.shapes)
            view.verdict = verdict
            save(view, args.out, model.title)
    if args.out is None:
        print(model.text())
    for message in list(dict.fromkeys(problem.message for problem in problems))[:20]:
        print(f"problem: {printable(message)}", file=sys.stderr)
    return 1 if problems else 0
