"""Run the user's forward pass: on floats, and on arrays of Values for its graph."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...arrays.array import Array, array
from ...arrays.origin import Cells
from ...arrays.steps import TooManyValuesError, budget
from ...core.context import get_context
from ...core.value import Value
from .given import Path, leaves, name_of, with_leaves

MOST_OPERANDS, MOST_PARAMETERS = 1_500_000, 100_000  # in a graph


class NoGraphError(Exception):
    """Its message says why."""


@dataclass
class Graph:
    loss: Value
    parameters: dict[Path, Any]
    named: dict[str, Any]  # by the dict that it returned
    variables: dict[str, Any]  # its own, and those that it reads from outside


class Forward:
    def __init__(self, function: Callable[[Any], Any], params: Any, numbers: dict[Path, Cells]) -> None:
        if not callable(function):
            raise TypeError(
                f"expected forward(params), a function that returns the loss, got {function!r:.60}"
            )
        self.function, self.params, self.numbers = function, params, numbers
        self.loss = self.at({})
        if not np.isfinite(self.loss):
            raise ValueError(f"the loss is {self.loss}, so it has no gradient to check")
        if self.at({}) != self.loss:
            raise ValueError(
                "forward gave another loss when it was run again; draw any dropout masks outside it"
            )

    def _call(self, arrays: Mapping[Path, Any]) -> tuple[Any, Any]:
        with np.errstate(all="ignore"):
            returned = self.function(with_leaves(self.params, lambda path, item: arrays.get(path, item)))
        loss, named = (
            returned if isinstance(returned, (tuple, list)) and len(returned) == 2 else (returned, {})
        )
        if isinstance(loss, (Mapping, tuple, list, str)) or loss is None or np.size(loss) != 1:
            found = f"an array of shape {loss.shape}" if hasattr(loss, "shape") else type(loss).__name__
            raise ValueError(f"forward must return the loss as one number, or (loss, dict); it gave {found}")
        return loss.item() if isinstance(loss, np.ndarray) else loss, named

    def at(self, changed: Mapping[Path, Cells]) -> float:
        """It gets copies, which it may change."""
        loss = self._call({path: np.array(changed.get(path, x))[()] for path, x in self.numbers.items()})[0]
        self.is_coarse = isinstance(loss, (np.float32, np.float16))
        return float(loss.data if isinstance(loss, Value) else loss)

    def graph(self) -> Graph:
        if sum(x.size for x in self.numbers.values()) > MOST_PARAMETERS:
            raise NoGraphError("This is too large for a graph")
        parameters = {
            path: array(x, name_of(path)) if x.ndim else Value(x.item(), name_of(path))
            for path, x in self.numbers.items()
        }
        variables, floats, before = self._outside(), list[Value](), sys.getprofile()

        def note_its_variables(frame: Any, event: str, _: Any) -> None:
            if (
                event == "return"
                and frame.f_back.f_code is Forward._call.__code__
                and frame.f_globals is not globals()
            ):
                variables.update(
                    frame.f_locals if frame.f_code.co_filename.rpartition("numpy")[1] == "" else {}
                )

        try:
            with budget(MOST_OPERANDS), replace(get_context(), float_conversions=floats):
                sys.setprofile(note_its_variables if before is None else before)
                loss, named = self._call(parameters)
        except TooManyValuesError:
            raise NoGraphError("This is too large for a graph") from None
        except (TypeError, ValueError, AttributeError, AssertionError) as error:
            raise NoGraphError(f"forward does not run on arrays of Values ({error!s:.200})") from None
        finally:
            sys.setprofile(before)
        if not isinstance(loss, Value) and self.loss == self.at(
            {k: x + 0.1 for k, x in self.numbers.items()}
        ):
            raise ValueError(
                "the loss does not depend on params: forward must read its weights from its argument"
            )
        if not isinstance(loss, Value):  # as after `return float(cost)`
            loss = next((x for x in reversed(floats) if x.data == loss), None)
        if (
            loss is None
            or any(x is not loss for x in floats)
            or not np.isclose(loss.data, self.loss, 1e-6, 1e-12)
        ):
            raise NoGraphError("forward turns some of its numbers into plain floats, which have no graph")
        return Graph(loss, parameters, _arrays_in(named), _arrays_in(variables))

    def _outside(self) -> dict[str, Any]:
        if not inspect.isfunction(self.function):
            return {}
        found = inspect.getclosurevars(self.function)
        return {**found.globals, **found.nonlocals}


def _arrays_in(named: Any) -> dict[str, Any]:
    if not isinstance(named, Mapping):
        return {}
    # An object's own attributes count too, as for `self.X`.
    owned = [
        vars(x)
        for x in named.values()
        if hasattr(x, "__dict__")
        and not callable(x)
        and not inspect.ismodule(x)
        and not isinstance(x, np.ndarray)
    ]
    named = {key: item for each in (*owned, named) for key, item in each.items()}
    kept = {
        key: item
        for key, item in named.items()
        if not isinstance(item, (list, tuple, Mapping)) or len(item) < 100
    }
    found = [
        (path, x.view(Array) if type(x) is np.ndarray and x.dtype == object else x)
        for path, x in leaves(kept)
        if isinstance(x, (Array, Value))
        or (type(x) is np.ndarray and (x.dtype.kind in "fiub" or (x.size and isinstance(x.flat[0], Value))))
    ]
    return {name_of(path): x for path, x in sorted(found, key=lambda pair: len(pair[0]))}
