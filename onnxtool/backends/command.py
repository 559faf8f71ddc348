"""`Command`: any compiler that has a command line, as a backend."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import signal
from dataclasses import replace
from pathlib import Path

from onnxtool.backends.base import Named
from onnxtool.backends.build import Build, Flags, split_flags
from onnxtool.backends.links import Linker, faulting_lines
from onnxtool.backends.program import Program, stamp
from onnxtool.core import cleanup, shell
from onnxtool.core.errors import BackendError, InputError
from onnxtool.core.process import Outcome

_FIELD = re.compile(r"\{(model|out|folder|flags)\}")
_NEAR_FIELD = re.compile(
    r"(?i)(?<!\$)\{ *(?:model|onnx|in|input|out|output|folder|dir|flags)(?:_?(?:dir|path|file))? *\}"
)
_SHELL = re.compile(r"\|\|?|&&?|;|<|[12&]?>>?.*")
# A script passes on the crash of the compiler that it started as 128 plus the signal.
_CRASHES = {128 + s: s for s in (signal.SIGILL, signal.SIGABRT, signal.SIGFPE, signal.SIGSEGV)}


class Command(Program):
    """A compiler given by its command, as in `Command("mycc {model} -o {out}")`. Exit status 0 is success.

    `{model}` is the ONNX file, `{out}` the path of the output, and `{folder}` the folder that holds it.
    Flags go where `{flags}` stands, or else at the end. No shell is involved.
    It runs in the user's working folder.
    """

    is_stable = False
    causes = (
        (r"(?i)opset", "opset"),
        (r"(?i)\b(d|data ?|element )type|precision", "dtype"),
        (r"(?i)attribute", "attribute"),
        (r"(?i)\brank|shape|dimension", "shape"),
        (r"(?i)(unsupported|unknown|unimplemented) (op|layer|node)|\bop\w* .*not (supported|impl)", "op"),
    )

    def __init__(self, command: Flags, *, name: str | None = None) -> None:
        self._words = split_flags(command)
        for field in _NEAR_FIELD.findall(" ".join(self._words)):
            if not _FIELD.fullmatch(field):
                raise InputError(
                    f"There is no field {field}. Use {{model}}, {{out}}, {{folder}} or {{flags}}."
                )
        if not any("{model}" in word for word in self._words[1:]):
            raise InputError('Say where the model goes with {model}, as in "mycc {model} -o {out}".')
        if signs := list(filter(_SHELL.fullmatch, self._words)):
            raise InputError(f"No shell runs the command, so {signs[0]} means nothing. Put it in a script.")
        if re.match(r"\w+=", self._words[0]):
            raise InputError(f"No shell runs the command. To set {self._words[0]}, put `env` before it.")
        self._words = list(map(os.path.expanduser, self._words))
        self.name = name or Path(self._words[0]).name

    def prepare(self) -> None:
        self._program()

    def _program(self) -> str:
        if found := shutil.which(self._words[0]):
            return os.path.abspath(found)
        raise BackendError(
            f"Cannot find the program {self._words[0]}. Give its path, and check that it is executable."
        )

    def identity(self) -> str:
        # In `python mycc.py {model}`, the compiler is the script.
        files = [self._program(), *filter(os.path.isfile, self._words[1:])]
        return " ".join([shlex.join([*self._words, *self.flags]), *map(stamp, files)])

    def is_product(self, suffix: str) -> bool:
        return any("{out}" in word for word in self._words) and bool(re.fullmatch(r"\.\d*[a-z]\w*", suffix))

    def build(self, build: Build) -> Outcome:
        if not build.throwaway and any(re.search(r"\{(out|folder)\}", word) for word in self._words):
            outcome = self._launch(build, build.model)
            if outcome.ok and not any(build.folder.iterdir()):
                build.notes.append(f"{self.name} exited with 0 but wrote no file. Read its log.")
            return outcome
        # A compiler that is not told where to write does so beside its input, so it gets a copy.
        with cleanup.scratch() as folder:
            model = folder / f"{build.stem}.onnx"
            build.graph.write(model)
            given = set(folder.iterdir())
            build.aliases[str(model)] = model.name if build.throwaway else build.translate(str(build.model))
            outcome = self._launch(build, model)
            for made in set(folder.iterdir()) - given:
                shutil.move(made, build.folder)
        return outcome

    def _launch(self, build: Build, model: Path) -> Outcome:
        fields = {
            "model": str(model),
            "out": str(build.folder / f"{build.stem}{build.suffix}"),
            "folder": str(build.folder),
            "flags": shell.join(self.flags),
        }
        argv: list[str] = []
        for word in self._words:
            argv += self.flags if word == "{flags}" else [_FIELD.sub(lambda field: fields[field[1]], word)]
        placed = any("{flags}" in word for word in self._words)
        outcome = build.run(argv if placed else [*argv, *self.flags])
        if crash := _CRASHES.get(outcome.exit_code or 0):
            return replace(outcome, status="crash", message=f"{outcome.message}, as after {crash.name}")
        return outcome

    def named(self, build: Build, outcome: Outcome) -> Named:
        surely, linker = super().named(build, outcome).surely, Linker(build.graph)
        ops = dict.fromkeys(op for line in faulting_lines(outcome) for op in linker.ops(line))
        return Named(surely, surely or [node for op in ops for node in linker.by_op[op]])
