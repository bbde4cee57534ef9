"""The layout of a call's workspace: an array of 8-byte slots, which the code addresses as %memory."""

from typing import NamedTuple

import numpy as np

from . import thread_pool
from .llvm_builder import FunctionBuilder

SLOT_BYTES = 8
CACHE_LINE_SLOTS = 8


class BufferLocation(NamedTuple):
    """A buffer starts at `slot`. If `is_external`, that slot holds the address of its NumPy array instead."""

    slot: int
    is_external: bool = False


def round_up_to_cache_line(slot_count: int) -> int:
    return slot_count + -slot_count % CACHE_LINE_SLOTS


class WorkspaceLayout:
    """A bump allocator of slots. The first ones are reserved for interrupts.py and thread_pool.py."""

    def __init__(self) -> None:
        self.slot_count = thread_pool.RESERVED_SLOT_COUNT
        self.constant_arrays: dict[int, np.ndarray] = {}  # by the slot that must hold each one's address

    def allocate_slots(self, count: int) -> int:
        """Return the first of `count` new slots."""
        self.slot_count += count
        return self.slot_count - count

    def allocate_vector(self, lane_count: int) -> int:
        """Return the first slot of an aligned vector."""
        self.allocate_slots(-self.slot_count % lane_count)
        return self.allocate_slots(lane_count)

    def allocate_buffer(self, size: int) -> BufferLocation:
        """Return a buffer of `size` elements that shares no cache line with another."""
        self.slot_count = round_up_to_cache_line(self.slot_count)
        return BufferLocation(self.allocate_slots(round_up_to_cache_line(size)))

    def add_constant_array(self, array: np.ndarray) -> BufferLocation:
        slot = self.allocate_slots(1)
        self.constant_arrays[slot] = array
        return BufferLocation(slot, is_external=True)


def emit_buffer_pointer(function: FunctionBuilder, location: BufferLocation) -> str:
    """Return the pointer to a buffer's data. The prologue computes it, so that every block can use it."""
    name = f"%buffer{location.slot}"
    if name not in function.prologue:
        slot_address = f"getelementptr double, ptr %memory, i64 {location.slot}"
        if location.is_external:  # In NumPy's C API, the pointer to the data is an array's first field.
            function.prologue[name] = (
                f"{name}.cell = {slot_address}\n"
                f"{name}.array = load ptr, ptr {name}.cell\n"
                f"{name}.field = getelementptr i8, ptr {name}.array, i64 {object.__basicsize__}\n"
                f"{name} = load ptr, ptr {name}.field"
            )
        else:
            function.prologue[name] = f"{name} = {slot_address}"
    return name
