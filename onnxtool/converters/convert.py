"""`convert`: send a model through the converters that lead to a format."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from onnxtool.converters import catalog
from onnxtool.converters.base import Converter
from onnxtool.converters.job import ConversionError, Job
from onnxtool.converters.result import ConvertResult
from onnxtool.core import cleanup, files, progress
from onnxtool.core.errors import InputError, OutputError, did_you_mean
from onnxtool.graph.io.sidecars import ModelOutput
from onnxtool.model import Model

_MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".xml")  # by these, other tools decide how to read a file


class FilePath(str):
    """An `out` that names a file even if it has no suffix."""


def convert(
    model: Any, to: str | Converter, *, out: files.PathLike | None = None, **options: Any
) -> ConvertResult:
    """Convert a model to the format `to`, through as many converters as that takes.

    `out` is the file to write or, if it has no suffix, the folder to write into. Without it the files
    are temporary, and last as long as this process. Each option goes to the converters that have it;
    `onnxtool.converters.table()` lists them. A model that cannot be converted gives a result with
    `problems`, and nothing is written.
    """
    with progress.shown():
        model, chain = _plan(model, to)
        _check_options(chain, options)
        place = _place(chain[-1], model, out)
        results: list[ConvertResult] = []
        for converter in chain:
            last = results[-1] if results else None
            if last and last.files:
                model = converter.read(last.files[0]) or last.model or model
            job = Job(converter, model, {k: options.get(k, v) for k, v in converter.defaults().items()})
            job.input = last.job.path if last else None
            _run(job, *(place if converter is chain[-1] else _place(converter, model, None)))
            results.append(converter.result_type(job))
            if not results[-1].ok:
                break
        *earlier, result = results
        result.earlier = earlier
        result.notes[:0] = [note for step in earlier for note in (f"{step.headline}.", *step.notes)]
        if out is not None and result.files:
            result.notes.append(f"Wrote {_listed(result.files)}.")
        return result


def _plan(source: Any, to: str | Converter) -> tuple[Model, list[Converter]]:
    direct = [to] if isinstance(to, Converter) else catalog.leading_to(to)
    for converter in direct:
        if own := converter.read(source):
            return own, [converter]
    model, kind = catalog.read(source)
    if not isinstance(to, Converter):
        return model, catalog.route(kind, direct[0].target.lower())
    return model, [to] if kind in to.formats else [*catalog.route(kind, to.formats[0]), to]


def _check_options(chain: list[Converter], options: dict[str, Any]) -> None:
    known = {name: default for converter in chain for name, default in converter.defaults().items()}
    subject = f"Converting to {chain[-1].target}"
    if unknown := [name for name in options if name not in known]:
        offer = f"Its options are: {', '.join(known)}." if known else "It has none."
        raise InputError(f"{subject} has no option {unknown[0]!r}.{did_you_mean(unknown[0], known)} {offer}")
    for name, default in known.items():
        if default is inspect.Parameter.empty and name not in options:
            raise InputError(f"{subject} needs the option {name!r}.")
        if isinstance(default, bool) and options.get(name, default) not in (True, False):
            raise InputError(f"`{name}` is True or False, not {options[name]!r}.")


def _run(job: Job, output: files.Output, name: str) -> None:
    converter = job.converter
    progress.report(f"Converting to {converter.target}")
    try:
        job.findings = converter.survey(job)
        if job.findings:
            return
        with output.staged() as stage:
            job.path = stage / name
            job.value = converter.write(job, **job.options)
    except ConversionError as error:
        job.findings, job.error = error.findings, error.__cause__
        return
    job.path = output.folder / name
    job.files = sorted(output.written, key=lambda file: file != job.path)


class _Converted(ModelOutput):
    def __init__(self, converter: Converter, folder: Path, **facts: Any) -> None:
        super().__init__(folder, **facts)
        self._converter = converter

    def recognized(self) -> Collection[Path]:
        return [*super().recognized(), *self._converter.recognize(self.folder)]


def _place(converter: Converter, model: Model, out: files.PathLike | None) -> tuple[files.Output, str]:
    """Where the files go, with nothing in their way, and the main one's name, unless that is the folder."""
    folder, name, is_named = _names(converter, model, out)
    maker = "" if out is None else f"convert {converter.target}"
    output = _Converted(
        converter, folder, named=name if is_named else "", maker=maker, protect=model.graph.files
    )
    output.check(filter(None, [name, *converter.beside(Path(name).stem)]))
    return output, name


def _names(converter: Converter, model: Model, out: files.PathLike | None) -> tuple[Path, str, bool]:
    """The folder, the main file's name in it, and whether the user chose that name."""
    suffix = converter.suffix
    if out is not None and not (isinstance(out, str | os.PathLike) and os.fspath(out)):
        raise InputError(f"`out` is a path, not {out!r}.")
    path = cleanup.new_folder() if out is None else Path(out).expanduser().absolute()
    names_file = isinstance(out, FilePath) or converter.is_product(path.suffix)
    if suffix and names_file and not (os.path.isdir(path) or str(out).endswith(("/", os.sep))):
        if path.suffix.lower() != suffix and path.suffix.lower() in _MODEL_SUFFIXES:
            raise InputError(
                f"{path.name} would pass for another format than {converter.target}. "
                f"Call it {path.stem}{suffix}."
            )
        return path.parent, path.name, True
    if os.path.isfile(path):
        remedy = f"Give a name that ends in {suffix}, or another folder" if suffix else "Choose another name"
        raise OutputError(f"{path} is taken as the folder to write into, but it is a file. {remedy}.")
    stem = re.sub(r"\.(onnx|xml|json)$", "", model.name, flags=re.IGNORECASE)
    return path, suffix and (re.sub(r"[^\w.-]+", "_", stem).strip(".")[:60] or "model") + suffix, False


def _listed(written: list[Path]) -> str:
    if len(written) > 3:
        return f"{len(written)} files in {os.path.commonpath(written)}"
    return ", ".join([str(written[0]), *(file.name for file in written[1:])])
