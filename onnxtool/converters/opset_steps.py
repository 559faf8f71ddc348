"""Runs onnx's version converter, and takes the steps down that it lacks for the commonest ops.

These versions only added types or optional attributes, so a node that uses none of them stays as it is.
Without them, hardly any export of PyTorch's could go below opset 15. Runs in the worker process.
"""

import onnx
from onnx import ModelProto, NodeProto, helper

from onnxtool.graph import schemas, walk
from onnxtool.graph.io.weights import location

_ONLY_WIDENED = {
    16: ("Identity",),
    15: ("BatchNormalization", "Pow", "Shape"),
    14: ("BatchNormalization", "Identity"),
    12: ("Constant", "Pow"),
}
_ASIDE = "onnxtool.aside"  # the converter leaves the nodes of other domains alone


def moved(model: ModelProto, opset: int) -> ModelProto:
    """`model` at another opset. Raises what onnx does, or ValueError if the result would be invalid."""
    result = model
    for version, ops in _ONLY_WIDENED.items():
        if opset < version <= _opset(result) and any(_is_among(node, ops) for node in walk.nodes(result)):
            result = _step_down(onnx.version_converter.convert_version(result, version), version)
    result = onnx.version_converter.convert_version(result, opset)
    needed = helper.find_min_ir_version_for(result.opset_import, ignore_unknown=True)
    result.ir_version = max(4, needed)  # downwards too: a runtime that wants an old opset wants an old IR
    if (fault := _invalidity(result)) and not _invalidity(model):
        raise ValueError(f"the result would be invalid: {fault}")
    return result


def _opset(model: ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)


def _is_among(node: NodeProto, ops: tuple[str, ...]) -> bool:
    return not node.domain and node.op_type in ops


def _step_down(model: ModelProto, version: int) -> ModelProto:
    model = onnx.shape_inference.infer_shapes(model)  # the adapters of later nodes need these nodes' types
    for node in walk.nodes(model):
        if _is_among(node, _ONLY_WIDENED[version]) and _respell(node, version):
            node.domain = _ASIDE
    model.opset_import.add(domain=_ASIDE, version=1)
    model = onnx.version_converter.convert_version(model, version - 1)
    model.opset_import.remove(helper.make_opsetid(_ASIDE, 1))
    for node in walk.nodes(model):
        if node.domain == _ASIDE:
            node.ClearField("domain")
    return model


def _respell(node: NodeProto, version: int) -> bool:
    """Drop the attributes that are new in `version`. False if one of them differs from its default."""
    old, new = (schemas.schema(node.op_type, "", opset) for opset in (version - 1, version))
    assert old and new
    added = [attribute for attribute in node.attribute if attribute.name not in schemas.attributes(old)]
    for attribute in added:
        formal = schemas.attributes(new).get(attribute.name)
        if not formal or helper.get_attribute_value(attribute) != helper.get_attribute_value(
            formal.default_value
        ):
            return False
    for attribute in added:
        node.attribute.remove(attribute)
    return True


def _invalidity(model: ModelProto) -> str:
    """The checker's complaint. It looks for no file behind a location that starts with `#`."""
    light = walk.copy(model)
    for tensor in walk.tensors(light):
        if location(tensor) is not None:
            tensor.ClearField("external_data")
            tensor.external_data.add(key="location", value="#elsewhere")
    try:
        onnx.checker.check_model(light)
        onnx.shape_inference.infer_shapes(light, check_type=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error)
    return ""
