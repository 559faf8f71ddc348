import pytest

import onnxtool as ot


@pytest.fixture
def table(tmp_path):
    def make(text, encoding="utf-8", file="npu.txt", **options):
        (tmp_path / file).write_bytes(text.encode(encoding))
        return ot.OpTable(tmp_path / file, **options)

    return make
