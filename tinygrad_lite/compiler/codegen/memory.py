"""Emit loads and stores of a vector of buffer elements: contiguous, uniform, strided or gathered."""

from typing import NamedTuple

from .llvm_builder import FunctionBuilder, Integer, format_double, format_vector_type
from .vector_builder import VectorBuilder
from .workspace import SLOT_BYTES

_MAX_COALESCED_LOADS = 8


class _ElementFormat(NamedTuple):
    llvm_type: str
    conversion_opcode: str | None  # to double


_ELEMENT_FORMATS = {
    "f8": _ElementFormat("double", None),
    "f4": _ElementFormat("float", "fpext"),
    **{f"i{size}": _ElementFormat(f"i{8 * size}", "sitofp") for size in (1, 2, 4, 8)},
    **{f"u{size}": _ElementFormat(f"i{8 * size}", "uitofp") for size in (1, 2, 4, 8)},
}


class VectorIndex(NamedTuple):
    """Lane i has the index `start` + i × `step`, plus lane i of `offsets`, a vector of doubles, if given."""

    start: Integer
    step: int
    offsets: str | None
    lane_count: int

    @property
    def is_scattered(self) -> bool:
        """Whether each lane needs an access of its own."""
        return self.offsets is not None or self.step not in (0, 1)

    @property
    def access_width(self) -> int:
        """The number of elements in one access."""
        return self.lane_count if self.offsets is None and self.step == 1 else 1


def _emit_addresses(
    function: FunctionBuilder, pointer: str, index: VectorIndex, element_type: str
) -> list[str]:
    """Return the address of each lane if `index` is scattered, otherwise only that of the first."""

    def emit_element_address(base: str, offset: Integer) -> str:
        return function.emit_instruction(f"getelementptr {element_type}, ptr {base}, i64 {offset}")

    start_address = emit_element_address(pointer, index.start)
    if not index.is_scattered:
        return [start_address]
    if index.offsets is None:
        later_lanes = range(1, index.lane_count)
        return [
            start_address,
            *[emit_element_address(start_address, lane * index.step) for lane in later_lanes],
        ]
    vector = VectorBuilder(function, index.lane_count)
    offsets = []
    for lane in range(index.lane_count):
        offset = function.emit_double_to_integer(vector.emit_extract(index.offsets, lane))
        offsets.append(function.emit_integer_op("add", offset, lane * index.step))
    return [emit_element_address(start_address, offset) for offset in offsets]


def emit_load(function: FunctionBuilder, pointer: str, index: VectorIndex, dtype: str = "f8") -> str:
    """Load the elements at `index` from a buffer of `dtype`, as a vector of doubles."""
    element_type, conversion_opcode = _ELEMENT_FORMATS[dtype]
    access_width = index.access_width
    access_type = format_vector_type(access_width, element_type)
    values = [
        function.emit_instruction(f"load {access_type}, ptr {address}, align 1")
        for address in _emit_addresses(function, pointer, index, element_type)
    ]
    if conversion_opcode:
        double_type = format_vector_type(access_width)
        values = [
            function.emit_instruction(f"{conversion_opcode} {access_type} {value} to {double_type}")
            for value in values
        ]
    if access_width == index.lane_count:
        return values[0]
    vector = VectorBuilder(function, index.lane_count)
    return vector.emit_pack(values) if len(values) > 1 else vector.emit_broadcast(values[0])


def get_max_coalesced_loads(index: VectorIndex, dtype: str) -> int:
    """Return how many loads of adjacent elements are worth combining with `emit_coalesced_loads`."""
    return min(index.lane_count, _MAX_COALESCED_LOADS) if dtype == "f8" and index.is_scattered else 1


def emit_coalesced_loads(
    function: FunctionBuilder, pointer: str, index: VectorIndex, count: int
) -> list[str]:
    """Return the vectors at `index`, `index` + 1 and so on. `count`, their number, is a power of two.

    Each lane loads one row of `count` elements, and shuffles transpose the rows into columns.
    """
    lane_count = index.lane_count
    rows = [
        function.emit_instruction(f"load {format_vector_type(count)}, ptr {address}, align 1")
        for address in _emit_addresses(function, pointer, index, "double")
    ]
    # Concatenate every count-th row, until each group is one vector.
    groups = [rows[column::count] for column in range(count)]
    vector = VectorBuilder(function, count)
    while vector.lane_count < lane_count:
        all_lanes = range(2 * vector.lane_count)
        groups = [
            [vector.emit_shuffle(left, right, all_lanes) for left, right in zip(group[::2], group[1::2])]
            for group in groups
        ]
        vector = VectorBuilder(function, len(all_lanes))
    # Transpose each square of count × count elements, one bit of the column number at a time.
    columns = [concatenation for [concatenation] in groups]
    for bit in (1 << shift for shift in range(count.bit_length() - 1)):
        low_lanes = [lane_count + lane - bit if lane & bit else lane for lane in range(lane_count)]
        high_lanes = [lane + bit for lane in low_lanes]
        for column in range(count):
            if not column & bit:
                pair = columns[column], columns[column + bit]
                columns[column] = vector.emit_shuffle(*pair, low_lanes)
                columns[column + bit] = vector.emit_shuffle(*pair, high_lanes)
    return columns


def emit_store(
    function: FunctionBuilder, pointer: str, index: VectorIndex, value: str, accumulates: bool
) -> None:
    """Store `value` at `index`, or add it if `accumulates`. A uniform index gets the lanes' sum."""
    vector = VectorBuilder(function, index.lane_count)
    access_type = format_vector_type(index.access_width)
    addresses = _emit_addresses(function, pointer, index, "double")
    if len(addresses) > 1:
        parts = [vector.emit_extract(value, lane) for lane in range(index.lane_count)]
    elif index.access_width == index.lane_count:
        parts = [value]
    else:
        parts = [vector.emit_horizontal_sum(value)]
    for address, part in zip(addresses, parts):
        if accumulates:
            old_value = function.emit_load(address, 0, access_type)
            part = function.emit_instruction(f"fadd {access_type} {old_value}, {part}")
        function.emit_store(part, address, 0, access_type)


def emit_zero_fill(
    function: FunctionBuilder, pointer: str, size: int, uses_negative_zero: bool = False
) -> None:
    if not uses_negative_zero:
        function.emit_libc_call("memset", "ptr", f"ptr {pointer}, i32 0, i64 {SLOT_BYTES * size}")
    elif size:
        lane_count = min(function.module.processor.lane_count, size)
        with function.emit_loop(size, lane_count) as loop:
            offset = function.emit_integer_min(loop.index, size - lane_count)  # The last store may overlap.
            function.emit_store(
                format_double(-0.0, lane_count), pointer, offset, format_vector_type(lane_count)
            )


def emit_copy(function: FunctionBuilder, destination: str, source: str, size: int) -> None:
    function.emit_libc_call("memmove", "ptr", f"ptr {destination}, ptr {source}, i64 {SLOT_BYTES * size}")
