"""Build all of training as one program: loops over epochs, over steps, and over the batches in a step.

A step's rows may be more than one vectorised batch holds, in which case it accumulates their gradients.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ...core import ops
from ..autodiff.rules import DERIVATIVE_RULES
from ..autodiff.sweep import Sweep, emit_variable
from ..autodiff.trace import DifferentiableTrace
from ..ir import relaxed_ops
from ..ir.builder import Index, LoopBodyResults, combine_indices, create_placeholder, make_index
from ..ir.program import Instruction, IrOp, Operand, Program
from ..ir.structural_ops import BufferInput, get_buffer_size
from ..passes.batch_planning import BatchPlan
from ..passes.batching import ColumnLoader, emit_batch
from ..passes.parameter_layout import ParameterLayout

MAX_EPOCHS_PER_CALL = 1 << 18
# The operations in updating, one by one, the parameters that are in no matrix. More are faster in a vector.
MAX_SCALAR_UPDATE_COST = 256
VALIDATION_BATCH_SIZE = 24


class TrainingConfig(NamedTuple):
    """Everything that the machine code depends on, apart from the traced programs.

    Attributes:
        row_width: The count of columns in the training data.
        takes_step: Whether a row ends in its dropout key, and the loss takes the step number after that.
        trained_count: How many of the loss's captured values, from the first, are updated.
        batch_size: The count of rows in one step.
        averages_loss: Whether a step's gradient is the mean over its rows, rather than the sum.
        masks_untaken_branches: See autodiff/scalar.py.
        validation_parameter_indices: The parameter index of each captured value of the validation loss.
    """

    row_width: int
    takes_step: bool
    trained_count: int
    batch_size: int
    averages_loss: bool
    masks_untaken_branches: bool
    validation_parameter_indices: tuple[int, ...]

    @property
    def validation_row_width(self) -> int:
        """Validation rows have no dropout key."""
        return self.row_width - self.takes_step


class TrainingInputs[T](NamedTuple):
    """The leading inputs of the training program, or their values. The three buffers may have any size."""

    training_data: T
    row_order: T
    validation_data: T
    training_row_count: T
    validation_row_count: T
    row_order_stride: T  # from one epoch to the next
    first_row: T  # the position in its epoch at which the first step starts
    loss_sum: T  # of that epoch so far
    step_count: T
    final_step_count: T
    learning_rate: T
    target_loss: T  # training stops after an epoch whose mean loss is lower


class _BatchTotals(NamedTuple):
    """The summed loss, the highest status and the summed gradients of some rows."""

    loss: Operand
    status: Operand
    gradients: Sequence[Operand] = ()


class TrainingProgramBuilder:
    """Builds the training program from three traced programs.

    `loss` and `validation_loss` give one row's loss. `update` maps (value, grad, lr, step, *state) to
    (value, *state). The parameters are the trained values, the other captured values of `loss`, and any
    further ones of `validation_loss`. `layout` divides them into groups.
    """

    def __init__(
        self,
        loss: Program,
        validation_loss: Program | None,
        update: Program,
        config: TrainingConfig,
        lane_count: int,
    ) -> None:
        self._config = config
        self._update = update
        loss_width = config.row_width + config.takes_step
        parameter_count = len(loss.inputs) - loss_width
        self._training_plan = BatchPlan(
            loss,
            loss_width,
            range(parameter_count),
            config.batch_size,
            lane_count,
            config.trained_count,
            recognizes_matmuls=not config.masks_untaken_branches,  # a MatMul cannot mask its terms
        )
        matrices = self._training_plan.find_parameter_matrices()
        self._validation_plan: BatchPlan | None = None
        if validation_loss is not None:
            parameter_count = max(parameter_count, max(config.validation_parameter_indices) + 1)
            self._validation_plan = BatchPlan(
                validation_loss,
                config.validation_row_width,
                config.validation_parameter_indices,
                VALIDATION_BATCH_SIZE,
                lane_count,
                config.trained_count,
            )
            if self._training_plan.batch_size > 1:
                matrices += self._validation_plan.find_parameter_matrices()
        max_scalar_count = MAX_SCALAR_UPDATE_COST // max(len(update.instructions), 1)
        self.layout = ParameterLayout(parameter_count, config.trained_count, matrices, max_scalar_count)

        buffers: list[Instruction] = [BufferInput(0) for _ in range(3)]
        scalars: list[Instruction] = [Instruction() for _ in TrainingInputs._fields[len(buffers) :]]
        self._inputs = TrainingInputs(*buffers, *scalars)
        groups = self.layout.create_inputs()
        self._trained_groups = groups[: self.layout.trained_group_count]
        self._frozen_groups = groups[self.layout.trained_group_count :]
        self._trace = DifferentiableTrace(
            masks_untaken_branches=config.masks_untaken_branches, has_size_limit=False
        )
        self._builder = self._trace.builder

    def build_program(self) -> Program:
        """Return the training program.

        Its *state* is the trained groups, and then those groups again for each slot of optimiser state.
        It takes `TrainingInputs`, the frozen groups and the state. It returns the step count, the status,
        the new state, each epoch's loss sum and, with a validation loss, each epoch's mean of that.
        """
        inputs = self._inputs
        state = list(self._trained_groups)
        for _ in self._update.results[1:-1]:
            state += map(create_placeholder, self._trained_groups)
        carries: list[Operand] = [1.0, inputs.first_row, inputs.loss_sum, inputs.step_count, 0.0, *state]
        with self._trace.activate():
            results = self._builder.build_loop(
                MAX_EPOCHS_PER_CALL, carries, self._emit_epoch, has_condition=True
            )
        _, _, _, *final_carries = results[: len(carries)]
        losses = results[len(carries) :][: 1 if self._validation_plan is None else 2]
        return Program([*inputs, *self._frozen_groups, *state], [*final_carries, *losses])

    def _emit_epoch(self, epoch: Instruction, carries: list[Instruction]) -> LoopBodyResults:
        """Emit the body of the loop over epochs. `carries` are whether to run, then those of `_emit_step`."""
        inputs, emit = self._inputs, self._builder.emit
        should_run, *step_carries = carries
        row_order_offset = emit(ops.mul, epoch, inputs.row_order_stride)
        results = self._builder.build_loop(None, step_carries, partial(self._emit_step, row_order_offset))
        next_row, loss_sum, step_count, training_status, *state = results[: len(step_carries)]
        is_complete = emit(ops.less_equal, inputs.training_row_count, next_row)
        status: Operand = training_status
        losses: list[Operand] = [loss_sum]
        if self._validation_plan is not None:
            row_count = emit(ops.mul, is_complete, inputs.validation_row_count)
            validation = self._emit_validation(self._validation_plan, state, row_count)
            status = self._merge_statuses(status, validation.status)
            losses.append(emit(ops.div, validation.loss, inputs.validation_row_count))
        mean_loss = emit(ops.div, loss_sum, inputs.training_row_count)
        has_converged = emit(ops.less, mean_loss, inputs.target_loss)
        has_steps_left = emit(ops.less, step_count, inputs.final_step_count)
        should_continue = emit(ops.where, has_converged, 0.0, has_steps_left)
        return [should_continue, 0.0, 0.0, step_count, status, *state], losses, [should_run]

    def _emit_step(
        self, row_order_offset: Operand, _iteration: Instruction, carries: list[Instruction]
    ) -> LoopBodyResults:
        """Emit the body of the loop over one epoch's steps: the gradient of a step's rows, and the update."""
        inputs, config, emit = self._inputs, self._config, self._builder.emit
        first_row, loss_sum, step_count, status, *state = carries
        group_count = self.layout.trained_group_count
        trained_groups = state[:group_count]
        step_number = emit(ops.add, step_count, 1.0)
        next_row = stop_row = emit(ops.add, first_row, float(config.batch_size))
        loss_scale: Operand = 1.0
        if config.batch_size > 1:
            stop_row = emit(ops.minimum, next_row, inputs.training_row_count)
            if config.averages_loss:
                loss_scale = emit(ops.div, 1.0, emit(ops.sub, stop_row, first_row))

        def select_row(position: Operand) -> ColumnLoader:
            index = combine_indices(0, [(make_index(row_order_offset), 1), (make_index(position), 1)])
            row = self._builder.load(inputs.row_order, index, "i8")
            load_column = self._make_column_loader(inputs.training_data, config.row_width, row)
            return lambda column: step_number if column == config.row_width else load_column(column)

        def emit_gradients(start_row: Operand) -> _BatchTotals:
            variables = [emit_variable(self._builder, group) for group in trained_groups]
            batch = self._emit_batch_loss(self._training_plan, variables, select_row, start_row, stop_row)
            sweep = Sweep(self._trace, DERIVATIVE_RULES, is_forward=False)
            sweep.propagate([batch.loss], variables, [[loss_scale]])
            return _BatchTotals(batch.loss, batch.status, list(map(sweep.emit_derivative_or_zero, variables)))

        if self._training_plan.batch_size >= config.batch_size:
            totals = emit_gradients(first_row)
        else:
            zeros = list(map(self._builder.make_zero_like, trained_groups))
            totals = self._emit_batch_loop(self._training_plan, first_row, stop_row, emit_gradients, zeros)
        updated_groups = [
            self._emit_group_update(group_index, state[group_index::group_count], gradient, step_number)
            for group_index, gradient in enumerate(totals.gradients)
        ]
        next_state = [operand for slot in zip(*updated_groups) for operand in slot]
        next_loss_sum = emit(ops.add, loss_sum, totals.loss)
        next_status = self._merge_statuses(status, totals.status)
        has_rows_left = emit(ops.less, first_row, inputs.training_row_count)
        has_steps_left = emit(ops.less, step_count, inputs.final_step_count)
        should_run = emit(ops.logical_and, has_rows_left, has_steps_left)
        return [next_row, next_loss_sum, step_number, next_status, *next_state], [], [should_run]

    def _emit_validation(self, plan: BatchPlan, state: Sequence[Operand], row_count: Operand) -> _BatchTotals:
        """Return the totals of the first `row_count` validation rows, with the parameters in `state`."""
        trained_groups = state[: self.layout.trained_group_count]
        data, row_width = self._inputs.validation_data, self._config.validation_row_width
        select_row = partial(self._make_column_loader, data, row_width)
        emit_totals = partial(self._emit_batch_loss, plan, trained_groups, select_row, stop_row=row_count)
        return self._emit_batch_loop(plan, 0.0, row_count, emit_totals)

    def _emit_batch_loss(
        self,
        plan: BatchPlan,
        trained_groups: Sequence[Operand],
        select_row: Callable[[Operand], ColumnLoader],
        start_row: Operand,
        stop_row: Operand,
    ) -> _BatchTotals:
        """Return the totals of one batch from `start_row`. Lanes from `stop_row` on repeat the last row."""
        builder, emit = self._builder, self._builder.emit
        groups = [*trained_groups, *self._frozen_groups]
        batch_axes = plan.emit_batch_axes(builder)
        if not batch_axes:
            loss, status = emit_batch(builder, plan, self.layout, groups, select_row(start_row))
            return _BatchTotals(loss, status)
        row = emit(ops.add, start_row, batch_axes[0])
        is_in_range = emit(ops.less, row, stop_row)
        clamped_row = emit(ops.where, is_in_range, row, emit(ops.sub, stop_row, 1.0))
        loss, status = emit_batch(builder, plan, self.layout, groups, select_row(clamped_row))
        loss_sum = builder.reduce(batch_axes, emit(ops.mul, is_in_range, loss))
        return _BatchTotals(loss_sum, builder.reduce(batch_axes, status, is_sum=False))

    def _emit_batch_loop(
        self,
        plan: BatchPlan,
        first_row: Operand,
        stop_row: Operand,
        emit_totals: Callable[[Operand], _BatchTotals],
        zero_gradients: Sequence[Operand] = (),
    ) -> _BatchTotals:
        """Accumulate `emit_totals(start_row)` over the batches from `first_row` to `stop_row`."""
        builder = self._builder

        def emit_sum(left: Operand, right: Operand) -> Operand:
            size = get_buffer_size(left)
            return (
                builder.emit(ops.add, left, right)
                if size is None
                else builder.add_buffers(size, [left, right])
            )

        def build_body(_iteration: Instruction, carries: list[Instruction]) -> LoopBodyResults:
            start_row, loss, status, *gradients = carries
            batch = emit_totals(start_row)
            next_carries = [
                emit_sum(start_row, float(plan.batch_size)),
                emit_sum(loss, batch.loss),
                self._merge_statuses(status, batch.status),
                *map(emit_sum, gradients, batch.gradients),
            ]
            return next_carries, [], [builder.emit(ops.less, start_row, stop_row)]

        results = builder.build_loop(None, [first_row, 0.0, 0.0, *zero_gradients], build_body)
        _, loss, status, *gradients, _ = results
        return _BatchTotals(loss, status, gradients)

    def _emit_group_update(
        self, group_index: int, slots: Sequence[Operand], gradient: Operand, step_number: Operand
    ) -> list[Operand]:
        """Return the updated `slots` of one group: its values, then its optimiser state.

        A matrix may be trained only in part, and its other elements then keep their values.
        """
        builder, learning_rate = self._builder, self._inputs.learning_rate
        is_trained = self.layout.groups[group_index].ravel() < self._config.trained_count

        def emit_update_op(op: IrOp, operands: list[Operand]) -> Operand:
            is_scaling = op is ops.mul and operands == [learning_rate, gradient]
            if is_scaling and isinstance(gradient, Instruction) and gradient.op is relaxed_ops.mul:
                # As (lr × input) × adjoint, each input is scaled once and early, and a weight's update is
                # one fused multiply-add.
                adjoint, layer_input = gradient.operands
                return builder.emit(op, builder.emit(op, learning_rate, layer_input), adjoint)
            return builder.emit(op, *operands)

        def emit_scalar_update(scalar_gradient: Operand, scalar_slots: Sequence[Operand]) -> list[Operand]:
            value, *optimizer_state = scalar_slots
            update_inputs = [value, scalar_gradient, learning_rate, step_number, *optimizer_state]
            return self._update.evaluate(update_inputs, emit_update_op)[:-1]

        def emit_element(slot_index: int, index: Index) -> Operand:
            old_elements = [builder.load(slot, index) for slot in slots]
            new_element = emit_scalar_update(builder.load(gradient, index), old_elements)[slot_index]
            if is_trained.all():
                return new_element
            mask = builder.load(builder.make_constant_buffer(is_trained), index, "u1")
            return builder.emit(ops.where, mask, new_element, old_elements[slot_index])

        size = get_buffer_size(gradient)
        if size is None:
            return emit_scalar_update(gradient, slots)
        return [builder.store_elements(size, partial(emit_element, i)) for i in range(len(slots))]

    def _make_column_loader(self, table: Operand, row_width: int, row: Operand) -> ColumnLoader:
        def load_column(column: Index) -> Operand:
            return self._builder.load(table, combine_indices(0, [(make_index(row), row_width), (column, 1)]))

        return load_column

    def _merge_statuses(self, status: Operand, other_status: Operand) -> Operand:
        return status if other_status == 0 else self._builder.emit(ops.maximum, status, other_status)
