"""ONNX types: taking them apart and spelling them."""

import math
import re
from collections.abc import Sequence

from onnx import SparseTensorProto, TensorProto, TypeProto, helper

Dim = int | str | None

_NAMES = {number: name.lower() for name, number in TensorProto.DataType.items()}
_NAMES |= {TensorProto.FLOAT: "float32", TensorProto.DOUBLE: "float64", TensorProto.UNDEFINED: "?"}
DTYPES = {name: number for number, name in _NAMES.items() if number}
ONLY_IN_IR = {-1: "uint1", -3: "uint3", -4: "nf4", -6: "uint6"}  # OpenVINO's, which ONNX has no number for
_NAMES |= ONLY_IN_IR
_INVENTED = re.compile(r"\b(unk__|_d)\d+")  # the names that shape inference makes up for unknown sizes


def dtype_name(dtype: int) -> str:
    return _NAMES.get(dtype, f"type{dtype}")


def is_float(dtype: int) -> bool:
    return "float" in dtype_name(dtype)


def bits(dtype: int) -> int:
    """The bits that one element takes; 0 for strings and unknown types."""
    width = re.match(r"[a-z]+(\d+)", _NAMES.get(dtype, ""))
    return int(width[1]) if width else 8 * (dtype == TensorProto.BOOL)


def tensor_bytes(tensor: TensorProto) -> int:
    if tensor.data_type == TensorProto.STRING:
        return sum(map(len, tensor.string_data))
    return (math.prod(tensor.dims) * bits(tensor.data_type) + 7) // 8


def type_of(tensor: TensorProto | SparseTensorProto) -> TypeProto:
    dense = tensor.values if isinstance(tensor, SparseTensorProto) else tensor
    return helper.make_tensor_type_proto(dense.data_type, list(tensor.dims))


def is_tensor(type_: TypeProto | None) -> bool:
    return type_ is not None and type_.HasField("tensor_type")


def dtype_of(type_: TypeProto | None) -> int:
    """A tensor's element type; 0 if it is unknown or this is no tensor."""
    return type_.tensor_type.elem_type if type_ is not None else 0


def shape_of(type_: TypeProto | None) -> tuple[Dim, ...] | None:
    """A tensor's sizes: numbers, symbols or None. None if even the rank is unknown."""
    if type_ is None:
        return None
    tensor = type_.sparse_tensor_type if type_.HasField("sparse_tensor_type") else type_.tensor_type
    if not tensor.HasField("shape"):
        return None
    return tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (dim.dim_param if dim.dim_param and not _INVENTED.search(dim.dim_param) else None)
        for dim in tensor.shape.dim
    )


def is_empty(type_: TypeProto | None) -> bool:
    """Whether a tensor has fixed sizes and no elements, so that no input can change it."""
    return 0 in (static_shape(type_) or ())


def static_shape(type_: TypeProto | None) -> tuple[int, ...] | None:
    """The shape, if every size is a number."""
    shape = shape_of(type_)
    sizes = tuple(dim for dim in shape or () if isinstance(dim, int))
    return sizes if shape is not None and len(sizes) == len(shape) else None


def shapes_agree(one: Sequence[Dim] | None, other: Sequence[Dim] | None) -> bool:
    """Whether some tensor could have both. An open size or an unknown rank agrees with any."""
    if one is None or other is None:
        return True
    fixed = ((a, b) for a, b in zip(one, other, strict=False) if isinstance(a, int) and isinstance(b, int))
    return len(one) == len(other) and all(a == b for a, b in fixed)


def shape_text(shape: tuple[Dim, ...] | None) -> str:
    if shape is None:
        return ""
    return "×".join(map(_dim_text, shape)) or "scalar"


def _dim_text(dim: Dim) -> str:
    text = "?" if dim is None else str(dim)
    return f"({text})" if " " in text else text


def type_text(type_: TypeProto | None, *, shape: bool = True) -> str:
    """For instance `float32[batch,384]`, `sequence<int64[?]>` or `map<string,float32[]>`."""
    kind = type_.WhichOneof("value") if type_ is not None else None
    if type_ is None or kind is None:
        return "?"
    inner = getattr(type_, kind)
    word = kind.removesuffix("_type")
    if word in ("sequence", "optional"):
        return f"{word}<{type_text(inner.elem_type, shape=shape)}>"
    if word == "map":
        return f"map<{dtype_name(inner.key_type)},{type_text(inner.value_type, shape=shape)}>"
    if word == "opaque":
        return f"opaque<{inner.name}>"
    dims = shape_of(type_) if shape else None
    sizes = "" if dims is None else f"[{','.join('?' if dim is None else str(dim) for dim in dims)}]"
    return ("sparse " if word == "sparse_tensor" else "") + dtype_name(inner.elem_type) + sizes


def is_plain(type_: TypeProto | None) -> bool:
    """Whether numpy itself can hold a value of this type, with no help from `ml_dtypes`."""
    return dtype_of(type_) <= TensorProto.COMPLEX128


def with_plain_sizes(type_: TypeProto) -> TypeProto:
    """A copy with no comma or colon in the name of a size, as in `Min(512, n)`: compilers split at those."""
    plain = TypeProto.FromString(type_.SerializeToString())
    for dim in plain.tensor_type.shape.dim:
        if isinstance(dim.dim_param, str) and dim.dim_param:
            dim.dim_param = dim.dim_param.replace(",", ";").replace(":", ".")
    return plain
