"""ONNX Runtime's plugin providers called directly. It shares no code with the driver, which it judges."""

import importlib
import os

import onnx

PACKAGES = {"qnn": "onnxruntime_qnn", "webgpu": "onnxruntime_ep_webgpu"}


def directly(target, path, shapes=None, inputs=None):
    """The names of the nodes on the CPU, the number of the provider's subgraphs, and the outputs."""
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    os.environ.setdefault("VK_ADD_DRIVER_FILES", "/usr/lib/chromium/vk_swiftshader_icd.json")
    import onnxruntime

    plugin = importlib.import_module(PACKAGES[target])
    name = plugin.get_ep_name()
    if name not in onnxruntime.get_available_providers():
        onnxruntime.register_execution_provider_library(name, plugin.get_library_path())
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    for value in onnx.load(path).graph.input if shapes else ():
        for dim, size in zip(value.type.tensor_type.shape.dim, shapes[value.name], strict=True):
            if dim.dim_param:
                options.add_free_dimension_override_by_name(dim.dim_param, size)
    own = {"backend_path": plugin.get_qnn_htp_path(), "soc_model": "SM8650"} if target == "qnn" else {}
    options.add_provider_for_devices([d for d in onnxruntime.get_ep_devices() if d.ep_name == name][:1], own)
    session = onnxruntime.InferenceSession(path, options, enable_fallback=False)
    parts = session.get_provider_graph_assignment_info()
    left = [node.name for part in parts if part.ep_name != name for node in part.get_nodes()]
    return left, sum(part.ep_name == name for part in parts), inputs and session.run(None, inputs)
