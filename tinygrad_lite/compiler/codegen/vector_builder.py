"""Emit arithmetic and lane operations on vectors of doubles. A vector of one lane is a scalar."""

from collections.abc import Sequence

from .llvm_builder import FunctionBuilder, format_double, format_vector_type

type VectorOperand = str | float  # an LLVM value, or a constant for every lane


class VectorBuilder:
    """Emits operations on `lane_count` doubles into `function`. A *mask* has one bit for each lane."""

    def __init__(self, function: FunctionBuilder, lane_count: int) -> None:
        self.function = function
        self.lane_count = lane_count
        self.value_type = format_vector_type(lane_count)
        self.mask_type = format_vector_type(lane_count, "i1")

    def format_operand(self, operand: VectorOperand) -> str:
        return operand if isinstance(operand, str) else format_double(operand, self.lane_count)

    # Arithmetic

    def emit_binary(self, opcode: str, left: VectorOperand, right: VectorOperand) -> str:
        return self.function.emit_instruction(
            f"{opcode} {self.value_type} {self.format_operand(left)}, {self.format_operand(right)}"
        )

    def emit_add(self, left: VectorOperand, right: VectorOperand) -> str:
        return self.emit_binary("fadd", left, right)

    def emit_sub(self, left: VectorOperand, right: VectorOperand) -> str:
        return self.emit_binary("fsub", left, right)

    def emit_mul(self, left: VectorOperand, right: VectorOperand) -> str:
        return self.emit_binary("fmul", left, right)

    def emit_div(self, left: VectorOperand, right: VectorOperand) -> str:
        return self.emit_binary("fdiv", left, right)

    def emit_neg(self, x: str) -> str:
        return self.function.emit_instruction(f"fneg {self.value_type} {x}")

    def emit_abs(self, x: str) -> str:
        return self.emit_intrinsic("fabs", x)

    def emit_mul_add(self, left: VectorOperand, right: VectorOperand, addend: VectorOperand) -> str:
        """Return `left` × `right` + `addend`, fused if the processor can."""
        return self.emit_intrinsic("fmuladd", left, right, addend)

    def emit_intrinsic(self, name: str, *arguments: VectorOperand) -> str:
        """Call the LLVM intrinsic `name`, whose `arguments` and result all have the vector's type."""
        value_type = self.value_type
        callee = f"@llvm.{name}.f64" if self.lane_count == 1 else f"@llvm.{name}.v{self.lane_count}f64"
        parameters = ", ".join([value_type] * len(arguments))
        self.function.module.declarations[callee] = f"declare {value_type} {callee}({parameters})"
        typed_arguments = ", ".join(
            [f"{value_type} {self.format_operand(argument)}" for argument in arguments]
        )
        return self.function.emit_instruction(f"call {value_type} {callee}({typed_arguments})")

    def emit_libm_call(self, name: str, *arguments: str) -> str:
        """Call the C library's function `name` on each lane of `arguments`."""
        if self.lane_count == 1:
            return self.function.emit_libm_call(name, *arguments)
        parameter_names = [f"%x{position}" for position in range(len(arguments))]

        def emit_body(function: FunctionBuilder) -> str:
            vector = VectorBuilder(function, self.lane_count)
            results = [
                function.emit_libm_call(name, *[vector.emit_extract(x, lane) for x in parameter_names])
                for lane in range(self.lane_count)
            ]
            return vector.emit_pack(results)

        parameters = ", ".join(f"{self.value_type} {parameter_name}" for parameter_name in parameter_names)
        callee = self.function.module.get_or_define_function(
            f"c_{name}_{self.lane_count}_lanes", parameters, emit_body, self.value_type
        )
        return self.function.emit_call(callee, *arguments)

    # Masks

    def emit_compare(self, predicate: str, left: VectorOperand, right: VectorOperand) -> str:
        """Return the mask of an `fcmp` with `predicate`, such as "olt"."""
        return self.emit_binary(f"fcmp {predicate}", left, right)

    def emit_mask_op(self, opcode: str, left_mask: str, right_mask: str) -> str:
        return self.function.emit_instruction(f"{opcode} {self.mask_type} {left_mask}, {right_mask}")

    def emit_mask_to_integer(self, mask: str) -> str:
        """Return `mask` as an integer of `lane_count` bits."""
        return self.function.emit_instruction(f"bitcast {self.mask_type} {mask} to i{self.lane_count}")

    def emit_select(self, mask: str, if_true: VectorOperand, if_false: VectorOperand) -> str:
        return self.function.emit_instruction(
            f"select {self.mask_type} {mask}, {self.value_type} {self.format_operand(if_true)}, "
            f"{self.value_type} {self.format_operand(if_false)}"
        )

    # Lanes

    def emit_broadcast(self, scalar: str) -> str:
        if self.lane_count == 1:
            return scalar
        value_type = self.value_type
        inserted = self.function.emit_instruction(
            f"insertelement {value_type} poison, double {scalar}, i32 0"
        )
        return self.function.emit_instruction(
            f"shufflevector {value_type} {inserted}, {value_type} poison, "
            f"<{self.lane_count} x i32> zeroinitializer"
        )

    def emit_pack(self, scalars: Sequence[str]) -> str:
        """Return a vector of `scalars`, padded with zeros."""
        packed = "zeroinitializer"
        for lane, scalar in enumerate(scalars):
            packed = self.function.emit_instruction(
                f"insertelement {self.value_type} {packed}, double {scalar}, i32 {lane}"
            )
        return packed

    def emit_extract(self, value: str, lane: int) -> str:
        return self.function.emit_instruction(f"extractelement {self.value_type} {value}, i32 {lane}")

    def emit_shuffle(self, left: str, right: str, source_lanes: Sequence[int]) -> str:
        """Return a vector of the `source_lanes` of the concatenation of `left` and `right`."""
        indices = ", ".join(f"i32 {lane}" for lane in source_lanes)
        return self.function.emit_instruction(
            f"shufflevector {self.value_type} {left}, {self.value_type} {right}, "
            f"<{len(source_lanes)} x i32> <{indices}>"
        )

    def emit_horizontal_sum(self, value: str) -> str:
        """Return the sum of the lanes of `value`, as a scalar."""
        if self.lane_count == 1:
            return value
        half_count = self.lane_count // 2
        half_vector = VectorBuilder(self.function, half_count)
        if half_count == 1:
            return half_vector.emit_add(self.emit_extract(value, 0), self.emit_extract(value, 1))
        low_half = self.emit_shuffle(value, "poison", range(half_count))
        high_half = self.emit_shuffle(value, "poison", range(half_count, self.lane_count))
        return half_vector.emit_horizontal_sum(half_vector.emit_add(low_half, high_half))

    def emit_packed_sums(self, values: Sequence[str]) -> str:
        """Return a vector whose lane i is the horizontal sum of `values[i]`. Each value needs a lane."""
        even_lanes = range(0, 2 * self.lane_count, 2)
        odd_lanes = range(1, 2 * self.lane_count, 2)
        for _ in range(self.lane_count.bit_length() - 1):  # each round adds adjacent lanes
            halves = [
                (self.emit_shuffle(*pair, even_lanes), self.emit_shuffle(*pair, odd_lanes))
                for pair in zip(values[::2], [*values[1::2], "zeroinitializer"])
            ]
            values = [self.emit_add(even_half, odd_half) for even_half, odd_half in halves]
        return values[0]

    def emit_horizontal_sums(self, values: Sequence[str]) -> list[str]:
        """Return the horizontal sum of each of `values`. Four or more share their shuffles."""
        lane_count = self.lane_count
        if len(values) < 4 or lane_count > self.function.module.processor.lane_count:
            return [self.emit_horizontal_sum(value) for value in values]
        packed_sums = [
            self.emit_packed_sums(values[start : start + lane_count])
            for start in range(0, len(values), lane_count)
        ]
        return [self.emit_extract(packed_sums[i // lane_count], i % lane_count) for i in range(len(values))]
