"""onnx-mlir: installed, in a container, or predicted from a table where there is neither."""

from onnxtool.backends.onnx_mlir.arguments import TARGETS
from onnxtool.backends.onnx_mlir.backend import OnnxMlir

__all__ = ["TARGETS", "OnnxMlir"]
