"""The ops of ai.onnx.ml as tensor ops. Where the standard is silent, they do as ONNX Runtime does."""

from onnxtool.rewrite.rules.ml import features, linear, trees

__all__ = ["features", "linear", "trees"]
