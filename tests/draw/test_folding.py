from pathlib import Path

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import onnxtool as ot
from onnxtool.draw import names
from onnxtool.draw.folding import MAX_BOXES, Folding
from onnxtool.draw.groups import MAX_CHILDREN
from onnxtool.draw.scene import LONG_LINK, Scene
from onnxtool.draw.view import View
from tests.support import CASES, parse

DENSENET = Path(onnx.__file__).parent / "backend/test/data/light/light_densenet121.onnx"


def wired(reads, node_names=None):
    """A graph in which node i reads the nodes `reads[i]`, or the input if there are none."""
    nodes = [
        helper.make_node(
            "Sum", [f"t{n}" for n in earlier] or ["x"], [f"t{i}"], node_names[i] if node_names else ""
        )
        for i, earlier in enumerate(reads)
    ]
    ends = [[helper.make_tensor_value_info(name, 1, [1])] for name in ("x", f"t{len(reads) - 1}")]
    return ot.load(helper.make_model(helper.make_graph(nodes, "wired", *ends))).graph


def labels(folding):
    return [folding.tree.label(group) for group in folding.closed()]


def assert_faithful(folding):
    """Each node is in one box, and each tensor that goes between boxes has a link or a stub."""
    scene, tree = Scene(folding), folding.tree
    assert sorted(n.id for box in scene.boxes.values() for n in box.members) == [
        n.id for n in tree.graph.nodes
    ]
    drawn = {(value, link.target) for link in scene.links for value in link.values}
    for node, box in scene.box_of.items():
        for value in filter(None, [] if node.bodies or node.function else node.inputs):
            if value.producer and not tree.stored(value) and scene.box_of[value.producer] is not box:
                assert (value, box) in drawn
    return scene


def test_minilm_opens_on_its_embeddings_and_six_layers(minilm):
    folding = Folding(ot.load(minilm).graph)
    assert {"embeddings", *(f"layer.{n}" for n in range(6))} <= set(labels(folding))
    scene = assert_faithful(folding)
    assert len(scene.boxes) < 15
    assert [len(box.members) for box in scene.boxes.values() if box.group].count(101) == 6


def test_densenet_has_no_names_yet_folds_into_its_four_dense_blocks():
    folding = Folding(ot.load(DENSENET).graph)
    repeats = [len(group.groups) for group in folding.closed() if group.groups]
    assert repeats == [6, 12, 24, 16]
    assert len(assert_faithful(folding).boxes) < 20


def assert_fits_a_screen(graph):
    view = View(graph, on_screen=True)
    assert_faithful(view.folding)
    first = view.picture().layout
    assert first.height < 800
    assert first.width < 800
    view.folding.unfold(100)
    assert_faithful(view.folding)
    view.folding.reset()
    assert view.picture().layout == first
    return labels(view.folding)


@pytest.mark.parametrize("name", ["vgg19", "resnet50", "inception_v1", "densenet121"])
def test_the_first_picture_fits_a_screen_and_fold_returns_to_it(name):
    assert len(assert_fits_a_screen(ot.load(DENSENET.with_name(f"light_{name}.onnx")).graph)) > 5


def test_a_wide_model_fits_a_screen_too():
    assert_fits_a_screen(wired([[] for _ in range(40)] + [list(range(40))]))


def test_kokoros_first_picture_reaches_from_its_encoder_to_its_generator(kokoro):
    assert {"bert", "generator"} <= set(assert_fits_a_screen(ot.load(kokoro).graph))


def test_kokoro_can_reveal_any_node_within_the_limit(kokoro):
    folding = Folding(ot.load(kokoro).graph)
    assert {"bert", "predictor", "generator"} <= set(labels(folding))
    for node in folding.graph.nodes[::40]:
        folding.pinned = {node}
        folding.reveal(node)
        assert folding.boxes() <= MAX_BOXES
        assert Scene(folding).box_of[node].node is node
    assert_faithful(folding)


@pytest.mark.parametrize(
    "reads",
    [
        [[i - 1] if i else [] for i in range(3000)],
        [[] for _ in range(3000)] + [list(range(3000))],
        [[max(i - 2, 0), i - 1] if i else [] for i in range(3000)],
        [[i // 2, i - 1] if i else [] for i in range(3000)],
    ],
    ids=["chain", "fan", "ladder", "skips"],
)
def test_thousands_of_nodes_in_one_scope_fold_by_their_wiring(reads):
    folding = Folding(wired(reads, [f"/all/n{i}" for i in range(len(reads))]))
    assert max(len(group.children) for group in folding.tree.groups.values()) <= MAX_CHILDREN
    assert 3 < len(assert_faithful(folding).boxes) < 150


@st.composite
def graphs(draw):
    size = draw(st.integers(1, 130))
    random = draw(st.randoms(use_true_random=True))
    reach, scopes = draw(st.integers(1, 40)), draw(st.sampled_from(["", "a", "ab", "abcd"]))
    reads = [
        [max(i - random.randint(1, reach), 0) for _ in range(random.randint(1, 2))] * bool(i)
        for i in range(size)
    ]
    paths = ["/".join(random.choices(scopes, k=random.randint(0, 3))) if scopes else "" for _ in reads]
    return wired(reads, [f"/{path}/n" if path else "" for path in paths])


@given(graphs(), st.data())
def test_any_folding_is_faithful_and_has_no_cycle(graph, data):
    folding = View(graph, on_screen=data.draw(st.booleans())).folding
    for _ in range(3):
        scene = assert_faithful(folding)
        links = {(link.source, link.target) for link in scene.links}
        while links:
            sources = {source for source, _ in links} - {target for _, target in links}
            assert sources
            links = {link for link in links if link[0] not in sources}
        node = data.draw(st.sampled_from(graph.nodes))
        folding.reveal(node)
        assert Scene(folding).box_of[node].kind == "node"


@pytest.mark.parametrize(
    ("name", "output", "path"),
    [
        ("/encoder/layer.0/query/MatMul", "y", ("encoder", "layer.0", "query")),
        ("model.layers.3.mlp.up", "y", ("model", "layers.3", "mlp")),
        ("__module.encoder.layer.1.dense/aten::linear/Add", "y", ("encoder", "layer.1", "dense")),
        ("net/conv/BiasAdd;net/conv/Conv2D", "y", ("net", "conv")),
        ("Conv_7", "/stem/conv/Conv_output_0", ("stem", "conv")),
        ("/Relu", "y", ()),
        ("Conv_7", "input.4", None),
    ],
)
def test_scopes_come_from_names(name, output, path):
    model = parse("g (float[1] x) => (float[1] y) { y = Relu(x) }")
    model.graph.node[0].name, model.graph.node[0].output[0] = name, output
    assert names.path_of(ot.load(model).graph.nodes[0]) == path


def test_scopes_come_from_pytorch_metadata():
    model = parse("g (float[1] x) => (float[1] y) { y = Relu(x) }")
    namespace = ": Net/layer1: Sequential/layer1.0: Block/layer1.0.act: ReLU/relu_3: aten.relu.default"
    model.graph.node[0].metadata_props.add(key="namespace", value=namespace)
    assert names.path_of(ot.load(model).graph.nodes[0]) == ("layer1.0", "act")


def test_a_function_is_drawn_under_the_call_that_was_opened_last():
    graph = ot.load(
        parse(
            """g (float[1] x) => (float[1] z) { y = local.Twice(x) z = local.Twice(y) }
            <domain: "local", opset_import: ["": 18]> Twice (a) => (c) { b = Relu(a) c = Add(b, b) }
            <domain: "local", opset_import: ["": 18]> Spare (a) => (b) { b = local.Spare(a) }""",
            local=1,
        )
    ).graph
    folding = Folding(graph)
    for call in graph.nodes[1::-1]:
        folding.open(folding.tree.home[call])
        scene = assert_faithful(folding)
        assert scene.box_of[graph.nodes[2]].frame.parent.owner is call
        assert any(link.source.node is graph.nodes[3] and link.target.node is call for link in scene.links)


def test_a_body_closes_into_its_owner():
    folding = Folding(ot.load(CASES / "ort_loop_body_where_bool.onnx").graph)
    loop = next(node for node in folding.graph.nodes if node.op == "Loop")
    inner = next(node for node in loop.inner() if node.op == "Where")
    folding.close(folding.tree.home[loop])
    assert assert_faithful(folding).box_of[inner].node is loop
    folding.reveal(inner)
    assert assert_faithful(folding).box_of[inner].node is inner


def test_a_long_link_becomes_a_stub_that_leads_to_its_source():
    last = LONG_LINK + 5
    graph = wired([[], *([i] for i in range(last - 1)), [0, last - 1]])
    stubs = [box for box in assert_faithful(Folding(graph)).boxes.values() if box.kind == "from"]
    assert [stub.node.id for stub in stubs] == [0]


def test_a_neighborhood_has_stubs_where_it_ends():
    graph = wired([[i - 1] if i else [] for i in range(20)])
    folding = Folding(graph)
    scene = Scene(folding, folding.neighbors(graph.nodes[10], 2))
    assert sorted((box.node.id, box.kind) for box in scene.boxes.values()) == [
        (7, "from"),
        *((n, "node") for n in range(8, 13)),
        (13, "to"),
    ]


def test_a_quantizer_stays_in_the_scope_of_the_layer_that_it_follows():
    model = parse(
        "g (float[2] x, float s) => (float[2] y) "
        "{ a = Neg(x)\n q = QuantizeLinear(a, s)\n d = DequantizeLinear(q, s)\n y = Abs(d) }"
    )
    model.graph.node[0].name, model.graph.node[3].name = "/first/Neg", "/second/Abs"
    nodes = ot.load(model).graph.nodes
    assert list(map(names.paths(nodes).get, nodes)) == [("first",)] * 3 + [("second",)]
