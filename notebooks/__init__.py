"""The tutorials, installed as `onnxtool._notebooks`."""
