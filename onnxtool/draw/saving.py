"""Writes a view as a picture or an offline page."""

from pathlib import Path

from onnxtool.core import files
from onnxtool.core.errors import InputError
from onnxtool.draw import svg
from onnxtool.draw.raster import png
from onnxtool.draw.view import View

FORMATS = (".svg", ".png", ".dot", ".html")


def save(view: View, path: files.PathLike, title: str) -> Path:
    content: str | bytes
    files.named(path, protect=view.graph.files).check()
    match picture_format(path):
        case ".svg":
            content = svg.render(view.picture())
        case ".png":
            picture = view.picture()
            content = png(svg.render(picture), picture.layout.width, picture.layout.height)
        case ".dot":
            from onnxtool.draw.dot import digraph

            content = digraph(view.picture()).source
        case _:
            from onnxtool.draw.page import page

            content = page(view, title)
    return files.write(path, content, protect=view.graph.files)


def picture_format(path: files.PathLike) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in FORMATS:
        raise InputError(f"Cannot tell a picture format from {path}. End the name in {', '.join(FORMATS)}.")
    return suffix
