"""The onnx-mlir backend."""

from __future__ import annotations

import functools
import os
import re
import sys
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from onnxtool.backends.base import Feeds, Named
from onnxtool.backends.build import Build
from onnxtool.backends.onnx_mlir import arguments, driver, launchers, log
from onnxtool.backends.onnx_mlir.arguments import TARGETS
from onnxtool.backends.onnx_mlir.launchers import Absent, Container, Launcher
from onnxtool.backends.program import Program
from onnxtool.backends.tables.table import OpTable
from onnxtool.backends.transcript import Transcript
from onnxtool.core import cleanup, progress, worker
from onnxtool.core.errors import BackendError, InputError
from onnxtool.core.files import PathLike
from onnxtool.core.problems import Problem
from onnxtool.core.process import Outcome
from onnxtool.graph.graph import Graph

TABLE = Path(__file__).with_name("support.json")
LINUX_ONLY = "The container builds for Linux: this binary will not run on macOS, Windows or another system."
_FROM_HOME = """import os

if home := os.environ.get("ONNX_MLIR_HOME"):
    os.environ["PATH"] = os.pathsep.join([os.path.join(home, "bin"), *os.get_exec_path()])

"""


class OnnxMlir(Program):
    """The onnx-mlir compiler. Where there is none, `check` predicts from a table.

    `compiler` is its path or build folder, `"docker"`, `"podman"`, or `"table"` to predict in any case. By
    default it is sought in ONNX_MLIR_HOME, on PATH, and then through a container engine. `compile` pulls
    `image` if it is missing; `pull=True` pulls it anew, for `check` too.
    """

    name = "onnx-mlir"
    driver = driver
    product = ".so"
    refuses_by_crashing = True
    causes = (
        (r"failed to legalize operation 'onnx\.\w+V\d+'", "opset"),
        (r"(?i)(operand|result) #\d+ must be|unsupported (data |element )?type|'(arith|math)\.", "dtype"),
        (r"(?i)attribute", "attribute"),
        (r"(?i)known at compile time|dynamic (axes|dimensions)", "constant"),
        (r"failed to legalize operation 'onnx\.|onnx\.Custom", "op"),
        (r"(?i)shape|\bdim(ension)?\b|broadcast|rank", "shape"),
    )

    def __init__(
        self, compiler: PathLike | None = None, *, image: str = launchers.IMAGE, pull: bool = False
    ) -> None:
        if image.startswith("-"):
            raise InputError(f"{image!r} is not the name of an image.")
        self._compiler = None if compiler is None else os.fspath(compiler)
        self._image, self._pull = image, pull

    @staticmethod
    def run_library(
        path: PathLike, inputs: Feeds, *, timeout: float | None = worker.TIMEOUT
    ) -> dict[str, Any]:
        """Run a library that `--EmitLib` built, in another process, and return its outputs by name."""
        outcome = worker.call(
            _run_library, str(Path(path).expanduser().absolute()), dict(inputs), timeout=timeout
        )
        if not outcome.ok:
            raise BackendError(f"{path} did not run: {outcome.text[-1000:]}")
        return outcome.value

    @cached_property
    def _found(self) -> Launcher | Absent:
        if self._compiler == "table":
            return Absent("onnx-mlir:table only predicts. Use onnx-mlir to compile.")
        try:
            launcher = launchers.find(self._compiler, self._image)
        except Absent as absent:
            return absent
        if self._pull:
            launcher.fetch(Transcript(timeout=None), again=True)
        return launcher

    @property
    def _ready(self) -> Launcher | None:
        return self._found if isinstance(self._found, Launcher) and self._found.ready else None

    def _launcher(self, build: Build) -> Launcher:
        if isinstance(self._found, Absent):
            raise BackendError(str(self._found))
        if build.throwaway and not self._found.ready:
            raise BackendError(f"{self._image} is not pulled. Compile once, or use OnnxMlir(pull=True).")
        self._found.fetch(build)
        return self._found

    def prepare(self) -> None:
        if self._ready:
            self.notes = ()
        else:
            predicted = "onnx-mlir was not run, so its verdict is a prediction from a table."
            self.notes = (f"{predicted} {self._lack()}".strip(),)

    def _lack(self) -> str:
        if isinstance(self._found, Absent):
            return "" if self._compiler else str(self._found)
        return "To measure instead, pull the image: `onnxtool onnx-mlir --pull --version`."

    def why_unlisted(self) -> str:
        if self._compiler or launchers.is_local() or not (engines := launchers.engines()):
            return ""
        return f"It is not installed, and {' or '.join(engines)} was not asked whether it can run it."

    def about(self) -> str:
        return self._ready.about() if self._ready else f"`check` predicts from a table. {self._lack()}"

    def version(self) -> str:
        return self._ready.version if self._ready else table().version()

    def identity(self) -> str:
        which = (self._ready or table()).identity()
        return f"{super().identity()} {which} {os.environ.get('ONNX_MLIR_FLAGS', '')}"

    @property
    def predicts(self) -> bool:
        return not self._ready

    def predict(self, graph: Graph) -> list[Problem]:
        return table().predict(graph)

    def modes(self) -> dict[str, str]:
        return {target.removeprefix("--"): target for target in TARGETS}

    def is_product(self, suffix: str) -> bool:
        return suffix in (".so", ".o", ".jar", ".mlir")

    def build(self, build: Build) -> Outcome:
        fitting = [target for target, suffix in TARGETS.items() if suffix.endswith(build.suffix.lower())]
        target = arguments.parse(self.flags).target or fitting[0]
        if target not in fitting:
            raise InputError(f"{target} writes a {TARGETS[target]} file, not {build.suffix}. Change `out`.")
        base = build.stem.removesuffix(".onnx")
        outcome = self._compile(build, target, base)
        if not outcome.ok:
            return outcome
        made = build.folder / f"{base}{TARGETS[target]}"
        if build.suffix and made.exists():
            made = made.replace(build.folder / f"{build.stem}{build.suffix}")
        if TARGETS[target].endswith(".mlir"):
            brief = build.folder / f"{base}.tmp"  # the same IR without its large constants
            build.ir = (brief if brief.exists() else made).name
        elif isinstance(self._found, Container):
            build.notes.append(LINUX_ONLY)
        if target == "--EmitMLIR" and made.exists():
            self._note_left_over(build, made)
        return outcome

    def trial(self, build: Build) -> Outcome:
        # A node that fails at all has failed by then, while `--EmitMLIR` would pass ops that it cannot lower.
        target = "--EmitLLVMIR"
        # But flags reach LLVM and the linker too.
        if self.flags or os.environ.get("ONNX_MLIR_FLAGS") or build.model.with_name("omconfig.json").exists():
            wanted = arguments.parse(self.flags).target or "--EmitLib"
            target = target if TARGETS[wanted].endswith(".mlir") else wanted
        return self._compile(build, target, build.stem)

    def build_to_run(self, build: Build) -> Outcome:
        if isinstance(self._found, Container) and sys.platform != "linux":
            raise BackendError(f"{LINUX_ONLY} Install onnx-mlir itself to run models.")
        return self._compile(build, "--EmitLib", build.stem)

    def _compile(self, build: Build, target: str, base: str) -> Outcome:
        given = arguments.parse(self.flags)
        if given.base is not None:
            raise InputError("Say where the files go with `out`, not with the flag -o.")
        launcher = self._launcher(build)
        build.link = reader = log.Reader(build.graph)
        flags = [word for word in given.words if not word.startswith(("-Emit", "--Emit"))]
        # The output's name becomes part of a symbol, and most characters are refused there.
        if not re.fullmatch(r"[0-9A-Za-z_.-]+", base) and not any(re.match("--?tag", f) for f in flags):
            flags.append("--tag=NONE")
        with cleanup.scratch() as scratch:
            model = build.model
            if model.stat().st_nlink > 1:  # newer releases refuse a hard link
                model = scratch / "linked.onnx"
                build.graph.write(model)
                build.aliases[str(model)] = str(build.model)
            outcome = launcher.run(build, [target, *flags, model], build.folder / base)
            if outcome.status not in ("error", "crash"):
                return outcome
            nodes = reader.at_fault(outcome.log)
            if not nodes and outcome.status == "error" and len(build.graph.nodes) > 1:
                progress.report("Asking onnx-mlir for its IR at the point of failure")
                aside = Transcript(timeout=build.left, memory=build.memory)
                with progress.unlogged():
                    again = launcher.run(aside, [target, *flags, *log.DUMP_FLAGS, model], scratch / base)
                nodes = reader.in_dump(again.log)
                for node in [] if build.throwaway else nodes:
                    build.say(log.pointer(node, "the IR at the point of failure shows"))
        return replace(outcome, value=nodes)

    def _note_left_over(self, build: Build, path: Path) -> None:
        with path.open(encoding="utf-8", errors="replace") as file:
            nodes = log.Reader(build.graph).left_over(file)
        for node in nodes:
            build.say(log.pointer(node, "the IR still holds"))
            build.findings.append(node.problem("compile", "op", f"onnx-mlir left {node.op} unlowered."))
        if nodes:
            build.notes.append("Some ops were not lowered, so the targets beyond --EmitMLIR will fail.")

    def script(self, graph: Graph, *, runs: bool) -> str | None:
        return f"{_FROM_HOME}{super().script(graph, runs=runs)}"

    def named(self, build: Build, outcome: Outcome) -> Named:
        surely, reader = outcome.value or [], log.Reader(build.graph)
        possible = (node for line in log.faults(outcome.log)[:100] for node in reader.candidates(line))
        return Named(surely, surely or list(dict.fromkeys(possible)))

    def reason(self, outcome: Outcome) -> str:
        lines = log.faults(outcome.log) if outcome.status in ("error", "crash") else []
        return re.sub(r"^(loc\(.*\): )?error: |: %\S+ = .*", "", lines[0])[:500] if lines else outcome.message


@functools.cache
def table() -> OpTable:
    return OpTable(TABLE)


def _run_library(path: str, inputs: dict[str, Any]) -> dict[str, Any]:
    try:
        return driver.run(driver.load(path), inputs)
    except ValueError as error:
        raise InputError(str(error)) from None
