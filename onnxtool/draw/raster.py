"""SVG to PNG."""

from onnxtool.core import worker

MAX_PIXELS = 40e6


def png(svg: str, width: float, height: float) -> bytes:
    """At twice the size, for sharp text, unless that would take too much memory."""
    zoom = min(2.0, (MAX_PIXELS / ((width + 400) * (height + 100))) ** 0.5)
    return worker.value(_render, str(svg), zoom, failure="Cannot make the PNG", lane="layout")


def _render(svg: str, zoom: float) -> bytes:
    import resvg_py

    return bytes(resvg_py.svg_to_bytes(svg_string=svg, zoom=zoom))
