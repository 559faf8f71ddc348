from hypothesis import given
from hypothesis import strategies as st

import onnxtool as ot
from onnxtool.experiment.shrink import shrink

NODES = ot.samples.load("transformer").graph.nodes


@given(st.sets(st.sampled_from(NODES), min_size=1, max_size=4), st.lists(st.sampled_from(NODES), max_size=3))
def test_exactly_the_needed_nodes_are_left_whatever_the_hints(needed, hints):
    assert set(shrink(NODES, lambda part: needed <= set(part), hints)) == needed


def test_one_fault_takes_few_tries():
    tries = []
    assert shrink(NODES, lambda part: tries.append(part) or NODES[60] in part) == [NODES[60]]
    assert len(tries) <= 8


def test_a_fault_of_many_nodes_passes_the_limit():
    assert shrink(NODES, lambda part: len(part) > 50, limit=25) == []
