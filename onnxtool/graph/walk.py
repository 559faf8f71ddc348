"""Walks over everything nested in a ModelProto."""

from collections.abc import Iterator

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

Body = GraphProto | FunctionProto


def bodies(node: NodeProto) -> Iterator[tuple[str, GraphProto]]:
    """The graphs that a node holds, each with its attribute's name."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.name, attribute.g
        for index, graph in enumerate(attribute.graphs):
            yield f"{attribute.name}[{index}]", graph


def graphs(root: ModelProto | Body) -> Iterator[Body]:
    """Every graph and function in `root`, outer ones first."""
    found: list[Body] = [root.graph, *root.functions] if isinstance(root, ModelProto) else [root]
    for graph in found:
        yield graph
        found.extend(body for node in graph.node for _, body in bodies(node))


def nodes(root: ModelProto | Body) -> Iterator[NodeProto]:
    return (node for graph in graphs(root) for node in graph.node)


def tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every tensor of a model: initializers, attributes, and the parts of sparse ones."""
    for graph in graphs(model):
        if isinstance(graph, GraphProto):
            yield from graph.initializer
            for sparse in graph.sparse_initializer:
                yield from (sparse.values, sparse.indices)
        else:
            for attribute in graph.attribute_proto:
                yield from attribute_tensors(attribute)
        for node in graph.node:
            for attribute in node.attribute:
                yield from attribute_tensors(attribute)


def attribute_tensors(attribute: AttributeProto) -> Iterator[TensorProto]:
    if attribute.HasField("t"):
        yield attribute.t
    yield from attribute.tensors
    single = [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else []
    for sparse in (*single, *attribute.sparse_tensors):
        yield from (sparse.values, sparse.indices)


def copy(model: ModelProto) -> ModelProto:
    twin = ModelProto()
    twin.CopyFrom(model)
    return twin
