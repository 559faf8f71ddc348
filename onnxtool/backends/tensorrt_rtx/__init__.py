"""NVIDIA's TensorRT for RTX."""
