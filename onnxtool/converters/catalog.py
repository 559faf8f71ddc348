"""Lists the converters, and finds the way from one format to another."""

from __future__ import annotations

import functools
import importlib.metadata
import inspect
import pkgutil
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from onnxtool.converters.base import Converter
from onnxtool.converters.result import MODEL_FORMATS
from onnxtool.core.errors import InputError, did_you_mean
from onnxtool.model import Model, load

if TYPE_CHECKING:
    import pandas as pd

ENTRY_POINTS = "onnxtool.converters"

C = TypeVar("C", Converter, type[Converter])


@dataclass
class _Listing:
    formats: tuple[str, ...]
    target: str
    made: Converter | str  # a built-in one is only named until it is needed

    @property
    def converter(self) -> Converter:
        if isinstance(self.made, str):
            self.made = pkgutil.resolve_name(f"onnxtool.converters.{self.made}")()
        assert isinstance(self.made, Converter)
        return self.made


@functools.cache
def _listings() -> dict[str, _Listing]:
    listings = {
        "onnx": _Listing(("onnx",), "onnx", "opset:ToOpset"),
        "onnx-text": _Listing(("onnx",), "onnx-text", "onnx_text:ToText"),
        "openvino": _Listing(("onnx", "openvino"), "openvino", "openvino_ir:ToIr"),
        "openvino-python": _Listing(
            ("openvino", "onnx"), "openvino-python", "openvino_python.converter:OpenVinoPython"
        ),
        "ezpc": _Listing(("onnx",), "ezpc", "ezpc.converter:EzpcConverter"),
        "hetu": _Listing(("hetu",), "onnx", "hetu.converter:HetuExporter"),
    }
    for point in importlib.metadata.entry_points(group=ENTRY_POINTS):
        try:
            _add(listings, point.load())
        except Exception as error:  # one broken package must not take the other converters with it
            warnings.warn(f"The converter {point.name} ({point.value}) was left out: {error}", stacklevel=1)
    return listings


def _add(listings: dict[str, _Listing], given: Any) -> None:
    converter = given() if isinstance(given, type) and issubclass(given, Converter) else given
    if not isinstance(converter, Converter):
        raise InputError(f"{given!r} is neither a subclass of Converter nor an instance of one.")
    if converter.name == Converter.name or not converter.target or not hasattr(converter, "write"):
        raise InputError(f"{type(converter).__name__} needs a `name`, a `target` and a method `write`.")
    if isinstance(converter.formats, str):
        raise InputError(f"`formats` is a tuple: write ({converter.formats!r},).")
    listings.pop(converter.name.lower(), None)  # so that it counts as the latest
    listings[converter.name.lower()] = _Listing(converter.formats, converter.target.lower(), converter)


def register(converter: C) -> C:
    """List a converter, in place of any of the same name. Also a decorator for its class."""
    _add(_listings(), converter)
    return converter


def find(name: str) -> Converter | None:
    listing = _listings().get(name.strip().lower())
    return listing.converter if listing else None


def get(name: str) -> Converter:
    """The converter of this name, for instance to add to its `handlers`."""
    if converter := find(name):
        return converter
    names = list(_listings())
    raise InputError(
        f"There is no converter {name!r}.{did_you_mean(name, names)} Choose from: {', '.join(names)}."
    )


def converters() -> list[Converter]:
    return [listing.converter for listing in _listings().values()]


def table() -> pd.DataFrame:
    """A row per converter and source format."""
    import pandas as pd

    rows = [
        (
            source,
            converter.target,
            converter.name,
            len({(entry.op, entry.domain) for entry in converter.handlers}) if converter.handlers else None,
            ", ".join(converter.defaults()),
            (inspect.cleandoc(type(converter).__doc__ or "").splitlines() or [""])[0],
        )
        for converter in converters()
        for source in converter.formats
    ]
    frame = pd.DataFrame(rows, columns=["source", "target", "name", "handlers", "options", "about"])
    return frame.astype({"handlers": "Int64"}).sort_values(["source", "target"], ignore_index=True)


def read(source: Any) -> tuple[Model, str]:
    """Open a source, and say in which format it is."""
    for listing in reversed(_listings().values()):
        foreign = [name for name in listing.formats if name not in MODEL_FORMATS]
        if foreign and (model := listing.converter.read(source)):
            return model, foreign[0]
    model = load(source)
    return model, model.graph.format


def leading_to(target: Any) -> list[Converter]:
    """The converters that write a format, the latest listed first."""
    targets = sorted({listing.target for listing in _listings().values()})
    if not isinstance(target, str) or target.strip().lower() not in targets:
        raise InputError(
            f"Nothing converts to {target!r}.{did_you_mean(str(target), targets)} "
            f"Choose from: {', '.join(targets)}."
        )
    return [
        item.converter for item in reversed(_listings().values()) if item.target == target.strip().lower()
    ]


def route(source: str, target: str) -> list[Converter]:
    """The shortest chain of converters; among equals, that of the latest listed."""
    routes: dict[str, list[_Listing]] = {}
    frontier: list[tuple[str, list[_Listing]]] = [(source, [])]
    for at, before in frontier:  # grows as formats are reached
        for listing in reversed(_listings().values()):
            if at in listing.formats and listing.target not in routes:
                routes[listing.target] = [*before, listing]
                frontier.append((listing.target, routes[listing.target]))
    if target not in routes:
        raise InputError(
            f"No converter leads from {source} to {target}. "
            f"From {source} you can reach: {', '.join(sorted(routes)) or 'nothing'}."
        )
    return [listing.converter for listing in routes[target]]
