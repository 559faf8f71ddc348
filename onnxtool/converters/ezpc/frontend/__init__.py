"""From ONNX to a typed AST."""
