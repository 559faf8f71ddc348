"""What a rule works with: the node that it rewrites, and tensors that stand for values of the graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn, Protocol

import numpy as np
from onnx import AttributeProto, FunctionProto, NodeProto, TensorProto, TypeProto, defs, helper, numpy_helper

from onnxtool.core.problems import Cause
from onnxtool.graph import schemas
from onnxtool.graph.io.weights import Weights
from onnxtool.graph.types import Dim, dtype_of, shape_of

Array = np.ndarray[Any, Any]


class Declined(Exception):
    """A node cannot be built, or a rewrite does not apply. The message says why."""

    def __init__(self, reason: str, cause: Cause = "handler") -> None:
        super().__init__(reason)
        self.cause = cause  # for the row of a conversion that stops here


class Builds(Protocol):
    """What tensors and calls need of the `Builder` that they belong to."""

    weights: Weights
    opsets: dict[str, int]
    caveats: list[tuple[str, str | None]]

    def node(self, op: str, /, *inputs: Any) -> Any: ...
    def constant(self, value: Any, dtype: Any = None) -> Tensor: ...
    def cast(self, x: Tensor, dtype: Any) -> Tensor: ...


def _operator(op: str, *, swapped: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def apply(self: Tensor, other: Any) -> Tensor:
        return self.builder.node(op, *((other, self) if swapped else (self, other)))

    return apply


class Tensor:
    """A value of the graph. Python's operators on it add nodes.

    Asking for a fact that is not known (`dtype`, `shape`, `rank`, `value`) declines the rewrite.
    """

    __array_ufunc__ = None  # so that `array * tensor` comes here

    def __init__(
        self, builder: Builds, name: str, type: TypeProto | None, load: Callable[[], Array] | None = None
    ) -> None:
        self.builder = builder
        self.name = name  # empty for a new constant, which is stored only once a node reads it
        self.type = type
        self._load = load

    @property
    def dtype(self) -> np.dtype[Any]:
        if not dtype_of(self.type):
            raise Declined(f"the element type of {self.name} is not known")
        return helper.tensor_dtype_to_np_dtype(dtype_of(self.type))

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype.name

    @property
    def dims(self) -> tuple[Dim, ...] | None:
        """Its sizes, if its rank is known. Set them where inference cannot find them."""
        return shape_of(self.type)

    @dims.setter
    def dims(self, dims: Sequence[Dim] | None) -> None:
        self.type = helper.make_tensor_type_proto(dtype_of(self.type), dims)

    @property
    def shape(self) -> tuple[Dim, ...]:
        """Its sizes: numbers, symbols or None."""
        if self.dims is None:
            raise Declined(f"the rank of {self.name} is not known", "shape")
        return self.dims

    def varies(self, axis: int) -> bool:
        """Whether the size of an axis is open."""
        return self.dims is None or not isinstance(self.dims[axis], int)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def length(self, axis: int) -> int:
        """The size of an axis, which must be fixed."""
        if not isinstance(size := self.shape[axis], int):
            raise Declined(f"axis {axis} of {self.name} has no fixed size")
        return size

    @property
    def is_constant(self) -> bool:
        return self._load is not None

    @cached_property
    def value(self) -> Array:
        if self._load is None:
            raise Declined(f"{self.name} is not a constant")
        return self._load()

    __add__, __radd__ = _operator("Add"), _operator("Add", swapped=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swapped=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", swapped=True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", swapped=True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__ = _operator("And"), _operator("Or")
    __pow__ = _operator("Pow")

    def __neg__(self) -> Tensor:
        return self.builder.node("Neg", self)

    def __invert__(self) -> Tensor:
        return self.builder.node("Not", self)

    def __repr__(self) -> str:
        return f"<Tensor {self.name!r}>"


@dataclass
class Call:
    """A node as a rule sees it. An omitted optional input or output is None."""

    op: str
    domain: str
    opset: int
    inputs: list[Any]
    outputs: list[Any]  # they tell the types that the rule must give, and cannot be read
    builder: Builds
    attributes: dict[str, AttributeProto] = field(default_factory=dict)
    function: FunctionProto | None = None
    sources: Callable[[], list[Call]] = list  # the nodes that give its inputs

    @property
    def schema(self) -> defs.OpSchema | None:
        return None if self.function else schemas.schema(self.op, self.domain, self.opset)

    def __getitem__(self, name: str) -> Any:
        """An attribute as a Python value: the one given, else the standard's default, else None."""
        attribute = self.attributes.get(name)
        if attribute is None and self.schema and name in schemas.attributes(self.schema):
            attribute = schemas.attributes(self.schema)[name].default_value
        if attribute is None or not attribute.type:
            return None
        if attribute.type == AttributeProto.TENSOR:
            return self.builder.weights.array(attribute.t)
        if attribute.type == AttributeProto.STRINGS:
            return [item.decode(errors="replace") for item in attribute.strings]
        value = helper.get_attribute_value(attribute)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def get(self, name: str, default: Any) -> Any:
        return default if (value := self[name]) is None else value

    def input(self, which: int | str) -> Any:
        """An input by position or by its name in the standard; None if it is omitted.

        By name it is also found in the opsets where it was an attribute.
        """
        if isinstance(which, str):
            names = [formal.name for formal in self.schema.inputs] if self.schema else []
            if which not in names:
                return self.builder.constant(self[which]) if which in self.attributes else None
            which = names.index(which)
        return self.inputs[which] if which < len(self.inputs) else None

    def source(self, *ops: str) -> Call:
        """The node of one of `ops` that gives an input of this one, as the rule's pattern names it."""
        found = next((call for call in self.sources() if call.op in ops), None)
        return found or self.decline(f"it reads no {' or '.join(ops)}")

    def takes(self, position: int, dtype: Any) -> bool:
        """Whether the standard allows a type for an input."""
        if self.schema is None:
            return True
        formal = schemas.parameter([*self.schema.inputs], position)
        name = TensorProto.DataType.Name(element_type(dtype)).lower()
        return formal is not None and f"tensor({name})" in formal.types

    def decline(self, reason: str) -> NoReturn:
        """Give up on this node."""
        raise Declined(reason)

    def warn(self, caveat: str, *, lossy: Any = None) -> None:
        """Say how the rewrite may differ. `lossy` is the dtype whose precision is all that it keeps."""
        self.builder.caveats.append((caveat, None if lossy is None else np.dtype(lossy).name))

    def changed(self, inputs: list[Any] | None = None, **attributes: Any) -> Call:
        """A copy with other inputs or attributes. An attribute given as None is removed."""
        kept = {name: old for name, old in self.attributes.items() if name not in attributes}
        made = {n: attribute_of(self.schema, n, v) for n, v in attributes.items() if v is not None}
        return replace(self, inputs=list(self.inputs if inputs is None else inputs), attributes=kept | made)

    def proto(self) -> NodeProto:
        """The node alone, with its inputs called i0, i1, … and its outputs o0, o1, …"""
        inputs = [f"i{position}" if x is not None else "" for position, x in enumerate(self.inputs)]
        while inputs and not inputs[-1]:
            inputs.pop()
        outputs = [f"o{position}" if y is not None else "" for position, y in enumerate(self.outputs)]
        return NodeProto(
            op_type=self.op,
            domain=self.domain or None,
            input=inputs,
            output=outputs,
            attribute=self.attributes.values(),
        )


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def attribute_of(schema: defs.OpSchema | None, name: str, value: Any) -> AttributeProto:
    """An attribute from a Python value, of the type that the standard wants."""
    formal = schemas.attributes(schema).get(name) if schema else None
    kind = formal.type.value if formal else None  # type: ignore[attr-defined]
    if isinstance(value, np.dtype | type):
        value = element_type(value)
    elif kind == AttributeProto.TENSOR or (kind is None and isinstance(value, np.ndarray)):
        value = numpy_helper.from_array(np.asarray(value))
    elif kind in (AttributeProto.FLOAT, AttributeProto.INT):
        value = (float if kind == AttributeProto.FLOAT else int)(np.asarray(value).item())
    elif kind in (AttributeProto.FLOATS, AttributeProto.INTS):
        value = list(map(float if kind == AttributeProto.FLOATS else int, np.ravel(value)))
    return helper.make_attribute(name, value, attr_type=kind)
