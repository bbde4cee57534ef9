"""Compare code by its outputs on synthetic inputs, which do not depend on the version of Python.

Only code that the analysis found to be pure is run, so `save` and `load` have no side effects.
"""

import math
import sys
import warnings
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import NotRequired, TypedDict

import numpy as np

from ...core.value import Value
from ...transforms.pytree import flatten_numbers, unwrap_value
from ..analysis.access_analysis import AccessAnalysis
from ..analysis.accesses import Accesses, Reference
from ..dropout_rng import DropoutRNG
from ..traversal import list_entries
from .architecture_signature import create_mismatch_error
from .bytecode_comparison import check_operations, get_numeric_constants, list_operations
from .lambda_signature import compute_signature

type Shape = tuple[int, ...]
type ProbedFunction = Callable[..., object]

_INPUT_SCALES = 0.9, -0.9, 40.0, 0.0  # both signs, a saturating magnitude, and a valid index
_MAX_THRESHOLD = 10_000  # an input may be used as a loop count
_MAX_THRESHOLD_COUNT = 8
_DEFAULT_SHAPES: list[Shape] = [(4,), (3,), (2,), (1,), (), (4, 4), (8, 8)]
_MAX_OUTPUT_COUNT = 32
_MAX_WIDTH_COUNT = 4
_RELATIVE_TOLERANCE = 1e-6  # of the largest output: math libraries round differently


class Sample(TypedDict):
    """The `outputs` of a function on one synthetic input, as a file stores them."""

    shape: Shape
    scale: float
    offset: NotRequired[float]
    outputs: list[float]


class Probe(TypedDict):
    """The fingerprint of one callable, as a file stores it."""

    samples: list[Sample]
    python: NotRequired[str]  # the version of Python whose bytecode `operations` or `code` describes
    operations: NotRequired[list[str]]  # the signature of a lambda
    code: NotRequired[list[tuple[str, list[str]]]]  # of the model: the result of `list_operations`


def create_probes(model: ProbedFunction, accesses: Accesses, weight_shapes: list[Shape]) -> dict[str, Probe]:
    """Return a fingerprint of `model`, under the key "", and of each user function in it, by path.

    The shape of the input is unknown, so candidates are derived from `weight_shapes`.
    """
    if not accesses.user_functions:  # the saved structure describes this package's layers completely
        return {}
    widths = list(dict.fromkeys(shape[-1] for shape in weight_shapes if shape))[:_MAX_WIDTH_COUNT]
    vector_shapes: list[Shape] = [(width,) for width in widths]
    shapes = list(dict.fromkeys([*vector_shapes, *_DEFAULT_SHAPES, *((3, width) for width in widths)]))
    constants = [
        constant for constant in get_numeric_constants(accesses) if 0 < abs(constant) <= _MAX_THRESHOLD
    ]
    thresholds = sorted(constants, key=abs)[-_MAX_THRESHOLD_COUNT:]
    probes: dict[str, Probe] = {}
    for path, function in _get_callables(model, accesses).items():
        samples = []
        if function is model:
            if accesses.is_pure:
                samples = _sample_first_valid_shape(model, shapes, thresholds)
        elif _is_pure_function(model, function):
            # The weights' widths may be too small to distinguish `h[0]` from `h[-1]`.
            samples = _sample_first_valid_shape(function, [*_DEFAULT_SHAPES, *shapes], thresholds)
            if samples and samples[0]["shape"]:
                samples += _sample_first_valid_shape(function, [()], thresholds)
        probes[path] = {"samples": samples}
        if isinstance(function, FunctionType) and function.__name__ == "<lambda>":
            # Within one version of Python, this also covers a lambda that cannot be run.
            probes[path] |= {
                "python": sys.implementation.cache_tag,
                "operations": compute_signature(function),
            }
    probes[""] |= {"python": sys.implementation.cache_tag, "code": list_operations(accesses)}
    return probes


def check_probes(model: ProbedFunction, accesses: Accesses, probes: Mapping[str, Probe]) -> None:
    """Raise ValueError if a callable of `model` does not reproduce its fingerprint in `probes`."""
    callables = _get_callables(model, accesses) if probes else {}
    for path, probe in probes.items():
        if (function := callables.get(path)) is None:
            continue
        if probe.get("python") == sys.implementation.cache_tag and isinstance(function, FunctionType):
            expected = " ".join(probe["operations"])
            actual = " ".join(compute_signature(function))
            if expected != actual:
                raise create_mismatch_error(
                    f"{path} is a lambda with {expected} in the file, and {actual} here"
                )
        if probe["samples"] and (
            accesses.is_pure if function is model else _is_pure_function(model, function)
        ):
            for sample in probe["samples"]:
                _check_sample(path or "forward", function, sample)
        elif "code" in probe and probe["python"] == sys.implementation.cache_tag:
            check_operations(accesses, probe["code"])


def _get_callables(model: ProbedFunction, accesses: Accesses) -> dict[str, ProbedFunction]:
    """Return the user functions that `model` holds and calls, by path, and then `model` itself."""
    entries = list_entries(model, follow_functions=False)
    paths_by_id = {id(entry.value): entry.key for entry in reversed(entries) if callable(entry.value)}
    functions = {
        paths_by_id[function_id]: reference.target
        for function_id, reference in accesses.user_functions.items()
        if function_id in paths_by_id
    }
    return functions | {"": model}


def _is_pure_function(model: object, function: object) -> bool:
    analysis = AccessAnalysis(model)
    analysis.mark_escaped((Reference(function, "model"),))
    return analysis.accesses.is_pure


def _compute_outputs(
    function: ProbedFunction, shape: Shape, scale: float, offset: float
) -> list[float] | None:
    """Return the first outputs of `function` on a synthetic input of `shape`, or None if it raises.

    Each element of the input is `offset` plus `scale` times a fixed number between 0.1 and 1.
    """
    numbers = (offset + scale * (0.1 + (np.arange(1, math.prod(shape) + 1) * 0.618) % 0.9)).tolist()
    # A function is called on Values, and a model on floats.
    elements = list(map(Value, numbers)) if isinstance(function, FunctionType) else numbers
    argument = np.array(elements, dtype=object).reshape(shape).tolist()
    try:
        with DropoutRNG(), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            outputs, _ = flatten_numbers(function(argument), "the output")
            return [float(unwrap_value(output)) for output in outputs[:_MAX_OUTPUT_COUNT]]
    except Exception:
        return None


def _sample_first_valid_shape(
    function: ProbedFunction, shapes: list[Shape], thresholds: list[float]
) -> list[Sample]:
    """Sample `function` on the first of `shapes` that it accepts, also at and beyond each of `thresholds`."""
    for shape in shapes:
        samples = _collect_samples(function, shape, [(scale, 0) for scale in _INPUT_SCALES])
        if samples:
            threshold_inputs = [(scale, threshold) for threshold in thresholds for scale in (0, threshold)]
            return samples + _collect_samples(function, shape, threshold_inputs)
    return []


def _collect_samples(
    function: ProbedFunction, shape: Shape, scales_and_offsets: list[tuple[float, float]]
) -> list[Sample]:
    """Return a sample for each of `scales_and_offsets` on which `function` gives reproducible outputs."""
    samples: list[Sample] = []
    for scale, offset in scales_and_offsets:
        outputs = _compute_outputs(function, shape, scale, offset)
        # The outputs may differ between runs, as when a layer is initialised in `forward`.
        if outputs and repr(outputs) == repr(_compute_outputs(function, shape, scale, offset)):
            samples.append({"shape": shape, "scale": scale, "offset": offset, "outputs": outputs})
    return samples


def _check_sample(name: str, function: ProbedFunction, sample: Sample) -> None:
    """Raise ValueError if `function`, called `name` in the message, does not reproduce `sample`."""
    shape = tuple(sample["shape"])
    expected = sample["outputs"]
    actual = _compute_outputs(function, shape, sample["scale"], sample.get("offset", 0))
    prefix = f"on a synthetic input of shape {shape}, {name} returns"
    if actual is None or len(actual) != len(expected):
        outcome = "raises an error" if actual is None else len(actual)
        raise create_mismatch_error(f"{prefix} {len(expected)} output(s) in the file, and {outcome} here")
    max_magnitude = max((abs(output) for output in expected if math.isfinite(output)), default=0)
    tolerance = _RELATIVE_TOLERANCE * max_magnitude + 1e-12
    is_close = np.isclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True)
    if not is_close.all():
        index = int(np.argmin(is_close))
        raise create_mismatch_error(f"{prefix} {expected[index]} in the file, and {actual[index]} here")
