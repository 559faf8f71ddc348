"""The helpers of a generated script. Each that a script uses is copied into it as it stands here."""

from typing import Any
from xml.etree import ElementTree

import numpy as np
import openvino as ov
from openvino import Type, op
from openvino.utils.node_factory import NodeFactory


def named(node: ov.Node, name: str, *tensors: str | list[str], layout: str = "") -> ov.Node:
    """Name a node, then each of its outputs, which may have several names or none."""
    node.set_friendly_name(name)
    for port, names in zip(node.outputs(), tensors, strict=False):
        port.set_names({names} if isinstance(names, str) else set(names))
    if layout:
        node.set_layout(ov.Layout(layout))
    return node


def create(opset: str, kind: str, inputs: list, attributes: dict) -> ov.Node:
    """A node that no function of the opset can make. A misspelt attribute is silently ignored."""
    return NodeFactory(opset).create(kind, inputs, attributes)


def packed(data: np.ndarray, element_type: Type, shape: list[int]) -> ov.Node:
    """A constant of a type that numpy lacks, from its bytes."""
    tensor = ov.Tensor(element_type, ov.Shape(shape))
    tensor.data.reshape(-1).view(np.uint8)[:] = data
    return op.Constant(tensor, shared_memory=False)


def with_info(
    node: ov.Node, info: dict, *, inputs: dict | None = None, outputs: dict | None = None
) -> ov.Node:
    """Fill in the rt_info of a node, and that of its ports by their numbers."""
    places = [(node, info)]
    places += [(node.input(number), entries) for number, entries in (inputs or {}).items()]
    places += [(node.output(number), entries) for number, entries in (outputs or {}).items()]
    for place, entries in places:
        for key, value in entries.items():
            place.set_rt_info(value, key)
    return node


def attribute(fields: dict[str, str]) -> ov.OVAny:
    """One of OpenVINO's own rt_info attributes. Only the IR reader makes them, so it gets a tiny model."""
    element = ElementTree.tostring(ElementTree.Element("attribute", fields), encoding="unicode")
    port = '<port id="0" precision="FP32"/>'
    xml = f"""<net version="11"><layers>
        <layer id="0" name="x" type="Parameter" version="opset1"><data shape="" element_type="f32"/>
            <rt_info>{element}</rt_info><output>{port}</output></layer>
        <layer id="1" name="y" type="Result" version="opset1"><input>{port}</input></layer>
        </layers><edges><edge from-layer="0" from-port="0" to-layer="1" to-port="0"/></edges></net>"""
    carrier = ov.Core().read_model(xml.encode()).get_parameters()[0]
    return ov.OVAny(next(iter(carrier.get_rt_info().values())))


def variable(name: str, element_type: Type, shape: str) -> op.util.Variable:
    """A piece of state, which lasts from one inference to the next."""
    info = op.util.VariableInfo()
    info.variable_id, info.data_type, info.data_shape = name, element_type, ov.PartialShape(shape)
    return op.util.Variable(info)


def assign(value: ov.Node | ov.Output, state: op.util.Variable) -> ov.Node:
    if isinstance(value, ov.Node):
        return op.assign(value, state)
    # op.assign takes a node only, so a stand-in holds the place of an output.
    node = op.assign(op.Parameter(value.get_element_type(), value.get_partial_shape()), state)
    node.set_argument(0, value)
    return node


def if_else(inputs: list, *branches: tuple[ov.Model, list, list]) -> ov.Node:
    """An If. Each branch is a model, with how the node's inputs and outputs are tied to it."""
    node = op.if_op()
    node.set_arguments([value.output(0) if isinstance(value, ov.Node) else value for value in inputs])
    for number, (body, ins, outs) in enumerate(branches):
        node.set_function(number, body)
        node.set_input_descriptions(number, ins)
        node.set_output_descriptions(number, outs)
    node.set_output_size(len(branches[0][2]))
    node.validate_and_infer_types()
    return node


def iterate(
    node: Any, inputs: list, body: ov.Model, ins: list, outs: list, ports: list | None = None
) -> ov.Node:
    """Fill in a Loop or a TensorIterator. `ports` are the body's iteration input and condition output."""
    node.set_arguments([value.output(0) if isinstance(value, ov.Node) else value for value in inputs])
    node.set_function(body)
    node.set_input_descriptions(ins)
    node.set_output_descriptions(outs)
    if ports:
        node.set_special_body_ports(ports)
    node.set_output_size(len(outs))
    node.validate_and_infer_types()
    return node


def assemble(name: str, parameters: list, results: list, sinks: list | None = None) -> ov.Model:
    unnamed = [node.output(0) for node in (*parameters, *results) if not node.output(0).get_names()]
    model = ov.Model(results, sinks or [], parameters, name)
    for port in unnamed:  # ov.Model has just made up names for them
        port.set_names(set())
    return model
