"""Reads rt_info: plain values as they are, and OpenVINO's own attributes as the IR would hold them."""

import re
from typing import Any
from xml.etree import ElementTree

from onnxtool.converters.openvino_python.spelling import call, literal
from onnxtool.core import cleanup

LAYOUT = "layout_0"

_OWN_KEY = re.compile(r"\w+_\d+")  # a type and its version
_unsaved: set[str] = set()  # the keys of attributes that no IR keeps, such as caches


def entries(info: Any) -> dict[str, Any]:
    """The entries of an rt_info map, ready for `literal`."""
    found = {}
    for key, held in info.items():
        if key in _unsaved:
            continue
        try:
            value = entries(held) if isinstance(held, dict) else getattr(held, "value", held)
            literal(value)
        except TypeError:  # a C++ object
            fields = _fields(key, held)
            if fields is None:
                if _OWN_KEY.fullmatch(key):
                    _unsaved.add(key)
                continue
            value = call("attribute", fields)
        found[key] = value
    return found


def _fields(key: str, held: Any) -> dict[str, str] | None:
    """Python cannot look inside an attribute, so a tiny model carries it through OpenVINO's writer."""
    import openvino as ov

    carrier = ov.op.Parameter(ov.Type.f32, ov.PartialShape([]))
    carrier.set_rt_info(held, key)
    with cleanup.scratch() as folder:
        ov.serialize(ov.Model([carrier], [carrier]), folder / "carrier.xml", folder / "carrier.bin")
        element = ElementTree.parse(folder / "carrier.xml").find("layers/layer/rt_info/attribute")
    return None if element is None else dict(element.attrib)
