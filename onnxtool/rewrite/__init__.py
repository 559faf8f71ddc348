"""Building ONNX nodes, and putting them in the place of others. No backend is involved."""
