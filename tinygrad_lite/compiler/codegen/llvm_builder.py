"""Build LLVM IR as text, which is several times faster than building it as objects.

An LLVM value is a string: a name such as "%7", or a literal. Each `emit_` method appends instructions to a
function, and returns the value of the result.
"""

import itertools
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from .llvm import MachineCode, Processor, Prototype, get_libc_address

type Integer = int | str  # an i64 value, or a constant
type CarryTypes = str | list[str]  # one LLVM type for all carried values, or one for each

UNBOUNDED_TRIP_COUNT = 2**62  # of a loop that only its exit condition ends
# Without the width, LLVM splits 512-bit vectors in two on processors that prefer 256.
# Without realignment, a vector that LLVM spills to the stack may straddle two cache lines.
_FUNCTION_ATTRIBUTES = 'nounwind "stackrealign" "min-legal-vector-width"="512"'


def format_vector_type(lane_count: int, element_type: str = "double") -> str:
    return element_type if lane_count == 1 else f"<{lane_count} x {element_type}>"


def format_splat(typed_element: str) -> str:
    """Return a vector constant with `typed_element` in every lane."""
    return f"splat ({typed_element})"


def format_double(value: float, lane_count: int = 1) -> str:
    bits = "0x" + struct.pack(">d", value).hex()
    return bits if lane_count == 1 else format_splat(f"double {bits}")


def format_lane_indices(lane_count: int) -> str:
    """Return the vector constant 0, 1, 2, …, as doubles."""
    return f"<{', '.join(f'double {format_double(lane)}' for lane in range(lane_count))}>"


def round_down_to_power_of_two(count: int) -> int:
    return 1 << (count.bit_length() - 1)


def round_up_to_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _iterate_types(carry_types: CarryTypes) -> Iterable[str]:
    return itertools.repeat(carry_types) if isinstance(carry_types, str) else carry_types


class ModuleBuilder:
    """The functions of one compilation for `processor`.

    `has_exact_sigmoid_saturation` says whether a sigmoid near 1 must round as Python's does.
    """

    def __init__(self, processor: Processor, has_exact_sigmoid_saturation: bool = True) -> None:
        self.processor = processor
        self.has_exact_sigmoid_saturation = has_exact_sigmoid_saturation
        self.functions: dict[str, FunctionBuilder] = {}
        self.declarations: dict[str, str] = {}
        self.referenced_objects: list[object] = []  # whose addresses are in the code, so they must outlive it

    def add_function(self, name: str, parameters: str, return_type: str = "void") -> FunctionBuilder:
        """Add an empty function. `parameters` is in LLVM's syntax: "ptr %memory, i64 %count"."""
        self.functions[name] = FunctionBuilder(self, name, parameters, return_type)
        return self.functions[name]

    def get_or_define_function(
        self,
        name: str,
        parameters: str,
        emit_body: Callable[[FunctionBuilder], str | None],
        return_type: str = "void",
    ) -> FunctionBuilder:
        """Return the function `name`. On first use, `emit_body` emits its code and gives its return value."""
        if name not in self.functions:
            function = self.add_function(name, parameters, return_type)
            function.return_value = emit_body(function) or ""
        return self.functions[name]

    def compile_entry(self, entry: FunctionBuilder, prototype: Prototype) -> MachineCode:
        """Compile all functions, in one LLVM module for each optimisation level. `entry` becomes callable."""
        functions = self.functions.values()
        sources = []
        for level in sorted({function.optimization_level for function in functions}, reverse=True):
            texts = [
                function.format_definition()
                if function.optimization_level == level
                else f"declare {function.header}"
                for function in functions
            ]
            sources.append(("\n".join([*self.declarations.values(), *texts]), level))
        return MachineCode(sources, entry.name, prototype, self.referenced_objects)


@dataclass
class LoopState:
    """The variables of an emitted loop. Its body assigns the next `carries`, and may set `exit_condition`."""

    index: str
    carries: list[str]
    exit_condition: str | None = None


class FunctionBuilder:
    """Emits the instructions of one function. Memory is addressed in slots of 8 bytes."""

    def __init__(self, module: ModuleBuilder, name: str, parameters: str, return_type: str) -> None:
        self.module = module
        self.name = name
        self.return_type = return_type
        self.header = f"{return_type} @{name}({parameters})"
        self.parameter_types = [parameter.rpartition(" ")[0] for parameter in parameters.split(", ")]
        self.return_value = ""
        self.optimization_level = 1  # 0 compiles long straight-line code much faster
        self.prologue: dict[str, str] = {}  # the code of named values that every block can use
        self.lines = ["begin:"]
        self._current_block = "begin"
        self._get_next_number = itertools.count().__next__

    def format_definition(self) -> str:
        entry_label, *body = self.lines
        signature = f"define {self.header} {_FUNCTION_ATTRIBUTES} {{"
        return_line = f"ret {self.return_type} {self.return_value}"
        return "\n".join([signature, entry_label, *self.prologue.values(), *body, return_line, "}"])

    def emit_instruction(self, instruction: str) -> str:
        name = f"%{self._get_next_number()}"  # LLVM parses numbers much faster than names
        self.lines.append(f"{name} = {instruction}")
        return name

    def emit_void_instruction(self, instruction: str) -> None:
        self.lines.append(instruction)

    # Calls

    def _emit_call(self, return_type: str, callee: str, typed_arguments: str) -> str:
        instruction = f"call {return_type} {callee}({typed_arguments})"
        if return_type != "void":
            return self.emit_instruction(instruction)
        self.emit_void_instruction(instruction)
        return ""

    def emit_call(self, callee: FunctionBuilder, *arguments: str | int) -> str:
        typed_arguments = ", ".join(map("{} {}".format, callee.parameter_types, arguments))
        return self._emit_call(callee.return_type, f"@{callee.name}", typed_arguments)

    def emit_address_call(self, address: int, return_type: str, typed_arguments: str) -> str:
        return self._emit_call(return_type, f"inttoptr (i64 {address} to ptr)", typed_arguments)

    def emit_libc_call(self, name: str, return_type: str, typed_arguments: str) -> str:
        return self.emit_address_call(get_libc_address(name), return_type, typed_arguments)

    def emit_libm_call(self, name: str, *arguments: str) -> str:
        """Call a function of the C library whose `arguments` and result are doubles."""
        return self.emit_libc_call(name, "double", ", ".join(f"double {argument}" for argument in arguments))

    # Memory

    def emit_address(self, pointer: str, offset: Integer) -> str:
        """Return `pointer` advanced by `offset` slots."""
        if offset == 0:
            return pointer
        return self.emit_instruction(f"getelementptr double, ptr {pointer}, i64 {offset}")

    def emit_strided_address(self, pointer: str, index: Integer, step: int) -> str:
        """Return `pointer` advanced by `index` × `step` slots."""
        return self.emit_address(pointer, self.emit_integer_op("mul", index, step))

    def emit_load(self, pointer: str, offset: Integer = 0, llvm_type: str = "double") -> str:
        return self.emit_instruction(f"load {llvm_type}, ptr {self.emit_address(pointer, offset)}, align 8")

    def emit_store(self, value: str, pointer: str, offset: Integer = 0, llvm_type: str = "double") -> None:
        self.lines.append(f"store {llvm_type} {value}, ptr {self.emit_address(pointer, offset)}, align 8")

    def emit_accumulation(self, value: str, pointer: str, offset: Integer = 0) -> None:
        """Add `value` to the double at `offset` slots from `pointer`."""
        address = self.emit_address(pointer, offset)
        self.emit_store(self.emit_instruction(f"fadd double {self.emit_load(address)}, {value}"), address)

    # Integers

    def emit_integer_op(self, opcode: str, left: Integer, right: Integer) -> str:
        return self.emit_instruction(f"{opcode} i64 {left}, {right}")

    def emit_integer_min(self, left: Integer, right: Integer) -> str:
        is_less = self.emit_integer_op("icmp slt", left, right)
        return self.emit_instruction(f"select i1 {is_less}, i64 {left}, i64 {right}")

    def emit_integer_to_double(self, integer: Integer) -> str:
        return self.emit_instruction(f"sitofp i64 {integer} to double")

    def emit_double_to_integer(self, value: str) -> str:
        return self.emit_instruction(f"fptosi double {value} to i64")

    def emit_not(self, condition: str) -> str:
        return self.emit_instruction(f"xor i1 {condition}, true")

    # Control flow

    def _start_block(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self._current_block = label

    @contextmanager
    def emit_loop(
        self,
        stop: Integer,
        step: int = 1,
        start: Integer = 0,
        carry_types: CarryTypes = "i64",
        initial_carries: Sequence[str] = (),
    ) -> Iterator[LoopState]:
        """Enclose the body of `for index in range(start, stop, step)`, whose range must not be empty."""
        if start == 0 and isinstance(stop, int) and stop <= step:
            yield LoopState("0", list(initial_carries))
            return
        preheader = self._current_block
        label = f"loop{len(self.lines)}"
        self.lines.append(f"br label %{label}")
        self._start_block(label)
        first_phi_line = len(self.lines)
        # The phi instructions are completed below, when the values of the back edge exist.
        index, *carries = [self.emit_instruction("") for _ in range(1 + len(initial_carries))]
        loop = LoopState(index, carries)
        yield loop
        next_index = self.emit_integer_op("add", index, step)
        should_repeat = self.emit_integer_op("icmp slt", next_index, stop)
        if loop.exit_condition is not None:
            should_repeat = self.emit_instruction(
                f"select i1 {loop.exit_condition}, i1 false, i1 {should_repeat}"
            )
        phis = [("i64", start, next_index), *zip(_iterate_types(carry_types), initial_carries, loop.carries)]
        for line, (llvm_type, initial_value, next_value) in enumerate(phis, first_phi_line):
            self.lines[line] += (
                f"phi {llvm_type} [{initial_value}, %{preheader}], [{next_value}, %{self._current_block}]"
            )
        self.lines.append(f"br i1 {should_repeat}, label %{label}, label %after_{label}")
        self._start_block(f"after_{label}")

    @contextmanager
    def emit_if(
        self,
        condition: str,
        else_values: Sequence[str] = (),
        value_types: CarryTypes = "double",
        is_unlikely: bool = False,
    ) -> Iterator[list[str]]:
        """Enclose code that runs if `condition` is true, and that assigns its results to the yielded list.

        Afterwards, that list holds those results if the code ran, and `else_values` otherwise.
        """
        predecessor = self._current_block
        label = f"if{len(self.lines)}"
        weights = ', !prof !{!"branch_weights", i32 1, i32 10000}' if is_unlikely else ""
        self.lines.append(f"br i1 {condition}, label %{label}, label %after_{label}{weights}")
        self._start_block(label)
        values = list(else_values)
        yield values
        then_block = self._current_block
        self.lines.append(f"br label %after_{label}")
        self._start_block(f"after_{label}")
        values[:] = [
            self.emit_instruction(
                f"phi {llvm_type} [{else_value}, %{predecessor}], [{then_value}, %{then_block}]"
            )
            for llvm_type, else_value, then_value in zip(_iterate_types(value_types), else_values, values)
        ]

    def emit_return_if(self, condition: str) -> None:
        """Return early from a void function if `condition` is true."""
        label = f"return{len(self.lines)}"
        self.lines += [f"br i1 {condition}, label %{label}, label %after_{label}", f"{label}:", "ret void"]
        self._start_block(f"after_{label}")
