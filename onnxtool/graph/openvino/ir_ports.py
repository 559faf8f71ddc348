"""What the inputs of OpenVINO's common layers are for. IR itself only numbers them."""

_GROUPS = {
    "Add Subtract Multiply Divide Power Mod FloorMod Maximum Minimum SquaredDifference MatMul Equal NotEqual "
    "Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr LogicalXor": "A B",
    "Convolution GroupConvolution ConvolutionBackpropData GroupConvolutionBackpropData": "data kernel shape",
    "Squeeze Unsqueeze MVN NormalizeL2 LRN ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 "
    "ReduceL2 ReduceLogicalAnd ReduceLogicalOr": "data axes",
    "Reshape Broadcast": "data shape axes",
    "Gather GatherElements GatherND": "data indices axis",
    "ScatterUpdate ScatterElementsUpdate ScatterNDUpdate": "data indices updates axis",
    "Split VariadicSplit CumSum": "data axis lengths",
    "Transpose": "data order",
    "Slice": "data start stop step axes",
    "StridedSlice": "data begin end stride",
    "Pad": "data pads_begin pads_end pad_value",
    "Tile": "data repeats",
    "TopK": "data k",
    "PReLU": "data slope",
    "Range": "start stop step",
    "Select": "cond then else",
    "ConvertLike": "data like",
    "GroupNormalization": "data scale bias",
    "FakeQuantize": "X input_low input_high output_low output_high",
    "ScaledDotProductAttention": "query key value mask scale",
    "LSTMSequence": "X hidden cell lengths W R B",
    "GRUSequence RNNSequence": "X hidden lengths W R B",
}
_INPUTS = {op: roles.split() for ops, roles in _GROUPS.items() for op in ops.split()}


def input_role(op: str, position: int) -> str:
    roles = _INPUTS.get(op, [])
    return roles[position] if position < len(roles) else ""
