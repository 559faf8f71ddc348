"""The JSON files beside the program, each of which states its format and version."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from onnxtool.core.errors import InputError
from onnxtool.core.files import PathLike

T = TypeVar("T")

VERSION = 1


def dumps(kind: str, content: dict[str, Any]) -> str:
    """JSON with a line for each item of a list, so that it can be read and compared."""

    def spelt(value: Any) -> str:
        if isinstance(value, list) and value:
            return "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]"
        return json.dumps(value)

    fields = {"format": f"onnxtool-ezpc-{kind}", "format_version": VERSION, **content}
    return "{\n" + ",\n".join(f' "{key}": {spelt(value)}' for key, value in fields.items()) + "\n}\n"


def read(path: PathLike, kind: str, build: Callable[[dict[str, Any]], T]) -> T:
    """Open `<kind>.json`, given the file or its folder."""
    path = Path(path).expanduser()
    if path.is_dir():
        path /= f"{kind}.json"
    wrong = InputError(f"{path} is not the {kind}.json of a conversion to EzPC. Convert the model again.")
    try:
        content = json.loads(path.read_bytes())
        if content["format"] != f"onnxtool-ezpc-{kind}":
            raise wrong
        if content["format_version"] > VERSION:
            raise InputError(f"{path} was written by a newer onnxtool. Upgrade to read it.")
        return build(content)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, TypeError, KeyError) as error:
        raise wrong from error


def frozen(value: Any) -> Any:
    """What JSON gave, with tuples again in place of its lists."""
    if isinstance(value, dict):
        return {key: frozen(item) for key, item in value.items()}
    return tuple(map(frozen, value)) if isinstance(value, list) else value
