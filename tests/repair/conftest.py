import pytest

import onnxtool as ot


@pytest.fixture
def table(tmp_path):
    def make(*names):
        (tmp_path / "npu.txt").write_text("\n".join(names))
        return ot.OpTable(tmp_path / "npu.txt")

    return make
