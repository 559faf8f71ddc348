"""The op table of a made-up NPU, which lets the tutorials do without a real one's compiler."""

from pathlib import Path

from onnxtool.backends.tables.table import OpTable


def vendor_table() -> OpTable:
    return OpTable(Path(__file__).with_name("npu.csv"))
