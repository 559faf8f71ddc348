"""The PyTorch source of the sample "spotter", which finds the stars in a noisy picture.

With torch and onnxscript, `python spotter.py` trains and exports it again. onnxtool never imports it.
"""

import re
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

HERE = Path(__file__)
SIDE = 32


class Spotter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.CELU())
        self.second = nn.Sequential(nn.Conv2d(8, 16, 5, padding=2), nn.CELU())
        self.head = nn.Conv2d(16, 1, 1)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        x = self.first(image)
        x = self.second(x)
        scores = self.head(x)
        stars = torch.nonzero(scores > 0)
        return scores, stars


def skies(count: int) -> tuple[Tensor, Tensor]:
    """Noisy pictures of blurred stars, and a 1 at the centre of each star."""
    centres = (torch.rand(count, 1, SIDE, SIDE) < 0.01).float()
    blur = torch.tensor([0.5, 1, 0.5])
    glow = nn.functional.conv2d(centres, torch.outer(blur, blur)[None, None], padding=1)
    return glow + 0.1 * torch.randn_like(glow), centres


def train(steps: int = 600) -> Spotter:
    model = Spotter()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        images, centres = skies(8)
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(images)[0], centres).backward()
        optimizer.step()
    return model.eval()


def export(model: Spotter) -> None:
    program = torch.onnx.export(
        model,
        (skies(2)[0],),
        input_names=["image"],
        output_names=["scores", "stars"],
        dynamic_shapes=[{0: "batch"}],
    )
    for node in program.model.graph:  # a stack trace names folders: keep this file's lines, without them
        if trace := node.metadata_props.get("pkg.torch.onnx.stack_trace"):
            frames = re.findall(rf'{re.escape(HERE.name)}", line .*\n.*', trace)
            node.metadata_props["pkg.torch.onnx.stack_trace"] = "\n".join(f'File "{f}' for f in frames)
    program.save(HERE.with_suffix(".onnx"))

    images, centres = skies(1)
    np.savez(HERE.with_suffix(".npz"), image=images.numpy())
    assert torch.equal(model(images)[1], centres.nonzero()), "It does not find the stars yet."


if __name__ == "__main__":
    torch.manual_seed(0)
    export(train())
