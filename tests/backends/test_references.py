import numpy as np

import onnxtool as ot
from onnxtool.experiment.reference import run_reference
from tests.support import parse


def test_the_evaluator_stacks_the_turns_of_a_loop_that_has_no_condition():
    model = parse("""g (float[1,2] x) => (float[1,2] y, float[3,1,2] all, int64[3] counts) <int64 n = {3}> {
        y, all, counts = Loop(n, , x) <body = b (int64 i, bool c, float[1,2] s)
                                          => (bool d, float[1,2] t, float[1,2] u, int64 k) {
            d = Identity(c) t = Add(s, s) u = Identity(t) k = Identity(i) }> }""")
    outputs = run_reference(ot.load(model).graph, {"x": np.float32([[1, 3]])}, "onnx").outputs
    assert {name: array.tolist() for name, array in outputs.items()} == {
        "y": [[8, 24]],
        "all": [[[2, 6]], [[4, 12]], [[8, 24]]],
        "counts": [0, 1, 2],
    }
