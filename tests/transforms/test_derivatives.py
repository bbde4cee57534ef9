"""`grad`, `jacobian`, `hessian` and `gradcheck` on scalars and arrays."""

import math
import pickle

import numpy as np
import pytest
from scipy import optimize
from support import assert_close, generate_function, generate_point

import tinygrad_lite as tg
from tinygrad_lite import Value, nn


def compute_rosenbrock(p):
    return np.sum(100 * (p[1:] - p[:-1] ** 2) ** 2 + (1 - p[:-1]) ** 2)


def test_nested_grad_has_no_perturbation_confusion():
    assert tg.grad(lambda x: x * tg.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert tg.grad(lambda x: x * tg.grad(lambda y: x * y)(x))(3.0) == 6


def test_higher_order_derivatives():
    derivative = tg.sin
    for order in range(1, 7):
        derivative = tg.grad(derivative)
        assert_close(derivative(0.3), math.sin(0.3 + order * math.pi / 2))
    assert tg.grad(tg.grad(tg.grad(lambda x: x**2)))(0.0) == 0


def test_hessian_ignores_untaken_branches():
    assert tg.hessian(lambda x: tg.where(x > 0, tg.sqrt(x), x * x))(-1.0) == 2


def test_rosenbrock_derivatives_match_scipy():
    point = np.array([0.5, -1.0, 2.0])
    assert_close(tg.grad(compute_rosenbrock)(point), optimize.rosen_der(point))
    assert_close(tg.hessian(compute_rosenbrock)(point), optimize.rosen_hess(point))
    value_and_gradient, hessian = pickle.loads(
        pickle.dumps((tg.value_and_grad(compute_rosenbrock), tg.hessian(compute_rosenbrock)))
    )
    assert_close(
        optimize.minimize(value_and_gradient, point, jac=True, hess=hessian, method="trust-exact").x, 1, 1e-4
    )


def test_jacobian_in_reverse_and_forward_mode():
    assert tg.jacobian(lambda p: [p[0] * p[1], 7])([2, 3, 4]).tolist() == [[3, 2, 0], [0, 0, 0]]
    assert tg.jacobian(lambda p: [p[0], p[0] * p[1], p[1] ** 2])([2, 3]).tolist() == [[1, 0], [3, 2], [0, 6]]
    assert tg.grad(lambda m: m[0][1] * m[1][0])([[1, 2], [3, 4]]).tolist() == [[0, 3], [2, 0]]


def test_grad_returns_floats_when_leaves_are_local():
    assert type(tg.grad(lambda x: Value(2.0) * x)(1.0)) is float


def test_backward_inside_the_function_does_not_affect_grad():
    assert tg.grad(lambda x: (x * 5).backward() or x * x)(3.0) == 6


def test_a_derivative_can_be_part_of_a_loss():
    w = Value(2.0)
    w.grad = 7.0
    derivative = tg.grad(lambda x: w * w * x)(1.0)
    assert (derivative.data, w.grad) == (4, 7)
    derivative.backward()
    assert w.grad == 11


def test_input_gradient_does_not_modify_parameter_grads():
    model = nn.MLP(1, [3, 1], seed=0)
    assert isinstance(tg.grad(model)(0.5), Value)
    assert not any(parameter.grad for parameter in model.parameters())


def test_scipy_recovers_a_damped_pendulum():
    def simulate_pendulum(p):
        angle, velocity, angles = 1.0, 0.0, []
        for _ in range(150):
            velocity = velocity - 0.02 * (p[0] * tg.sin(angle) + p[1] * velocity)
            angle = angle + 0.02 * velocity
            angles.append(angle)
        return np.array(angles)

    observed_angles = simulate_pendulum([9.81, 0.35])
    assert_close(
        optimize.least_squares(
            lambda p: simulate_pendulum(p) - observed_angles, [8, 0.1], tg.jacobian(simulate_pendulum)
        ).x,
        [9.81, 0.35],
        1e-7,
    )


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_pass_gradcheck(seed):
    assert tg.gradcheck(generate_function(seed, piecewise=True), generate_point(seed))


@pytest.mark.parametrize("error_factor", [2, -1, 1.0001])
def test_gradcheck_detects_a_wrong_partial(error_factor):
    wrong_sine = tg.Op("wrong", math.sin, [lambda x, out: error_factor * tg.cos(x)])
    report = tg.gradcheck(lambda p: p[0] ** 2 + wrong_sine(p[1]), [1.0, 0.5])
    assert not report
    assert [check.status for check in report.inputs] == ["ok", "wrong"]


@pytest.mark.parametrize("function", [abs, tg.relu, tg.sqrt, lambda x: tg.maximum(x, 0) + x * x + 5])
def test_gradcheck_reports_a_kink_at_a_nondifferentiable_point(function):
    report = tg.gradcheck(function, 0.0)
    assert report and len(report.kinks) == 1


@pytest.mark.parametrize(
    ("function", "x"),
    [(tg.log, 1e-8), (tg.exp, 50), (lambda x: x**3, 0), (lambda x: 1e6 + x * x, 0.1), (tg.relu, 1e-5)],
)
def test_gradcheck_passes_at_extreme_scales(function, x):
    assert tg.gradcheck(function, x).inputs[0].status == "ok"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tg.grad(3), "needs a function"),
        (lambda: tg.grad(abs)("1"), "number or a sequence"),
        (lambda: tg.grad(lambda x: [x, x])(1.0), "jacobian"),
        (lambda: tg.grad(lambda x: None)(1.0), "result"),
    ],
)
def test_invalid_input_raises_descriptive_errors(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
