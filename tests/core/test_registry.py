import pytest

import onnxtool as ot


def test_the_highest_first_opset_not_above_the_target_is_chosen():
    registry = ot.Registry("test")
    registry.register("Clip", "Relu", since=6)(min)
    registry.register("Clip", domain="ai.onnx", since=11)(max)
    assert [entry and entry.handler for entry in (registry.find("Clip", "", n) for n in (5, 10, 11, 20))] == [
        None,
        min,
        max,
        max,
    ]
    assert registry.find("Clip", "other", 20) is None


def test_registering_again_replaces():
    registry = ot.Registry("test")
    registry.register("Relu")(min)
    registry.register("Relu")(max)
    assert registry.table().handler.tolist() == ["max"]


def test_several_handlers_share_a_key_by_name_and_a_copy_is_independent():
    registry = ot.Registry("test", several=True)
    for handler in (min, max, min):
        registry.register("Relu")(handler)
    twin = registry.copy()
    registry.remove("Relu")
    assert [entry.name for entry in twin.candidates("Relu")] == ["min", "max"]
    assert registry.candidates("Relu") == []


def test_a_bare_decorator_is_refused():
    with pytest.raises(ot.InputError, match="Name the ops"):
        ot.Registry("test").register(min)
