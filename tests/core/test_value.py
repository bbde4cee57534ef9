"""Value: gradient accumulation, conversions, comparisons, copying and error messages."""

import copy
import gc
import math
import pickle
import sys
import warnings
from fractions import Fraction

import numpy as np
import pytest

import tinygrad_lite as tg
from tinygrad_lite import Value


def build_addition_chain(length):
    x = y = Value(1.0, "x")
    for _ in range(length):
        y = y + 1e-6
    return x, y


def test_leaves_accumulate_and_interior_nodes_hold_the_latest_pass():
    x = Value(3.0)
    square = x * x
    cube, scaled_square = square * x, 5 * square
    cube.backward()
    cube.backward()
    assert (x.grad, square.grad) == (54, 3)
    scaled_square.backward()
    assert (x.grad, square.grad) == (84, 5)
    x.grad = 0
    cube.backward()
    assert x.grad == 27


def test_gradients_use_forward_pass_inputs():
    x, w = Value(2.0), Value(3.0)
    hidden = tg.dot([x], [w]).exp()
    y = hidden * x
    x.data = w.data = hidden.data = 100
    y.backward()
    assert w.grad == pytest.approx(4 * math.exp(6))


def test_rebinding_a_parameter_warns():
    p = Value(1.0)
    (p * p).backward()
    with pytest.warns(UserWarning, match=r"p\.data -="):
        p -= 0.1 * p.grad
    with warnings.catch_warnings(action="error"):
        accumulator = Value(0.0)
        accumulator += 1


@pytest.mark.parametrize("number", [2, np.uint8(2), np.float32(2), np.array(2.0), Fraction(2)])
def test_data_is_always_a_float(number):
    assigned_leaf = Value(0.0)
    assigned_leaf.data = number
    for value in (Value(number), assigned_leaf, Value(4) - number, number * Value(1), 4 - Value(number)):
        assert type(value.data) is float
        assert value.data == 2


@pytest.mark.parametrize("invalid_data", ["1", None, 1j, Value(1.0), [1.0], np.complex128(1)])
def test_non_real_data_raises_type_error(invalid_data):
    with pytest.raises(TypeError, match="real number"):
        Value(invalid_data)
    with pytest.raises(TypeError, match="real number"):
        Value(0).data = invalid_data


def test_numpy_arrays_of_values():
    x = Value(0.5)
    left, right = np.arange(3) * x, x * np.arange(3)
    assert left.dtype == right.dtype == object
    (np.dot([1.0, 1.0, 1.0], left) + np.mean(right) + np.sum(np.exp(left)) + np.arctan(x)).backward()
    assert x.grad == pytest.approx(4 + math.exp(0.5) + 2 * math.e + 0.8)
    assert tg.relu(np.array([-1, 2])).tolist() == [0, 2]


@pytest.mark.parametrize("convert", [float, math.exp, lambda value: np.array([value], dtype=float)])
def test_implicit_float_conversion_raises(convert):
    with pytest.raises((TypeError, ValueError), match=r"tg\.exp.*\.data|sequence"):
        convert(Value(1.0))


def test_comparison_and_formatting():
    a, b = Value(0.0), Value(0.0)
    assert a == 0 and a != b and a <= b and not a and len({a, b}) == 2 and a < np.float64(1)
    assert f"{Value(0.12345):.3f}" == "0.123"


def test_nan_is_traced_to_its_origin():
    x = Value(-1.0, "x")
    untaken_branch = x.log()
    with pytest.warns(RuntimeWarning, match=r"sqrt\(x=-1\.0\)") as caught_warnings:
        (tg.where(False, untaken_branch, x.sqrt()) * 2).backward()
    assert caught_warnings[0].filename == __file__


def test_a_million_nodes_run_backward_and_are_freed():
    gc.collect()
    initial_block_count = sys.getallocatedblocks()
    x, y = build_addition_chain(1_000_000)
    y.backward()
    assert x.grad == 1
    del y
    assert sys.getallocatedblocks() - initial_block_count < 1000


@pytest.mark.parametrize("copy_graph", [copy.deepcopy, lambda graph: pickle.loads(pickle.dumps(graph))])
def test_copying_a_deep_graph_preserves_shared_nodes(copy_graph):
    x, intermediate = build_addition_chain(20_000)
    output = tg.dot([intermediate, 2], [intermediate, x]).named("end")
    for _ in range(2):
        copied_output, copied_intermediate, copied_x = copy_graph((output, intermediate, x))
        copied_output.backward()
        assert (copied_output.label, copied_intermediate.grad, x.grad) == ("end", 2 * intermediate.data, 0)
        assert copied_x.grad == 2 * intermediate.data + 2


def test_computed_values_compare_by_number_and_leaves_by_identity():
    a, b = Value(2.0), Value(2.0)
    assert a * 1 == b * 1 == a and a * 1 != a * 2
    assert a in [b, a] and a not in [b] and len({a * 1, a * 1}) == 2


@pytest.mark.parametrize(
    ("name", "expected_hint"), [("_prev", "operands"), ("_op", r"\.op"), ("_backward", "tg.Op")]
)
def test_micrograd_attribute_errors_name_the_replacement(name, expected_hint):
    for value in (Value(1.0), Value(1.0) * 2):
        with pytest.raises(AttributeError, match=expected_hint):
            getattr(value, name)
        with pytest.raises(AttributeError, match=expected_hint):
            setattr(value, name, None)


def test_setting_an_unknown_attribute_suggests_alternatives():
    for value in (Value(1.0), Value(1.0) * 2, tg.total([Value(1.0)])):
        with pytest.raises(AttributeError, match=r"velocity\[value\].*subclass"):
            value.velocity = 0

    class Parameter(Value):
        pass

    parameter = Parameter(1.0)
    parameter.velocity = 3
    assert copy.deepcopy(parameter).velocity == 3


def test_a_masked_array_keeps_the_gradient():
    times = np.ma.masked_invalid([1, np.nan, 3])
    assert tg.grad(lambda a: np.sum((a * times - 2).compressed() ** 2))(0.7) == pytest.approx(-2)
