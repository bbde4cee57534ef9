"""The roles that `nn` records on its nodes, and how `Network` reads or infers them."""

import pytest

import tinygrad_lite as tg
from tinygrad_lite import Value, nn
from tinygrad_lite.chain_rule.contraction import ContractedGraph
from tinygrad_lite.chain_rule.network import Network


def test_nn_records_role_layer_and_index():
    graph = ContractedGraph(nn.half_squared_error(nn.MLP(2, [3, 2])([0.5, 1]), [0, 1]))
    roles = {
        name: (node.role.kind, node.role.layer, node.role.place) for name, node in graph.nodes_by_name.items()
    }
    assert [roles[name] for name in ("i2", "w4", "b_o1", "net_h3", "out_o2", "target_o2", "E_total")] == [
        ("input", 0, (1,)),
        ("weight", 1, (1, 1)),
        ("bias", 2, (0,)),
        ("net", 1, (2,)),
        ("out", 2, (1,)),
        ("target", 0, (1,)),
        ("loss", 0, ()),
    ]


@pytest.mark.parametrize(
    ("model", "x"),
    [(nn.RNN(1, 2), [1, 2]), (nn.Conv2d(1, 2, 1, padding=1), [[1]]), (nn.DAG([(1, 2), (2, 3), (1, 3)]), [1])],
)
def test_models_record_parameter_roles(model, x):
    assert {parameter.role.kind for parameter in model.parameters()} == {"weight", "bias"}
    network = Network(ContractedGraph(tg.total(nn.Flatten()(model(x)))))
    assert {(neuron.net.role.kind, neuron.out.role.kind) for neuron in network.neurons} == {("net", "out")}


def test_recorded_role_overrides_label():
    model = nn.Neuron(2, "sigmoid", bias=Value(0.1, "theta"), weights=[Value(0.5, "x_gain"), Value(0.2, "y")])
    error = nn.half_squared_error(model([Value(1.0, "price"), Value(2.0, "age")]), 1)
    network = Network(graph := ContractedGraph(error))
    roles = [
        network.classify_leaf(graph.nodes_by_name[name]) for name in ("x_gain", "y", "theta", "price", "age")
    ]
    assert roles == ["weight", "weight", "bias", "input", "input"]
    assert tg.draw(error, view="neurons").view == "neurons"


def test_neurons_are_inferred_without_recorded_roles():
    net = (Value(0.5, "w") * Value(2.0, "x") + Value(0.1, "b")).named("z")
    out = (1 / (1 + (-net).exp())).named("a")
    network = Network(ContractedGraph((0.5 * (out - 1) ** 2).named("E")))
    [neuron] = network.neurons
    assert neuron.net is net and neuron.out is out and network.output_nodes[0] is out
    assert [weight.label for weight, _ in neuron.weighted_inputs] == ["w", "b"]


def test_nodes_with_equal_values_stay_distinct():
    model = nn.MLP(1, [2, 2], "sigmoid", weights=[[[1], [1]], [[1, 1], [1, 1]]])
    error = nn.half_squared_error(model([1]), [0, 0])
    derivation = tg.explain(error, "w1")
    assert [branch.via for branch in derivation.terms[0].branches] == ["net_o1", "net_o2"]
    assert "missing-path" in tg.check(error, {"dE/dw1": f"{derivation.value / 2:.6f}"}).findings[0].causes
