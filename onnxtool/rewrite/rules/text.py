"""Ops on text."""

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import rules
from onnxtool.rewrite.tensor import Call, Tensor

PORTABLE_LOCALE = "C.UTF-8"  # part of the C library, where the others must be installed


@rules.register("StringNormalizer")
def portable_locale(node: Call, op: Builder) -> Tensor:
    """Use the locale C.UTF-8, which needs no language pack."""
    node.warn("A language's own rules for case, as for the Turkish i, no longer apply.")
    return op.again(node, locale=PORTABLE_LOCALE)
