"""The two things on onnx-mlir's command line that decide what it writes: the target and `-o`."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from onnxtool.core.errors import InputError, did_you_mean

# Each target, the default first, with the suffix of its main file.
TARGETS = {
    "--EmitLib": ".so",
    "--EmitObj": ".o",
    "--EmitJNI": ".jar",
    "--EmitMLIR": ".onnx.mlir",
    "--EmitONNXBasic": ".onnx.mlir",
    "--EmitONNXIR": ".onnx.mlir",
    "--EmitLLVMIR": ".onnx.mlir",
}


class Arguments(NamedTuple):
    target: str | None
    base: str | None  # the value of `-o`
    words: list[str]  # all but `-o`


def parse(given: Sequence[str]) -> Arguments:
    """Refuses what the compiler passes over: it takes the last of two, and ignores `-o dir/`."""
    targets, bases, words = [], [], []
    rest = iter(given)
    for word in rest:
        option, equals, value = word.partition("=")
        if option in ("-o", "--o"):
            bases.append(value if equals else next(rest, ""))
            continue
        words.append(word)
        if word.startswith(("-Emit", "--Emit")):
            targets.append("--" + word.lstrip("-"))
    if wrong := [target for target in targets if target not in TARGETS]:
        near = did_you_mean(wrong[0], TARGETS)
        raise InputError(f"There is no target {wrong[0]}.{near} Choose from: {', '.join(TARGETS)}.")
    if len(targets) > 1:
        raise InputError(f"Give one target, not {' and '.join(targets)}.")
    if len(bases) > 1:
        raise InputError("Give -o once only.")
    for base in bases:
        if base.startswith("-") or os.path.basename(base) in ("", ".", "..") or os.path.isdir(base):
            raise InputError(f"-o takes a file's path without its suffix, such as build/net, not {base!r}.")
    return Arguments(next(iter(targets), None), next(iter(bases), None), words)
