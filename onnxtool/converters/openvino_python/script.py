"""Writes an `openvino.Model` as a script and its weights file. Runs in the worker process."""

from __future__ import annotations

import builtins
import inspect
import keyword
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov

from onnxtool.backends.openvino.nodes import origin
from onnxtool.converters.openvino_python import calls, handlers, outline, prelude, rt_info
from onnxtool.converters.openvino_python.spelling import Code, call, literal, stem
from onnxtool.core.registry import Registry
from onnxtool.rewrite.names import Names

_HELPERS = {name: item for name, item in vars(prelude).items() if inspect.isfunction(item)}
_ENDS = ("Parameter", "Result")

_HEAD = '''"""Rebuilds the model {title} with OpenVINO's op API.

`build()` returns the model. Run as a program, this file prints the inputs and outputs, and saves the IR
to the path that is given, or else beside itself.
"""
'''
_MAIN = """if __name__ == "__main__":
    model = build()
    for side, ports in (("input", model.inputs), ("output", model.outputs)):
        for port in ports:
            kind = port.get_element_type().to_string()
            print(f"{side} {ascii(min(port.get_names(), default=''))}: {kind}{port.get_partial_shape()}")
    path = sys.argv[1] if sys.argv[1:] else Path(__file__).with_name(Path(__file__).stem + "_rebuilt.xml")
    ov.save_model(model, path, compress_to_fp16=False)
    print("saved", path)
"""


@dataclass
class Statement:
    node: Any
    handler: str
    text: str
    error: Exception | None = None  # what its handler raised


@dataclass
class Script:
    """What all the functions of one script share."""

    registry: Registry
    weights: Path
    statements: list[Statement] = field(default_factory=list)
    functions: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.namespace = vars(prelude) | calls.opsets()  # in which the script's expressions can be tried
        own = ("build", "model", "weights", "sys", "Path")
        self._names = Names([*self.namespace, *own, *keyword.kwlist, *dir(builtins)])
        self.stored: dict[tuple[Any, ...], tuple[str, np.ndarray[Any, Any]]] = {}
        self._typed: dict[tuple[Any, ...], calls.Typed | None] = {}

    def identifier(self, wish: str) -> Code:
        return Code(self._names.new(wish))

    def typed(self, node: Any) -> calls.Typed | None:
        # Trying a call infers its shapes, which can walk far up the graph: once for each kind is enough.
        key = calls.signature(node)
        if key not in self._typed:
            self._typed[key] = calls.find(node, self.namespace)
        return self._typed[key]

    def handler(self, node: Any) -> Callable[..., str]:
        if entry := self.registry.find(*origin(node).key):
            return entry.handler
        return handlers.typed_call if self.typed(node) else handlers.node_factory


class Function:
    """The function that builds one model: the main one, or a body. Handlers get it beside their node."""

    def __init__(self, script: Script, model: Any) -> None:
        self.script = script
        self._model = model
        self._lines: list[str] = []
        self._nodes = outline.ordered(model)
        self._variables = outline.variables(self._nodes, script.identifier)
        self._states: dict[str, Code] = {}
        self._attributes: dict[str, Code] = {}
        self._current = Code()

    def inputs(self, node: Any) -> list[Code]:
        """The expression for each input of a node."""
        found = []
        for port in node.input_values():
            producer = port.get_node()
            name = self._variables[producer.get_instance_id()]
            found.append(
                name if producer.get_output_size() == 1 else Code(f"{name}.output({port.get_index()})")
            )
        return found

    def store(self, array: np.ndarray[Any, Any]) -> Code:
        """Put an array into the weights file, and return the expression that reads it."""
        place = (array.ctypes.data, array.shape, array.dtype)  # tied weights share their memory
        key, _ = self.script.stored.setdefault(place, (str(self._current), array))
        return Code(f"weights[{literal(key)}]")

    def state(self, node: Any) -> Code:
        """The variable of a ReadValue or an Assign."""
        name = node.get_variable_id()
        if name not in self._states:
            info = self._model.get_variable_by_id(name).get_info()
            self._states[name] = self.script.identifier(f"{stem(name)}_state".lstrip("_"))
            made = call("variable", name, info.data_type, str(info.data_shape))
            self._lines.append(f"{self._states[name]} = {made}")
        return self._states[name]

    def body(self, model: Any, word: str) -> Code:
        """Write a function for a body, and return the expression that calls it."""
        name = self.script.identifier(f"{self._current}_{word}")
        self.script.functions.append(f"def {name}(weights):\n{Function(self.script, model).source()}")
        return Code(f"{name}(weights)")

    def source(self) -> str:
        model = self._model
        ends = [model.get_parameters(), model.get_results(), model.get_sinks()]
        for node in self._nodes:
            self._write(node)
        listed = [[self._variables[node.get_instance_id()] for node in group] for group in ends]
        made = call("assemble", model.get_friendly_name(), *(listed if listed[2] else listed[:2]))
        self._lines.append(f"model = {made}")
        for key, value in rt_info.entries(model.get_rt_info()).items():
            self._lines += (call("model.set_rt_info", item, path) for path, item in _leaves([key], value))
        return "".join(f"    {line}\n" for line in "\n".join([*self._lines, "return model"]).split("\n"))

    def _write(self, node: Any) -> None:
        name = self._current = self._variables[node.get_instance_id()]
        handler: Callable[..., str] = handlers.typed_call
        text, failure = "", None
        try:
            handler = self.script.handler(node)
            text = f"{name} = {self._statement(node, handler(node, self))}"
        except Exception as error:  # go on, so that every failing node is reported
            failure = error
        self._lines.append(text)
        self.script.statements.append(Statement(node, getattr(handler, "__name__", "handler"), text, failure))

    def _statement(self, node: Any, made: Any) -> str:
        if not isinstance(made, str):
            raise TypeError(f"a handler returns Python source as a str, not {made!r}")
        text = self._with_info(node, _named(node, Code(made)))
        if node.get_type_name() in ("Constant", "Parameter") and "weights[" not in made:
            return text  # its shape is plain to see
        shapes = (f"{p.get_element_type().to_string()}{p.get_partial_shape()}" for p in node.outputs())
        return f"{text}  # {', '.join(shapes)}"

    def _with_info(self, node: Any, made: Code) -> Code:
        ports: dict[str, dict[int, Any]] = {}
        outputs = [] if node.get_type_name() == "Result" else node.outputs()  # it shares its input's tensor
        for side, listed in (("inputs", node.inputs()), ("outputs", outputs)):
            for port in listed:
                ends = [node, *(i.get_node() for i in port.get_target_inputs())] if side == "outputs" else []
                if info := self._info(port, skip_layout=any(end.get_type_name() in _ENDS for end in ends)):
                    ports.setdefault(side, {})[port.get_index()] = info
        own = self._info(node)
        return call("with_info", made, own, **ports) if own or ports else made

    def _info(self, place: Any, *, skip_layout: bool = False) -> dict[str, Any]:
        """The rt_info of a node or port. Each of OpenVINO's own attributes is made once, under a name."""
        info = rt_info.entries(place.get_rt_info())
        if skip_layout:  # `named` sets that of a model's ends
            info.pop(rt_info.LAYOUT, None)
        for key, value in info.items():
            if isinstance(value, Code):
                if value not in self._attributes:
                    self._attributes[value] = self.script.identifier(stem(key) or "info")
                    self._lines.append(f"{self._attributes[value]} = {value}")
                info[key] = self._attributes[value]
        return info


def _named(node: Any, made: Code) -> Code:
    where = origin(node)
    tensors = [names[0] if len(names) == 1 else names for names in map(list, where.tensors)]
    while tensors and tensors[-1] == []:
        tensors.pop()
    if where.op in _ENDS and not node.get_layout().empty:
        return call("named", made, where.name, *tensors, layout=str(node.get_layout()))
    return call("named", made, where.name, *tensors)


def _leaves(path: list[str], value: Any) -> list[tuple[list[str], Any]]:
    if isinstance(value, dict) and value:
        return [leaf for key, item in value.items() for leaf in _leaves([*path, key], item)]
    return [(path, value)]


def write(model: ov.Model, path: Path, registry: Registry, title: str) -> list[Statement]:
    """Write the script, and its weights beside it if it has any."""
    script = Script(registry, path.with_suffix(".weights.npz"))
    main = Function(script, model).source()
    opening = ""
    if script.stored:
        opening = f"    weights = np.load(Path(__file__).with_name({literal(script.weights.name)}))\n"
        with zipfile.ZipFile(script.weights, "w") as archive:
            for key, array in script.stored.values():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
    functions = [f"def build():\n{opening}{main}", *script.functions]
    if script.functions and not script.stored:
        functions[0] = f"def build():\n    weights = {{}}\n{main}"
    code = "\n\n".join(functions)
    words = set(re.findall(r"\b(\w+)[(.]", code))
    helpers = [inspect.getsource(item) for name, item in _HELPERS.items() if name in words]
    head = _HEAD.format(title=re.sub(r"[^\w.+-]+", "_", title)[:80])
    imports = _imports("".join(helpers), [name for name in calls.opsets() if name in words])
    path.write_text(f"{head}\n" + "\n\n".join([imports, code, *helpers, _MAIN]), encoding="utf-8")
    return script.statements


def _imports(helpers: str, opsets: list[str]) -> str:
    lines = [
        "import sys",
        "from pathlib import Path",
        *["from typing import Any"] * ("Any," in helpers),
        *["from xml.etree import ElementTree"] * ("ElementTree" in helpers),
        "",
        "import numpy as np",
        "import openvino as ov",
        f"from openvino import {', '.join(['Type', 'op', *opsets])}",
        *["from openvino.utils.node_factory import NodeFactory"] * ("NodeFactory" in helpers),
    ]
    return "\n".join(lines) + "\n"
