"""`compile`: launch a compiler, with a live log whose lines point at nodes."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxtool.backends.build import Abandon, Build, Flags
from onnxtool.backends.catalog import backend as configured
from onnxtool.backends.catalog import resolve
from onnxtool.backends.placement import Placement, open_sizes_row
from onnxtool.core import cleanup, files, progress
from onnxtool.core.display import byte_size
from onnxtool.core.errors import OutputError
from onnxtool.core.limits import Limits
from onnxtool.core.problems import Problem
from onnxtool.core.process import Outcome
from onnxtool.core.result import Result
from onnxtool.core.worker import TIMEOUT
from onnxtool.graph.io.sidecars import ModelOutput
from onnxtool.graph.sizes import Shapes, open_sizes, with_shapes
from onnxtool.model import Model, load

if TYPE_CHECKING:
    import pandas as pd

MAX_IR_BYTES = 16 << 20
_MAX_IR_LINE = 2000
_SHOWN = 20_000  # characters of a long text in a notebook's card, or in a problem's detail
_VERDICTS = {
    "ok": "compiled on {target} in {seconds:.1f} s",
    "error": "does not compile on {target}",
    "crash": "crashed {target}: {message}",
    "timeout": "timed out on {target}: {message}",
    "memory": "ran out of memory on {target}: {message}",
}


def compile(
    model: Any,
    backend: Any,
    *,
    out: files.PathLike | None = None,
    flags: Flags = (),
    shapes: Shapes | None = None,
    timeout: float | None = TIMEOUT,
    on_log: Callable[[str], None] | None = None,
) -> CompileResult:
    """Run a backend's compiler on a model. Its refusal, crash or timeout is a result, not an error.

    `out` is a folder, or the path of the main file; without it the files last as long as this process.
    `flags` go to the compiler. `shapes` fixes sizes, as in `{"batch": 1}` or `{"x": (1, 3, 224, 224)}`.
    `on_log` is called with each few lines of the log as they come.
    """
    with progress.shown():
        launch = Launch(model, backend, out=out, flags=flags, shapes=shapes, timeout=timeout)
        outer = progress.current()

        def follow(text: str) -> None:
            for listener in filter(None, (outer.on_log, on_log)):
                listener(text)
            if outer.on_progress:
                outer.on_progress(text.rstrip().rpartition("\n")[2][:100], None, None)

        with progress.watching(replace(outer, on_log=follow)):
            return launch.run()


class Launch:
    """A compilation that is ready to `run`. Another thread may use `command` and `link` meanwhile."""

    def __init__(
        self,
        model: Any,
        backend: Any,
        *,
        out: files.PathLike | None = None,
        flags: Flags = (),
        shapes: Shapes | None = None,
        timeout: float | None = TIMEOUT,
    ) -> None:
        self.model = load(model)
        self.backend = resolve(configured(backend, flags=flags), self.model.graph)
        self._graph = with_shapes(self.model.graph, shapes) if shapes else self.model.graph
        self._out = None if out is None else Path(out).expanduser().absolute()
        if self._out and not files.is_utf8(self._out):
            raise OutputError(f"Compilers cannot write to {str(out)!r}, which is not UTF-8. Choose another.")
        self._to_folder = str(out).endswith(("/", os.sep))
        self._limits = Limits(timeout)
        self._build: Build | None = None

    @property
    def command(self) -> str:
        """The commands that have been started, one a line."""
        return "\n".join(self._build.commands) if self._build else ""

    def link(self, line: str) -> int | None:
        """The id of the node that a line of the log, or of emitted IR, is about."""
        node = self._build.link(line) if self._build and not line.startswith("$ ") else None
        return node.id if node else None

    def run(self) -> CompileResult:
        """The log goes to the current watcher. Cancelling raises `Cancelled`, and leaves nothing behind."""
        start = time.perf_counter()
        folder, stem, suffix = self._destination()
        named = stem + suffix if suffix else ""
        read = [*self.model.graph.files, *self.backend.sources()]
        output = ModelOutput(folder, named=named, maker="compile" if self._out else "", protect=read)
        output.check(self.backend.products(stem)[1 if named else 0 :])
        progress.report(f"Compiling on {self.backend.name}")
        with contextlib.suppress(Abandon), output.staged() as stage:
            self._build = build = Build(
                self._graph, self._file, stage, stem=stem, suffix=suffix, limits=self._limits
            )
            build.aliases[str(stage)] = str(folder)
            outcome = self.backend.build(build)
            if not outcome.ok:
                build.findings = self._explain(build, outcome)
                raise Abandon
            _anchor_links(stage)
        return CompileResult(self, build, outcome, output.written, time.perf_counter() - start)

    def _destination(self) -> tuple[Path, str, str]:
        out = self._out or cleanup.new_folder()
        if self.backend.is_product(out.suffix.lower()) and not (self._to_folder or os.path.isdir(out)):
            return out.parent, out.stem, out.suffix
        if os.path.isfile(out):
            raise OutputError(f"{out} is a file that {self.backend.name} does not make. Name a folder.")
        return out, re.sub(r"[^\w.-]+", "_", self.model.name).strip("_.-")[:100] or "model", ""

    def _file(self) -> Path:
        """The model as a file that stays, so that the command can be run again."""
        graph = self._graph
        if graph.verbatim:
            with graph.on_disk() as path:
                pass
            if path.exists():
                return path
        if graph.format != "onnx":
            return graph.weights.source.local()
        path = cleanup.new_folder(self) / "model.onnx"
        graph.write(path)
        return path

    def _explain(self, build: Build, outcome: Outcome) -> list[Problem]:
        backend = self.backend
        limited = outcome.status in ("timeout", "memory")
        nodes = [] if limited else backend.named(build, outcome).surely
        reason = backend.reason(outcome) or outcome.message
        cause = backend.stated_cause(outcome)
        detail = outcome.text[-_SHOWN:]
        if not limited:
            build.notes.append("A compiler stops early; `check` finds every node at fault, and why.")
        rows = [
            node.problem("compile", cause, backend.in_plain_words(outcome, node.op) or reason, detail)
            for node in nodes
        ]
        return rows or [Problem(stage="compile", cause=cause, message=reason, detail=detail)]


def _anchor_links(stage: Path) -> None:
    """Make links among the files relative, as from `lib.so` to `lib.so.1`, so that they survive the move."""
    for link in [path for path in stage.rglob("*") if path.is_symlink()]:
        if (target := link.readlink()).is_relative_to(stage):
            link.unlink()
            link.symlink_to(os.path.relpath(target, link.parent))


class CompileResult(Result):
    """`status` is `ok`, `error`, `crash`, `timeout` or `memory`. `problems` are the nodes the log names."""

    def __init__(
        self, launch: Launch, build: Build, outcome: Outcome, made: list[Path], seconds: float
    ) -> None:
        self.model: Model = launch.model
        self.backend = launch.backend.name
        self.version = launch.backend.version()
        self.status = outcome.status
        self.exit_code = outcome.exit_code
        self.command = launch.command
        self.log = build.log
        self.files = made
        self.seconds = seconds
        self.link = launch.link
        self._placed = placed = Placement(build.graph, build.places, launch.backend.accelerator)
        self._ir = next((path for path in made if path.name == build.ir), None)
        target = launch.backend.title()
        verdict = _VERDICTS[outcome.status].format(target=target, seconds=seconds, message=outcome.message)
        said = launch.backend.stated_cause
        left = [replace(row, cause=said(Outcome("error", message=row.detail))) for row in placed.rows()]
        if left and launch.backend.needs_fixed_sizes and open_sizes(build.graph):
            left = [open_sizes_row(build.graph)]
        headline = f"{self.model.name} {verdict}" + (
            f": {placed}" if outcome.ok and placed.accelerator else ""
        )
        notes = [*build.notes, *placed.notes()]
        super().__init__(outcome.ok and not left, headline, [*build.findings, *left], notes)

    @cached_property
    def placement(self) -> pd.DataFrame:
        """A row per node with its fate, kernel and device. Empty if the backend does not tell."""
        return self._placed.table()

    @cached_property
    def ir(self) -> str:
        """The IR that the compiler emitted, for reading: long lines and very long files are cut short."""
        if self._ir is None:
            return ""
        lines, size = [], 0
        with self._ir.open(encoding="utf-8", errors="replace") as file:
            for line in file:
                lines.append(line if len(line) <= _MAX_IR_LINE else f"{line[:300]} … {line[-300:]}")
                size += len(lines[-1])
                if size > MAX_IR_BYTES:
                    lines.append(f"… the rest is in {self._ir}\n")
                    break
        return "".join(lines)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "model": self.model.name,
            "backend": self.backend,
            "version": self.version,
            "status": self.status,
            "exit_code": self.exit_code,
            "command": self.command,
            "files": [str(path) for path in self.files],
            "seconds": self.seconds,
            "placement": self._placed.records(),
        }

    def _tables(self) -> list[pd.DataFrame]:
        import pandas as pd

        tables = super()._tables()
        if self.files:
            sizes = [byte_size(path.stat().st_size) if path.exists() else "gone" for path in self.files]
            tables.append(pd.DataFrame({"size": sizes, "file": map(str, self.files)}))
        if self._placed.homes:
            fates = self.placement.fillna({"device": ""}).groupby(["fate", "device"]).size()
            tables.append(fates.rename("nodes").sort_values(ascending=False).reset_index())
        return tables

    def _texts(self) -> dict[str, str]:
        log = self.log if len(self.log) <= _SHOWN else f"… `.log` has the rest\n{self.log[-_SHOWN:]}"
        return {title: text for title, text in {"Command": self.command, "Log": log}.items() if text}
