import pytest

import onnxtool as ot
from onnxtool.backends.links import Linker
from tests.support import parse

MODEL = parse(
    """g (float[2] x) => (float[2] output) {
        ["/block/Add"] a = Add(x, x)
        ["/block/Add_1"] b = Add(a, a)
        ["my node"] "12" = Neg(b)
        c = Sqrt("12")
        [twin] d = Abs(c)
        [twin] output = Sqrt(d)
    }"""
)


@pytest.mark.parametrize(
    ("line", "node"),
    [
        ("cannot lower /block/Add_1.", 1),
        ("/block/Add: bad", 0),
        ("node 'my node' is odd", 2),
        ("error: Neg is not supported", 2),
        ("error: Add is not supported", None),
        ("While validating ONNX node '<Node(Sqrt): c>':", 3),
        ("Type of input parameter (12) of operator (Sqrt) in node () is invalid", 3),
        ("Abs node with name 'twin'", 4),
        ("node with name 'twin'", None),
        ("wrote a file of 12 bytes as output", None),
    ],
)
def test_a_line_links_only_where_it_is_clear(line, node):
    found = Linker(ot.load(MODEL).graph)(line)
    assert (found and found.id) == node
