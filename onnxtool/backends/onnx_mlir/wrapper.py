"""Runs onnx-mlir with the user's own arguments, in place of the project's `onnx-mlir.py` script."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from onnxtool.backends.build import Abandon
from onnxtool.backends.onnx_mlir import arguments, launchers
from onnxtool.backends.onnx_mlir.backend import LINUX_ONLY
from onnxtool.backends.transcript import Transcript
from onnxtool.core import files
from onnxtool.core.errors import InputError
from onnxtool.core.process import Outcome

_INPUTS = (".onnx", ".onnxtext", ".json", ".mlir")


def run(given: Sequence[str]) -> int:
    """The output goes to the current watcher. Returns the exit status, as a shell would give it."""
    words = [word for word in given if word != "--pull"]
    parsed = arguments.parse(words)
    if parsed.base and not Path(parsed.base).parent.is_dir():
        raise InputError(
            f"-o names the folder {Path(parsed.base).parent}, which does not exist. Make it first."
        )
    launcher = launchers.find(None, launchers.IMAGE)
    transcript = Transcript(timeout=None, quiet=True)
    launcher.fetch(transcript, again="--pull" in given)
    if isinstance(launcher, launchers.Container):
        outcome = _contained(launcher, transcript, parsed)
    else:
        outcome = launcher.run(transcript, words)
    code = outcome.exit_code or 0
    if code >= 1 << 31:  # a crash on Windows, which Python can pass on only as a signed number
        return code - (1 << 32)
    return 128 - code if code < 0 else code


def _contained(launcher: launchers.Container, transcript: Transcript, parsed: arguments.Arguments) -> Outcome:
    words: list[str | Path] = []
    models = []
    for word in parsed.words:
        option, _, value = word.partition("=") if word.startswith("-") else ("", "", word)
        if value.endswith(_INPUTS) and os.path.isfile(value):
            models += [] if option else [Path(value)]
            words += [option, Path(value)] if option else [Path(value)]
        else:
            words.append(word)
    if not models:  # `--version`, or a missing file, on which the compiler has its own words
        return launcher.run(transcript, words)
    model = next((path for path in models if path.suffix != ".json"), models[-1])
    base = Path(parsed.base or model.with_suffix("")).absolute()
    suffix = arguments.TARGETS[parsed.target or "--EmitLib"]
    # The command line is the compiler's own, by which this is the file that the user asks for.
    output = files.Output(base.parent, named=base.name + suffix, maker="compile", protect=models)
    with contextlib.suppress(Abandon), output.staged() as stage:
        transcript.aliases[str(stage)] = str(base.parent)
        outcome = launcher.run(transcript, words, stage / base.name)
        if not outcome.ok:
            raise Abandon
    is_binary = not suffix.endswith(".mlir")
    if outcome.ok and is_binary and sys.platform != "linux":
        transcript.say(f"Warning: {LINUX_ONLY}")
    return outcome
