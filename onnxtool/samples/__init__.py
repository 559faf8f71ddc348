"""Small models to learn and experiment with. They come with onnxtool, so they work offline."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from onnxtool import model as _model
from onnxtool.core import cleanup, files
from onnxtool.core.errors import InputError, did_you_mean
from onnxtool.samples import exported, models
from onnxtool.samples.training import CLASSES, Array, test_data

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["CLASSES", "inputs", "load", "names", "path", "table", "test_data"]


def names() -> list[str]:
    return [*exported.ABOUT, *models.BUILDERS]


def table() -> pd.DataFrame:
    """Each sample, and what it shows."""
    import pandas as pd

    built = [(name, build.__doc__) for name, build in models.BUILDERS.items()]
    return pd.DataFrame([*exported.ABOUT.items(), *built], columns=["name", "about"])


def load(name: str) -> _model.Model:
    return _model.load(_build(name))


def inputs(name: str) -> dict[str, Array]:
    """Inputs by name, for the exported samples and the classifier."""
    _check(name)
    if name == "classifier":
        return {"image": test_data(8)[0]}
    if name not in exported.ABOUT:
        raise InputError(
            f"The sample {name!r} comes without inputs. Leave `inputs` out, and they are made up."
        )
    with np.load(exported.FOLDER / f"{name}.npz") as arrays:
        return dict(arrays)


def path(name: str, *, folder: files.PathLike | None = None) -> Path:
    """A sample as `<name>.onnx`, in `folder` or else in a temporary one."""
    data = _build(name).SerializeToString()
    output = files.Output(folder or cleanup.new_folder(), maker="sample" if folder else "")
    with output.staged() as stage:
        (stage / f"{name}.onnx").write_bytes(data)
    return output.written[0]


def _build(name: str) -> models.ModelProto:
    _check(name)
    return exported.read(name) if name in exported.ABOUT else models.BUILDERS[name]()


def _check(name: str) -> None:
    if name not in names():
        raise InputError(
            f"There is no sample {name!r}.{did_you_mean(str(name), names())} "
            f"Choose from: {', '.join(names())}."
        )
