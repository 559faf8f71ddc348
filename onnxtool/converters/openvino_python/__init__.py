"""OpenVINO models as Python source that rebuilds them."""
