"""Scalar reverse-mode autodiff that shows the chain rule term by term."""

from .arrays import Array, array
from .core.functions import clip, detach, dot, leaky_relu, logsumexp, mean, pick, softmax, total
from .core.functions import max as max  # not in __all__, where `import *` would hide Python's own
from .core.functions import min as min
from .core.op import Op
from .core.ops import (
    acos,
    asin,
    atan,
    atan2,
    cos,
    cosh,
    erf,
    erfc,
    exp,
    expm1,
    gelu,
    hypot,
    log,
    log1p,
    log2,
    maximum,
    minimum,
    normal_cdf,
    relu,
    sigmoid,
    sign,
    sin,
    sinh,
    softplus,
    sqrt,
    tan,
    tanh,
    where,
)
from .core.special import (
    acosh,
    asinh,
    atanh,
    cbrt,
    ceil,
    digamma,
    exp2,
    floor,
    lgamma,
    log10,
    log_normal_cdf,
    logaddexp,
)
from .core.special import rint as round  # noqa: F401
from .core.value import Value
from .transforms.control_flow import scan, while_loop
from .transforms.derivatives import grad, hessian, jacobian, value_and_grad
from .transforms.frozen import frozen
lazy from . import nn
lazy from .chain_rule.backprop import check_backprop
lazy from .chain_rule.explain import explain
lazy from .compiler.errors import TraceError
lazy from .compiler.jit import jit
lazy from .grading import check, mark
lazy from .grading.worksheet import worksheet
lazy from .transforms.gradcheck import gradcheck
lazy from .viz.draw import draw
lazy from .viz.explorer import explore
lazy from .viz.plots import plot_decision_boundary, plot_gradient_sizes, plot_loss

__version__ = "0.3.0.dev0"

__all__ = [
    "Array",
    "Op",
    "TraceError",
    "Value",
    "acos",
    "acosh",
    "array",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cbrt",
    "ceil",
    "check",
    "check_backprop",
    "clip",
    "cos",
    "cosh",
    "detach",
    "digamma",
    "dot",
    "draw",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "explain",
    "explore",
    "expm1",
    "floor",
    "frozen",
    "gelu",
    "grad",
    "gradcheck",
    "hessian",
    "hypot",
    "jacobian",
    "jit",
    "leaky_relu",
    "lgamma",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_normal_cdf",
    "logaddexp",
    "logsumexp",
    "mark",
    "maximum",
    "mean",
    "minimum",
    "nn",
    "normal_cdf",
    "pick",
    "plot_decision_boundary",
    "plot_gradient_sizes",
    "plot_loss",
    "relu",
    "scan",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "softmax",
    "softplus",
    "sqrt",
    "tan",
    "tanh",
    "total",
    "value_and_grad",
    "where",
    "while_loop",
    "worksheet",
]  # fmt: skip
