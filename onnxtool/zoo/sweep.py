"""`sweep`: which models work on which backends, and which missing op matters most."""

from __future__ import annotations

import os
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from onnxtool.core import files, progress
from onnxtool.core.errors import InputError, OutputError
from onnxtool.core.files import PathLike
from onnxtool.core.limits import in_bytes
from onnxtool.core.worker import TIMEOUT
from onnxtool.zoo import schedule
from onnxtool.zoo.examine import Options, compiling, predicting
from onnxtool.zoo.find import choose, find
from onnxtool.zoo.flags import assign
from onnxtool.zoo.result import SweepResult
from onnxtool.zoo.saving import ReportFolder, read_for

_TABLES = ("models", "ops", "totals", "priorities")
_MARK = ".onnxtool"  # in a folder of downloads that a sweep has made


def sweep(
    source: Any,
    backends: Any = (),
    *,
    out: PathLike | None = None,
    model: str | None = None,
    first: int | None = None,
    ops_only: bool = False,
    keep: bool = False,
    flags: Any = None,
    timeout: float | None = TIMEOUT,
    memory: int | str | None = None,
    skip_deprecated: bool = True,
    fresh: bool = False,
    jobs: int | None = None,
    executor: Any = None,
) -> SweepResult:
    """Try every model of `source` on each backend, and find the ops at fault in those that fail.

    `source` is a folder (a Git LFS clone too), a pattern, `"hf://organisation"`, `"hf://owner/repo"`,
    or a list of those and of whatever `load` takes.

    - `out`: a folder for the reports and the stored results. A sweep into the same folder resumes,
      unless it is `fresh`.
    - `model`, `first`: only the model of this name, or only so many.
    - `ops_only`: read only each model's structure. This is also what happens without backends.
    - `keep`: keep what was downloaded, in `out`/downloads or else the user's cache folder.
    - `flags`: compiler flags by a model's name or a pattern, as in `{"gpt2-*": ["-O1"]}`.
    - `timeout`, `memory`: the limits for compiling one model, in seconds and in bytes (or as "4GB").
    - `skip_deprecated`: leave out and count the models of opset 3 or lower.
    - `jobs`, `executor`: how many models to try at once, and the `concurrent.futures` executor or Dask
      client to do it in place of local processes.
    """
    if first is not None and (not isinstance(first, Integral) or first < 1):
        raise InputError(f"`first` is how many models to sweep, 1 or more, not {first!r}.")
    folder = None if out is None else Path(out).expanduser().absolute()
    downloads = (folder or _cache()) / "downloads"
    with progress.shown():
        targets = schedule.targets(() if backends is None else backends)
        weights = bool(targets) and not ops_only
        options = Options(
            compiling if weights else predicting,
            seconds(timeout),
            in_bytes(memory),
            weights=weights,
            skip_deprecated=skip_deprecated,
            keep=downloads if keep else None,
        )
        # A folder of the user's may have that name, when `out` lies among the models.
        ours = folder is None or (downloads / _MARK).exists() or not any(downloads.glob("*"))
        if keep and not ours:
            raise OutputError(
                f"{downloads} holds other files, which downloads could replace. Choose another `out`."
            )
        entries = find(source, exclude=downloads if ours else None)
        flagged = assign(flags, entries, targets)
        entries = entries if model is None else choose(entries, os.fspath(model))
        saved = folder and ReportFolder(folder, "report", _TABLES, protect=read_for(entries, targets))
        if keep and folder:
            files.write(downloads / _MARK, "")
        run = schedule.Run(entries, lambda e: flagged.get(e.name, targets), options, first=first, fresh=fresh)
        run.complete(folder, executor=executor, jobs=jobs)
        result = SweepResult(
            run.rows,
            schedule.versions(targets),
            skipped=run.skipped,
            reused=run.reused,
            downloads=options.keep,
        )
        if saved:
            result._save_all(saved)
        return result


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "onnxtool"


def seconds(timeout: Any) -> float | None:
    if timeout is not None and not (isinstance(timeout, Real) and float(timeout) > 0):
        raise InputError(f"`timeout` is a number of seconds above 0, or None, not {timeout!r}.")
    return None if timeout is None else float(timeout)
