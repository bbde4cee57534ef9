"""Type aliases and protocols that the modules of `nn` share."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np
import numpy.typing as npt

from ..core.value import Value

type Scalar = Value | float
type Shape = tuple[int, ...]
type ObjectArray = npt.NDArray[np.object_]

# User input, validated at run time: a scalar, nested sequences of scalars, an array or a pandas table.
type TensorLike = Value | npt.ArrayLike | Iterable[object]


class OptimizerLike(Protocol):
    """What eager training requires of an optimiser. Compiled training requires an `nn.Optimizer`."""

    def step(self) -> None: ...
    def zero_grad(self) -> None: ...
