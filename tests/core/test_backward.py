"""The reference backward pass, its fast path and generic accumulation agree, and NaN gradients warn."""

import math

import numpy as np
import pytest
from support import assert_close, generate_function, generate_point

import tinygrad_lite as tg
from tinygrad_lite import Value, nn
from tinygrad_lite.core import autodiff, fast_backward
from tinygrad_lite.core import backward as reference


def generate_graph(seed):
    """Return the output and the leaves of a random graph that includes an MLP."""
    point = [Value(x) for x in generate_point(seed)]
    model = nn.MLP(3, [4, 3], "relu", bias=["shared", True, False][seed % 3], seed=seed)
    hidden = model([point[0], point[1] * point[2], point[0]])
    return generate_function(seed, piecewise=True)(hidden) + point[1], point + model.parameters()


@pytest.mark.parametrize("seed", range(40))
def test_reference_fast_and_generic_passes_agree_on_every_node(seed):
    reference_output, reference_leaves = generate_graph(seed)
    output, leaves = generate_graph(seed)
    for _ in range(2):
        reference.backward(reference_output)
        output.backward()
    order = reference.topological_order(output)
    assert list(map(id, order)) == list(map(id, fast_backward.sort_topologically([output])))
    reference_nodes = reference.topological_order(reference_output) + reference_leaves
    assert_close([node.grad for node in order + leaves], [node.grad for node in reference_nodes], 1e-12)
    adjoints = {output: 1.0}
    autodiff.accumulate_derivatives(adjoints, autodiff.build_edges(order))
    assert_close([2 * (adjoints.get(leaf) or 0) for leaf in leaves], [leaf.grad for leaf in leaves], 1e-12)


def test_reference_pass_propagates_no_gradient_through_an_untaken_branch():
    x = Value(-1.0)
    reference.backward(tg.where(x > 0, x.sqrt(), 3 * x))
    assert x.grad == 3


NAN_GRADIENT_CASES = [
    (lambda p: tg.sqrt(p[0] * p[1]), [2.0, 0.0], r"slope of sqrt\(0\.0\) is inf.*by 0 in mul"),
    (lambda p: -tg.log(1 - tg.sigmoid(p[0])), [37.0], r"slope of log\(0\.0\) is inf.*sigmoid"),
    (lambda p: 0 * tg.sqrt(p[0]), [0.0], "sqrt"),
    (lambda p: tg.sqrt(p[0]) - tg.sqrt(p[0]), [0.0], "sqrt.*opposite"),
    (lambda p: p[0] ** p[1], [-2.0, 3.0], "power.* is nan"),
    (lambda p: tg.tanh(tg.dot(p, [math.inf, 1])), [1.0, 1.0], "dot"),
    (lambda p: tg.frozen(nn.Neuron(1, weights=[1]))(1 / p[0]), [0.0], "dot|div"),
    (lambda p: tg.log(p[0]), [-1.0], r"log\(-1\.0\)"),
]


def differentiate_with_backward(function):
    return lambda point: function([Value(x) for x in point]).backward()


@pytest.mark.parametrize(
    "differentiate",
    [
        differentiate_with_backward,
        tg.grad,
        tg.hessian,
        lambda f: tg.jacobian(lambda p: [f(p)] * 3),
        lambda f: tg.jit(tg.grad(f)),
        lambda f: lambda point: tg.jit(tg.grad(f)).map([np.ones(len(point)), point]),
    ],
)
@pytest.mark.parametrize(("function", "point", "message"), NAN_GRADIENT_CASES)
def test_a_nan_gradient_warns_and_names_the_op(differentiate, function, point, message, eager_fallbacks):
    with pytest.warns(RuntimeWarning) as caught_warnings:
        differentiate(function)(point)
    with pytest.raises(RuntimeWarning, match=message):
        raise caught_warnings[0].message
    assert caught_warnings[0].filename == __file__


@pytest.mark.filterwarnings("error")
def test_infinite_gradient_and_untaken_nan_do_not_warn():
    def function(x):
        return tg.sqrt(x) + tg.where(x > 0, x * tg.log(x), 0)

    assert tg.grad(function)(0.0) == tg.jit(tg.grad(function))(0.0) == math.inf
