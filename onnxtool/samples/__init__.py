"""Small models to learn and experiment with. They are built on demand, and work offline."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from onnxtool import model as _model
from onnxtool.core import cleanup, files
from onnxtool.core.errors import InputError, did_you_mean
from onnxtool.samples import models
from onnxtool.samples.training import CLASSES, test_data

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["CLASSES", "load", "names", "path", "table", "test_data"]


def names() -> list[str]:
    return list(models.BUILDERS)


def table() -> pd.DataFrame:
    """Each sample, and what it shows."""
    import pandas as pd

    return pd.DataFrame(
        [(name, build.__doc__) for name, build in models.BUILDERS.items()], columns=["name", "about"]
    )


def load(name: str) -> _model.Model:
    return _model.load(_build(name))


def path(name: str, *, folder: files.PathLike | None = None) -> Path:
    """A sample as `<name>.onnx`, in `folder` or else in a temporary one."""
    data = _build(name).SerializeToString()
    output = files.Output(folder or cleanup.new_folder(), maker="sample" if folder else "")
    with output.staged() as stage:
        (stage / f"{name}.onnx").write_bytes(data)
    return output.written[0]


def _build(name: str) -> models.ModelProto:
    if name not in models.BUILDERS:
        raise InputError(
            f"There is no sample {name!r}.{did_you_mean(str(name), names())} "
            f"Choose from: {', '.join(names())}."
        )
    return models.BUILDERS[name]()
