"""Hetu to ONNX. Hetu itself is never imported: its objects are only looked at."""

from onnxtool.converters.hetu.converter import export

__all__ = ["export"]
