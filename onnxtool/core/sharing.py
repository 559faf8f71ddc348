"""Takes absolute paths out of what is saved for others to see."""

import functools
import os
import re
import sys
import tempfile
from typing import Any

_LETTER = r"""[^\s/\\"'`<>|*?:;,=()\[\]{}]"""
_FOLDER = rf"(?:[\w'&+-]+(?: [\w'&+()-]+){{1,3}}|{_LETTER}+)"  # "My Models" counts only before a separator
_PATH = re.compile(
    rf"(?:(?<![\w./\\…~<-])|(?<=\\[nt])|(?<=(?<!\w)-[ILo]))"
    rf"(?:(?:file:/*)?[A-Za-z]:[/\\]+|\\\\+(?=[\w.?$-]{{1,80}}\\+\w)|file:/+|/(?!/))"
    rf"(?:{_FOLDER}[/\\]+)*{_LETTER}+"
)
# Exporters name nodes `/encoder/layer.0/Add`, so a leading slash alone does not make a path.
_ROOTS = re.compile(
    r"/(?:home\d*|Users|Volumes|Library|Applications|private|root|tmp|var|opt|usr|etc|srv|mnt|media|nfs|gpfs"
    r"|lustre|scratch|workspaces?|kaggle|builds?|__w)/"
)
_FILE = re.compile(
    r"\.(?:py|pyc|ipynb|c|cc|cpp|cu|h|hpp|rs|so|dll|dylib|onnx|onnx_data|ort|xml|bin|pb|npy|npz|pt|pth|ckpt|h5"
    r"|pkl|safetensors|tflite|mlir|json|yaml|yml|txt|csv|xlsx|md|log|png|jpg|wav|onnx\.data)\.?$"
)
_HOME = re.compile(r"(?i)[/\\](?:home\d*|Users)[/\\]+[^/\\]+$")


def without_paths(text: str) -> str:
    """`text` with only the last name left of each absolute path, be it of this machine or another."""
    if "/" not in text and "\\" not in text:
        return text
    own = _own_folders(os.getcwd(), os.path.expanduser("~"), tempfile.gettempdir(), sys.prefix)

    def last_name(match: re.Match[str]) -> str:
        path = match[0]
        if path[0] == "/" and not (_ROOTS.match(path) or _FILE.search(path) or f"{path}/".startswith(own)):
            return path
        return "~" if _HOME.search(path) else re.split(r"[/\\]", path)[-1]

    return _PATH.sub(last_name, text)


def local_paths(text: str) -> list[str]:
    """The absolute paths in a short text. It asks the disk, so it also finds those in unusual places."""

    def is_local(path: str) -> bool:
        return without_paths(path) != path or (
            path.count("/") > 1 and not path.startswith("/dev/") and os.path.isdir(os.path.dirname(path))
        )

    found = []
    for match in _PATH.finditer(text):
        rest = text[match.start() :]  # a name may hold spaces and brackets
        if is_local(path := rest if len(rest) < 1000 and os.path.exists(rest) else match[0]):
            found.append(path)
    return found


def without_local_paths(text: str) -> str:
    """`without_paths`, for the `local_paths` too."""
    text = without_paths(text)
    for path in local_paths(text):
        text = text.replace(path, os.path.basename(path))
    return text


def shareable(data: Any) -> Any:
    """Plain data, such as JSON holds, with every text in it `without_paths`."""
    if isinstance(data, str):
        return without_paths(data)
    if isinstance(data, dict):
        return {shareable(key): shareable(value) for key, value in data.items()}
    return list(map(shareable, data)) if isinstance(data, list | tuple) else data


@functools.lru_cache(4)
def _own_folders(*folders: str) -> tuple[str, ...]:
    """The first two steps of each, by which paths are known on a machine with an unusual layout."""
    return tuple("/".join([*folder.split("/")[:3], ""]) for folder in folders if folder.count("/") > 1)
