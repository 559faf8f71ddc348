"""The line of the user's code that made a node, from the traces that PyTorch's exporter stores."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from onnx import NodeProto

_KEYS = [f"pkg.torch.onnx.{name}" for name in ("stack_trace", "name_scopes", "class_hierarchy")]
_FRAME = re.compile(r'^ *File "([^"\n]+)", line (\d{1,9})\b.*(?:\n(?! *File ")(.*))?', re.MULTILINE)
# Torch as installed or as built from source, and the code that it generates. Not any folder called "torch".
_TORCH = re.compile(
    r"-packages/torch/|(?:^|/)torch/(?:(?:nn|fx|export|onnx|_\w+)/|functional\.py|_ops\.py)|^<eval_with_key>"
)
_QUOTED = re.compile(r"'([^']*)'")
_INDEX = re.compile(r"\.(\d+)(?=\.|$)")
_MAX_TEXT = 200


class SourceLine(NamedTuple):
    """What is not known is None. No folder is kept."""

    source: str | None = None  # model.py:70
    module: str | None = None  # self.norm (GroupNorm)
    code: str | None = None


def source_line(node: NodeProto) -> SourceLine:
    """The innermost line outside torch, and the innermost module."""
    stored = {entry.key: entry.value for entry in node.metadata_props}
    # Protobuf gives bytes for text that is not UTF-8.
    trace, scopes, classes = (text if isinstance(text := stored.get(key), str) else "" for key in _KEYS)
    source, code = _line(trace)
    return SourceLine(source, _module(scopes, classes), code)


@functools.lru_cache(1024)  # the layers of a model share their traces
def _line(trace: str) -> tuple[str | None, str | None]:
    for path, number, code in reversed(_FRAME.findall(trace.replace("\r\n", "\n"))):
        path = path.replace("\\", "/")
        if not _TORCH.search(path):
            return f"{path.rpartition('/')[2][:_MAX_TEXT]}:{number}", code.strip()[:_MAX_TEXT] or None
    return None, None


def _module(scopes: str, classes: str) -> str | None:
    """Both are reprs of lists that start with the model and end with the ATen op."""
    names, kinds = _QUOTED.findall(scopes), _QUOTED.findall(classes)
    if len(names) != len(kinds) or len(names) < 2:
        return None
    name, kind = names[-2][:_MAX_TEXT], kinds[-2].rpartition(".")[2][:_MAX_TEXT]
    path = _INDEX.sub(r"[\1]", f"self.{name}") if name else "self"
    return f"{path} ({kind})"
