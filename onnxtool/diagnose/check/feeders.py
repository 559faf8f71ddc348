"""A node that passes alone and fails behind its feeders, since a piece knows more than the backend does.

A piece states each size that can be inferred, and stores each constant that can be computed.
"""

from collections.abc import Iterator

from onnx import helper

from onnxtool.diagnose.check.cause import Reason
from onnxtool.diagnose.check.pieces import Pieces
from onnxtool.diagnose.check.variations import formal_name
from onnxtool.graph.cut import ancestors, cut
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.types import dtype_of, shape_of


def vaguer_probes(pieces: Pieces, culprits: list[Node]) -> Iterator[tuple[Reason, Graph]]:
    """The last node alone, with less known of what the others give it; each with what its failure means."""
    *feeders, node = culprits
    if any(other.bodies for other in culprits) or not ancestors(node.reads).issuperset(feeders):
        return
    fed = {value: i for i, value in enumerate(node.inputs) if value and value.producer in feeders}
    computed = [value for value in fed if value in pieces.constants]
    constants = {value: tensor for value, tensor in pieces.constants.items() if value not in computed}
    if computed:
        roles = " and ".join(formal_name(node, fed[value]) for value in computed)
        message = (
            f"{node.op} needs a constant for its input {roles}; "
            "here nodes compute that, and the backend does not fold them."
        )
        yield ("constant", message), cut(pieces.graph, [node], types=pieces.types, constants=constants).graph
    sized = {v: shape for v in fed if v not in computed and (shape := shape_of(pieces.types.get(v)))}
    if not sized:
        return
    sized_names = " and ".join(value.name for value in sized)
    for what in ("sizes", "rank"):
        types = pieces.types | {
            value: helper.make_tensor_type_proto(
                dtype_of(pieces.types[value]), [None] * len(shape) if what == "sizes" else None
            )
            for value, shape in sized.items()
        }
        message = f"{node.op} needs the {what} of {sized_names}, which the backend leaves open."
        piece = cut(pieces.graph, [node], types=types, constants=pieces.constants, unsure=pieces.guessed)
        yield ("shape", message), piece.graph
