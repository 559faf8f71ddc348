"""Parses the command line and turns errors into messages and exit statuses."""

import argparse
import contextlib
import importlib
import importlib.metadata
import pkgutil
import signal
import sys
import traceback
from collections.abc import Sequence

from onnxtool import cli
from onnxtool.core import streams
from onnxtool.core.display import printable
from onnxtool.core.errors import OnnxToolError

_NOT_COMMANDS = ("main", "common")


class _Paragraphs(argparse.HelpFormatter):
    """Keeps a docstring's paragraphs apart."""

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        fill = super()._fill_text
        return "\n\n".join(fill(paragraph, width, indent) for paragraph in text.split("\n\n"))


def main(argv: Sequence[str] | None = None) -> int:
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with streams.tolerant():
        try:
            try:
                return _run(list(sys.argv[1:] if argv is None else argv))
            finally:
                sys.stdout.flush()  # while a full disk can still change the status
        except OnnxToolError as error:
            said = "onnxtool: " + "\n".join(map(printable, str(error).split("\n")))
        except KeyboardInterrupt as stop:
            said = _found(stop) + "onnxtool: interrupted"
        except Exception:  # left to Python, the status would be 1, which says that the model has problems
            said = traceback.format_exc().rstrip()
        finally:
            signal.signal(signal.SIGTERM, previous)
        with contextlib.suppress(OnnxToolError):
            print(said, file=sys.stderr)
    return 2


def _found(stop: KeyboardInterrupt) -> str:
    """What a search had found. It cannot go on from there, as it can in a notebook."""
    from onnxtool.core.result import GO_ON

    if (result := getattr(stop, "result", None)) is None:
        return ""
    result.notes = [note for note in result.notes if note != GO_ON]
    return f"{result!r}\n\n"


def _run(words: list[str]) -> int:
    """Each other module here is a command: its docstring is the help, with `arguments` and `run`.

    A module that sets `RAW = True` has no `arguments`, and its `run` takes the words as they were typed.
    """
    modules = {m.name.replace("_", "-"): m.name for m in pkgutil.iter_modules(cli.__path__)}
    names = [name for name in modules if name not in _NOT_COMMANDS]
    if words and words[0] in names:
        names = words[:1]  # importing the others would only slow this one down
    commands = {name: importlib.import_module(f"onnxtool.cli.{modules[name]}") for name in names}

    parser = argparse.ArgumentParser(
        prog="onnxtool",
        description="Which nodes of a model fail on a backend, why, and what makes the model work.",
        epilog="New here? `onnxtool lab` opens the tutorials, and `onnxtool COMMAND --help` tells more.\n\n"
        "Exit status: 0 fine, 1 problems found, 2 could not do the job.",
        formatter_class=_Paragraphs,
    )
    parser.add_argument("--version", action="version", version=importlib.metadata.version("onnxtool-jupyter"))
    choices = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in commands.items():
        about = module.__doc__ or ""
        own = choices.add_parser(
            name, help=about.splitlines()[0], description=about, formatter_class=_Paragraphs
        )
        if not getattr(module, "RAW", False):
            module.arguments(own)
    if not words:
        parser.print_help(sys.stderr)
        return 2
    if getattr(commands.get(words[0]), "RAW", False):
        return commands[words[0]].run(words[1:])
    # argparse would take a backend's flags for the model.
    has_backend = words[0] in commands and choices.choices[words[0]].get_default("backend_flags") is not None
    split = words.index("--") if has_backend and "--" in words else len(words)
    args = parser.parse_args(words[:split])
    args.backend_flags = words[split + 1 :]
    return commands[args.command].run(args)
