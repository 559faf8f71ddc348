"""The browser half of the widgets, installed as `onnxtool._frontend`."""
