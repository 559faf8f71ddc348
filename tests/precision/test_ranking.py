from hypothesis import given
from hypothesis import strategies as st

from onnxtool.precision.ranking import fewest


@given(st.sets(st.integers(0, 199), max_size=12), st.integers(1, 3), st.integers(0, 20))
def test_exactly_the_needed_are_found_wherever_they_rank(needed, at_once, guess):
    tried = []

    def suffice(choices):
        tried.extend(choices)
        return [needed <= set(choice) for choice in choices]

    assert fewest(range(200), suffice, at_once, guess) == sorted(needed)
    assert len(tried) < 80 + 30 * len(needed)


@given(st.lists(st.integers(1, 50), min_size=1, max_size=30), st.integers(0, 1000))
def test_none_of_the_chosen_can_go_where_harm_adds_up(harms, wanted):
    def enough(choice):
        return sum(harms[each] for each in choice) >= wanted

    chosen = fewest(range(len(harms)), lambda choices: list(map(enough, choices)), 3)
    if chosen is None:
        assert sum(harms) < wanted
    else:
        assert enough(chosen) and not any(enough(set(chosen) - {each}) for each in chosen)
