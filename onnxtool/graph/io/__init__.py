"""Reading and writing ONNX: files, memory, URLs and the hub."""
