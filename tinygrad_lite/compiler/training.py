"""Trace a model's loss and its optimiser's update, and compile them into one training loop."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import is_
from typing import Any

import numpy as np

from ..core import ops
from ..core.fast_paths import get_numbers
from ..core.value import Value
from ..transforms.pytree import Leaves, tree_flatten
from ..transforms.tables import Array
from .capture import capture
from .errors import (
    ConcreteIndicesRequiredError,
    TooLargeError,
    TraceError,
    UnrollingRequiredError,
    find_user_location,
    make_trace_error,
)
from .ir.program import Instruction, Program, evaluate_op
from .log import COMPILATION_MESSAGE, logger
from .runtime import cache
from .runtime.epochs import EpochBlock, TrainingState
from .runtime.training_loop import TrainingLoop
from .runtime.training_program import TrainingConfig
from .strategies import FULLY_UNROLLED, SYMBOLIC, TracingStrategy
from .trace_result import TraceRequest, TraceResult

MAX_TRACES_PER_MODEL = 4
_NAN_PROPAGATING_OPS = {ops.add, ops.sub, ops.mul, ops.div, ops.power, ops.sqrt}
_traces_by_model = cache.WeakIdentityCache(cache.MAX_CACHED_PROGRAMS)


@dataclass(frozen=True)
class TrainingTask:
    """What `fit` asks the compiler to run."""

    row_loss: Callable[..., object]  # of the model, the loss and an example
    model: object
    loss: object
    example: tuple[object, ...]  # a row's input and target, and for dropout its key and the step's number
    parameters: Sequence[Value]
    update: Callable[..., Any]  # from (value, grad, state, lr, step) to (value, state)
    state_size: int
    volatile_attributes: Sequence[
        tuple[object, str]
    ]  # attributes that change at every step, which no trace may read
    batch_size: int
    averages_loss: bool
    has_validation: bool


def _make_request(
    function: Callable[..., object], args: tuple[object, ...], strategy: TracingStrategy, owner: object = None
) -> TraceRequest:
    leaves: Leaves = []
    return TraceRequest(function, tree_flatten((args, {}), leaves), leaves, strategy, owner)


def _are_identical(values: Sequence[Value], other_values: Sequence[Value]) -> bool:
    return len(values) == len(other_values) and all(map(is_, values, other_values))


def _trace_loss(
    task: TrainingTask,
    example: tuple[object, ...],
    strategy: TracingStrategy,
    masks_untaken_branches: bool,
    bypasses_cache: bool,
) -> TraceResult:
    """Trace the loss of `example`, or reuse the trace of an earlier fit if its guards still hold."""
    traces: dict[Hashable, tuple[object, list[Value], TraceResult]]
    request = _make_request(partial(task.row_loss, task.model, task.loss), example, strategy, task.model)
    traces, key = (
        _traces_by_model[task.model],
        (id(task.loss), request.treedef, masks_untaken_branches, strategy),
    )
    reason = "no earlier trace applies"
    if key in traces and not bypasses_cache:
        _, parameters, cached = traces[key]
        if _are_identical(parameters, task.parameters) and cached.guards.check_all():
            return cached
        reason = cached.guards.describe_failure() or "the parameters changed"
    logger.debug(COMPILATION_MESSAGE, type(task.model).__name__, strategy.name, reason)
    trace_unrolled = partial(
        _trace_loss, task, example, FULLY_UNROLLED, masks_untaken_branches, bypasses_cache
    )
    try:
        result = capture(
            request,
            masks_untaken_branches=masks_untaken_branches,
            trained=task.parameters,
            volatile_attributes=task.volatile_attributes,
        )
    except UnrollingRequiredError, ConcreteIndicesRequiredError:
        if strategy is FULLY_UNROLLED:
            raise
        result = trace_unrolled()
    if result.prefers_unrolling():
        result = trace_unrolled()
    # A guard on one of these names could be on an attribute that a later optimiser changes.
    if not result.guards.has_any_name(name for _, name in task.volatile_attributes):
        cache.insert_with_eviction(
            traces, key, (task.loss, list(task.parameters), result), MAX_TRACES_PER_MODEL
        )
    return result


class CompiledTrainingSteps:
    """The machine code for a `TrainingTask`, which is recompiled when the state that it read changes."""

    def __init__(self, task: TrainingTask) -> None:
        self._task, self._strategy = task, SYMBOLIC
        self._compile(masks_untaken_branches=False)

    def _compile(self, masks_untaken_branches: bool, bypasses_cache: bool = False) -> None:
        task = self._task
        takes_step_number = len(task.example) > 2
        with cache.pause_garbage_collection():
            loss = _trace_loss(task, task.example, self._strategy, masks_untaken_branches, bypasses_cache)
            sample_arguments = 0.5, 0.25, [0.125] * task.state_size, 0.01, 1.0
            request = _make_request(task.update, sample_arguments, FULLY_UNROLLED)
            update = capture(request, volatile_attributes=task.volatile_attributes)
            update_program = _build_update_program(update, task.state_size)
            _check_update_is_elementwise(task, update.program)
            validation = loss if task.has_validation else None
            if task.has_validation and takes_step_number:  # validation runs without dropout
                validation = _trace_loss(task, task.example[:2], self._strategy, False, bypasses_cache)

            validation_values = validation.captured_values if validation else []
            captured_values = list(dict.fromkeys([*loss.captured_values, *validation_values]))
            index_by_value = {value: index for index, value in enumerate(captured_values)}
            config = TrainingConfig(
                len(loss.program.inputs) - len(loss.captured_values) - takes_step_number,
                takes_step_number,
                len(task.parameters),
                task.batch_size,
                task.averages_loss,
                masks_untaken_branches,
                tuple([index_by_value[value] for value in validation_values]),
            )
            arguments = loss.program, validation.program if validation else None, update_program, config
            # The partials of a user's op are not in the program, so its fingerprint does not cover them.
            loop = (
                TrainingLoop(*arguments)
                if loss.has_user_ops
                else cache.get_or_compile(TrainingLoop, *arguments)
            )
        self.has_loop = loss.has_loop
        self._untrained_values = captured_values[len(task.parameters) :]
        self._loss, self._loop = loss, loop
        self._traces = [loss, update] if validation in (None, loss) else [loss, update, validation]

    def unroll_loops(self) -> None:
        """Recompile with the model's loops unrolled, if they fit. That is slow, but vectorises over rows."""
        self._strategy = FULLY_UNROLLED
        try:
            self._compile(self._loss.masks_untaken_branches)
        except TooLargeError, TraceError:
            self._strategy = SYMBOLIC
            self._compile(self._loss.masks_untaken_branches)

    def set_data(self, training: Sequence[Array], validation: Sequence[Array]) -> None:
        """Set the tables whose rows, side by side, are the examples."""
        self._tables = np.hstack(training), np.hstack(validation or [np.empty((0, 0))])

    def refresh(self, parameters: Sequence[Value], has_failed: bool) -> None:
        """Recompile if a guard fails or `parameters` differ, and read the untrained Values."""
        loss = self._loss
        has_same_parameters = _are_identical(parameters, loss.captured_values[: len(self._task.parameters)])
        if not has_same_parameters:
            self._task = replace(self._task, parameters=parameters)
        # If eager code managed a step that failed, an untaken branch had 0 × inf, or an assumption failed.
        if has_failed and (loss.has_assumptions or not loss.masks_untaken_branches):
            self._compile(masks_untaken_branches=True, bypasses_cache=loss.has_assumptions)
        elif not has_same_parameters or not all(trace.guards.check_all() for trace in self._traces):
            self._compile(loss.masks_untaken_branches)
        self._untrained_numbers = np.array(get_numbers(self._untrained_values))

    def run(
        self, state: TrainingState, epochs: EpochBlock, steps: range, lr: float, target_loss: float
    ) -> TrainingState | None:
        """Train as `TrainingLoop.run` does."""
        return self._loop.run(state, self._untrained_numbers, self._tables, epochs, steps, lr, target_loss)


def _check_update_is_elementwise(task: TrainingTask, update: Program) -> None:
    """Eager code passes the update arrays of all the parameters, so it could take their norm or mean."""
    value, grad, *state = samples = np.linspace(0.1, 2, 3 * (2 + task.state_size)).reshape(-1, 3) ** 2
    with np.errstate(all="ignore"):
        vectorized = task.update(value, grad, state, 0.01, 1.0)[0]
    elementwise = [update.evaluate([*column, 0.01, 1.0], evaluate_op)[0] for column in samples.T.tolist()]
    if not np.allclose(vectorized, elementwise, rtol=1e-9, atol=0, equal_nan=True):
        problem = "this optimiser's update mixes the parameters"
        raise make_trace_error(find_user_location(), problem, "Update each parameter separately.")


def _build_update_program(update: TraceResult, state_size: int) -> Program:
    """Reorder the inputs for the training loop, and make a non-finite gradient show in the new value."""
    program = update.program
    if update.captured_values or program.results[-1] != 0 or len(program.results) != state_size + 2:
        problem = "an update compiles only as arithmetic on plain numbers that gives (value, state)"
        raise make_trace_error(find_user_location(), problem, "Keep the optimiser's settings as floats.")
    value, grad, *state, lr, step = program.inputs
    new_value, *other_results = program.results
    if any(
        instruction.op not in _NAN_PROPAGATING_OPS for instruction in program.instructions
    ):  # as sign(grad)
        new_value = Instruction(ops.add, (new_value, Instruction(ops.mul, (0.0, grad))))
    return Program([value, grad, lr, step, *state], [new_value, *other_results])
