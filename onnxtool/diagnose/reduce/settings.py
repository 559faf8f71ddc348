"""Tells a model's settings (shapes, axes, modes) from its data. What is not known to be a setting is data."""

import math
import re

from onnx import AttributeProto, TensorProto

from onnxtool.graph import schemas
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Scope, Value
from onnxtool.graph.types import dtype_name

_MAX_SIZE = 64
_INPUTS = re.compile(
    r"scales|roi|start|stop|step|limit|delta|ratio|depth|training_mode|\w+_threshold|\w+_edge_hertz"
)
# Other ops have data of these names, such as the K of Attention, but not as integers.
_INTEGER_INPUTS = re.compile(
    r"(\w+_)?shape|ax[ie]s|starts|ends?|steps|begin|stride|order|pads\w*|sizes?|split|lengths|repeats|tiles"
    r"|[KkM]|position|count|frame_\w+|dft_length|num_mel_bins|sample_rate|max_output_\w+"
)
_IR_OPS = re.compile(  # all their inputs but the first are settings
    r"Interpolate|SpaceToBatch|BatchToSpace|Roll|Reverse|Adaptive\w+Pool|I?R?DFT|Col2Im|Eye|RandomUniform"
)
_SHAPE_ARITHMETIC = re.compile(
    r"Identity|Cast|Convert|Concat|Reshape|Squeeze|Unsqueeze|Slice|StridedSlice|Gather|Transpose|Where|Select"
    r"|Equal|Add|Sub|Subtract|Mul|Multiply|Div|Divide|Mod|Neg|Floor|Ceil|Min|Max|ReduceProd"
)
_STANDARD_DATA = re.compile(r"value(_\w+)?|sparse_value|min|max|pool_\w+|weights|stopwords|pattern")
# For the ops outside the standard domain. The links between a tree's nodes are its shape.
_WORDS = re.compile(
    r"(\w+_)?(modes?|type|format|layout|activations?|direction|approximate)|auto_pad|equation|reduction|norm"
    r"|post_transform|aggregate_function|cast_to|map_form"
)
_LISTS = re.compile(
    r"(\w+_)?(shape|axes|dims|sizes?|strides?|pads|padding|dilations?|perm|split|modes)|kernel"
    r"|\w+(node|tree|target)ids|(class|target)_ids|nodes_\w+leafs|tree_roots|vectors_per_class|inputdimensions"
)
_NUMBERS_OF_DATA = {"default_int64", "replaced_value_int64"}


def is_setting(graph: Graph, value: Value, dtype: int, size: int) -> bool:
    """Whether a tensor of this type and size says what an op is to do, at once or by way of arithmetic."""
    if size > _MAX_SIZE or dtype == TensorProto.STRING:
        return False
    integer, reached = "int" in dtype_name(dtype), [value]
    for source in reached:
        for node in source.consumers:
            for position in (n for n, read in enumerate(node.inputs) if read is source):
                role = graph.input_role(node, position)
                if _INPUTS.fullmatch(role) or (integer and _INTEGER_INPUTS.fullmatch(role)):
                    return True
                if _is_unnamed_setting(graph, node, position):
                    return True
                if node.function:
                    onward = node.function.inputs[position : position + 1]
                else:
                    onward = node.writes if _SHAPE_ARITHMETIC.fullmatch(node.op) else []
                reached += [later for later in onward if later not in reached]
    return False


def _is_unnamed_setting(graph: Graph, node: Node, position: int) -> bool:
    if graph.format == "onnx":
        return node.op == "ConstantOfShape"
    if node.op in ("Loop", "OneHot"):
        return position <= 1 if node.op == "Loop" else position == 1
    return position > 0 and bool(_IR_OPS.fullmatch(node.op))


def holds_data(graph: Graph, node: Node, attribute: AttributeProto) -> bool:
    """Whether an attribute of an ONNX node may have been learned, or taken from the user's data."""
    name, kind = attribute.name, AttributeProto.AttributeType.Name(attribute.type)
    if node.function:
        return passes_data(graph, node.function, attribute)
    if node.is_constant and node.writes:
        return not is_setting(graph, node.writes[0], *_type_and_size(attribute))
    if not node.domain and (schema := schemas.schema_of(node)) and name in schemas.attributes(schema):
        return bool(_STANDARD_DATA.fullmatch(name))
    if kind == "INT":
        return name in _NUMBERS_OF_DATA or abs(attribute.i) > 1 << 20
    if kind == "FLOAT":  # a person types few digits
        return node.domain == "ai.onnx.ml" or not math.isclose(
            attribute.f, float(f"{attribute.f:.2g}"), rel_tol=1e-6
        )
    if kind in ("STRING", "STRINGS"):
        return not _WORDS.fullmatch(name)
    return not (name == "nodes_modes" or (kind == "INTS" and _LISTS.fullmatch(name)))


def passes_data(graph: Graph, function: Scope, attribute: AttributeProto) -> bool:
    """The same for an attribute of a local function, which is what the nodes in there take it for."""
    uses = []
    for node in (inner for outer in function.nodes for inner in (outer, *outer.inner())):
        for reference in node.proto.attribute:
            if reference.ref_attr_name == attribute.name and node.function is not function:
                passed = AttributeProto()
                passed.CopyFrom(attribute)
                passed.name = reference.name
                uses.append(holds_data(graph, node, passed))
    return all(uses)


def _type_and_size(attribute: AttributeProto) -> tuple[int, int]:
    if attribute.HasField("t"):
        return attribute.t.data_type, math.prod(attribute.t.dims)
    if attribute.HasField("sparse_tensor"):
        return attribute.sparse_tensor.values.data_type, math.prod(attribute.sparse_tensor.dims)
    if attribute.s or attribute.strings:
        return TensorProto.STRING, 1
    integer = attribute.type in (AttributeProto.INT, AttributeProto.INTS)
    return TensorProto.INT64 if integer else TensorProto.FLOAT, len(attribute.ints or attribute.floats)
