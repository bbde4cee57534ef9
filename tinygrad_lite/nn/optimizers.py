"""Optimisers, with PyTorch's update rules.

An update rule is plain arithmetic on one parameter. `step` applies it to arrays of all parameters, and
`fit` traces the same rule to compile it.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from ..core.fast_paths import clear_grads, get_grads
from ..core.floats import as_rate
from ..core.value import Value
from ..transforms.tables import Array
from .parameter_data import read_data, write_data

type Numeric = float | Value | Array  # an array in `step`, and a Value while the rule is traced
type UpdateResult = tuple[Numeric, Sequence[Numeric]]  # the new value and the new state


class NonFiniteError(ValueError, FloatingPointError):
    """Training produced an inf or a NaN. The parameters keep their last finite values."""


class Optimizer:
    """The base class of optimisers, which update `params` with the learning rate `lr`.

    A subclass sets `state_size`, and defines `update` with arithmetic and `tg.` functions.
    """

    state_size = 0  # the number of state variables per parameter, each initialised to 0

    def __init__(self, params: Iterable[Value], lr: float) -> None:
        if not isinstance(params, Iterable):
            raise TypeError(
                f"params must be a list of Values, such as model.parameters(), got {type(params).__name__}"
            )
        parameters = list(params)
        for parameter in parameters:
            if not isinstance(parameter, Value) or parameter.op is not None:
                raise TypeError(f"expected leaf Values as parameters, got {parameter!r:.60}")
        if not parameters:
            raise ValueError("expected one or more parameters, got none")
        self.params = list(dict.fromkeys(parameters))
        self.lr = as_rate(lr, "lr")
        self.steps = 0
        self.state: Array = np.zeros((self.state_size, len(self.params)))

    def update(
        self, value: Numeric, grad: Numeric, state: Sequence[Numeric], lr: Numeric, step: Numeric
    ) -> UpdateResult:
        """Return the new `value` and `state` of one parameter with gradient `grad`. `step` counts from 1."""
        raise NotImplementedError(f"{type(self).__name__} must define update(value, grad, state, lr, step)")

    def get_state_names(self) -> list[str]:
        """Return the symbols of the state variables, for a worksheet."""
        return [f"s{k + 1}" for k in range(self.state_size)]

    def zero_grad(self) -> None:
        clear_grads(self.params)

    def step(self) -> None:
        """Update every parameter from its `.grad`. If any number is not finite, nothing is updated."""
        grads = np.array(get_grads(self.params), dtype=np.float64)
        self._check_finite(grads, "the gradient of")
        with np.errstate(all="ignore"):
            values, state = self.update(
                read_data(self.params), grads, list(self.state), as_rate(self.lr, "lr"), self.steps + 1.0
            )
        new_values = np.asarray(values)
        self._check_finite(new_values, "the updated value of")
        for state_variable in state:
            self._check_finite(np.asarray(state_variable), "the optimiser's state for")
        new_state = np.array(state, dtype=np.float64).reshape(self.state.shape)
        write_data(self.params, new_values)
        self.state, self.steps = new_state, self.steps + 1

    def _check_finite(self, numbers: Array, description: str) -> None:
        """Check `numbers`, one per parameter. In the error, `description` precedes the parameter's name."""
        if not np.isfinite(numbers).all():
            index = int(np.argmin(np.isfinite(numbers)))
            name = self.params[index].label or f"parameter {index}"
            raise NonFiniteError(
                f"at update {self.steps + 1}, {description} {name} is {numbers[index]}; the parameters keep "
                "their last finite values. A lower learning rate or scaled inputs may help."
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.params)} parameters, lr={self.lr})"


class SGD(Optimizer):
    """Gradient descent: value − lr × gradient, with optional `momentum` and L2 `weight_decay`."""

    state_size = 1

    def __init__(
        self, params: Iterable[Value], lr: float = 0.01, momentum: float = 0.0, *, weight_decay: float = 0.0
    ) -> None:
        super().__init__(params, lr)
        self.momentum = as_rate(momentum, "momentum")
        self.weight_decay = as_rate(weight_decay, "weight_decay")

    def get_state_names(self) -> list[str]:
        return ["v"]

    def update(
        self, value: Numeric, grad: Numeric, state: Sequence[Numeric], lr: Numeric, step: Numeric
    ) -> UpdateResult:
        [velocity] = state
        if self.weight_decay:
            grad = grad + self.weight_decay * value
        if self.momentum:
            grad = velocity = self.momentum * velocity + grad
        return value - lr * grad, [velocity]


class Adam(Optimizer):
    """Kingma and Ba's Adam. `weight_decay` is an L2 penalty, added to the gradient.

    `betas` are the decay rates of the two moment estimates, and `eps` is added to the denominator.
    """

    state_size = 2

    def __init__(
        self,
        params: Iterable[Value],
        lr: float = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr)
        if not isinstance(betas, (tuple, list)) or len(betas) != 2:
            raise ValueError(f"expected two numbers as betas, got {betas!r}")
        self.betas = (
            as_rate(betas[0], "betas[0]", upper_bound=1),
            as_rate(betas[1], "betas[1]", upper_bound=1),
        )
        self.eps = as_rate(eps, "eps")
        self.weight_decay = as_rate(weight_decay, "weight_decay")

    def get_state_names(self) -> list[str]:
        return ["m", "v"]

    def _apply_weight_decay(self, value: Numeric, grad: Numeric, lr: Numeric) -> tuple[Numeric, Numeric]:
        """Return `value` and `grad` after weight decay."""
        return value, grad + self.weight_decay * value

    def update(
        self, value: Numeric, grad: Numeric, state: Sequence[Numeric], lr: Numeric, step: Numeric
    ) -> UpdateResult:
        first_moment, second_moment = state
        beta1, beta2 = self.betas
        if self.weight_decay:
            value, grad = self._apply_weight_decay(value, grad, lr)
        first_moment = beta1 * first_moment + (1 - beta1) * grad
        second_moment = beta2 * second_moment + (1 - beta2) * grad * grad
        # The moments start at 0, so they are bias-corrected. The parenthesised correction factors are the
        # same for all parameters, and so are computed once per step.
        denominator = second_moment**0.5 * (1 / (1 - beta2**step) ** 0.5) + self.eps
        return value - (lr / (1 - beta1**step)) * first_moment / denominator, [first_moment, second_moment]


class AdamW(Adam):
    """Adam with Loshchilov and Hutter's decoupled `weight_decay`, which scales the value directly."""

    def __init__(
        self,
        params: Iterable[Value],
        lr: float = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def _apply_weight_decay(self, value: Numeric, grad: Numeric, lr: Numeric) -> tuple[Numeric, Numeric]:
        return value * (1 - lr * self.weight_decay), grad
