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


def vaguer_probes(pieces: Pieces, culprits: list[Node]) -> Iterator[tuple[Node, Reason, Graph]]:
    """The culprits from one node on, with less known of what the others give it.

    Each comes with that node, and with what it means if the probe fails as the culprits do.
    """
    *feeders, node = culprits
    if any(other.bodies for other in culprits) or not ancestors(node.reads).issuperset(feeders):
        return
    # Sizes that are lost for want of a constant may be missed only far on, and then by many nodes.
    far = [other for other in feeders if set(other.writes).isdisjoint(node.reads)]
    for reader in [node, *reversed(far)]:
        if computed := [v for v in reader.reads if v.producer in feeders and v in pieces.constants]:
            roles = " and ".join(formal_name(reader, reader.inputs.index(value)) for value in computed)
            message = (
                f"{reader.op} needs a constant for its input {roles}; "
                "here nodes compute that, and the backend does not fold them."
            )
            if reader is not node:
                message += f" The error shows only later, at the {node.op} {node.label}."
            before = ancestors(reader.reads)
            rest = [other for other in culprits if other not in before]
            constants = {value: tensor for value, tensor in pieces.constants.items() if value not in computed}
            piece = cut(pieces.graph, rest, types=pieces.types, constants=constants)
            yield reader, ("constant", message), piece.graph
    fed = [value for value in node.reads if value.producer in feeders and value not in pieces.constants]
    sized = {v: shape for v in fed if (shape := shape_of(pieces.types.get(v)))}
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
        yield node, ("shape", message), piece.graph
