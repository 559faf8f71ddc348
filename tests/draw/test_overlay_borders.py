import onnx
import pandas as pd

import onnxtool as ot
from onnxtool.draw.overlay import Overlay
from onnxtool.draw.view import View


def test_only_links_from_one_device_to_another_are_borders():
    steps = "a = Relu(x) b = Identity(a) c = Erf(b) d = Tan(c) y = Add(d, a)"
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 13]> g (float[2] x) => (float[2] y) {{ {steps} }}'
    )
    view = View(ot.load(model).graph)
    devices = pd.Series({0: "NPU", 2: "CPU", 3: "CPU", 4: "NPU"})  # the Identity was removed

    def borders():
        view.overlay = Overlay(view.graph, devices, "device")
        picture = view.picture()
        return sorted(
            value.name for link in picture.scene.links if picture.is_border(link) for value in link.values
        )

    assert borders() == []
    devices.attrs["borders"] = True
    assert borders() == ["b", "d"]
