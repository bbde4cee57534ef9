"""The compiler's caches: recent machine code by program, and compiled methods by instance."""

import gc
import os
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from ..ir.program import Program

MAX_CACHED_PROGRAMS = 8
compiled_programs: dict[Hashable, Any] = {}


def insert_with_eviction[Key, Entry](cache: dict[Key, Entry], key: Key, entry: Entry, max_size: int) -> Entry:
    """Store `entry` as the newest in `cache`, and evict the oldest ones beyond `max_size`."""
    cache.pop(key, None)
    cache[key] = entry
    for stale_key in list(cache)[:-max_size]:
        cache.pop(stale_key, None)
    return entry


def get_or_compile[Code](compile_code: Callable[..., Code], *arguments: Hashable) -> Code:
    """Return `compile_code(*arguments)`, from the cache if it was called recently with equal programs."""
    key = compile_code, *[x.compute_fingerprint() if isinstance(x, Program) else x for x in arguments]
    code: Code = compiled_programs.get(key) or compile_code(*arguments)
    insert_with_eviction(compiled_programs, key, code, MAX_CACHED_PROGRAMS)
    return code


class WeakIdentityCache:
    """A dict for each of at most `max_size` objects, by identity. It is dropped with its object."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self._entries: dict[int, tuple[object, dict[Any, Any]]] = {}

    def __getitem__(self, owner: object) -> dict[Any, Any]:
        entries, key = self._entries, id(owner)
        if (entry := entries.get(key)) is None:
            # With either reference, no other object can take this id while the entry exists.
            reference = owner
            if type(owner).__weakrefoffset__:
                reference = weakref.ref(owner, lambda _: entries.pop(key, None))
            entry = insert_with_eviction(entries, key, (reference, {}), self._max_size)
        return entry[1]


_is_collector_paused = False


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Compiling creates millions of objects and no garbage, and the collector would double its time."""
    global _is_collector_paused
    if not gc.isenabled():
        yield
        return
    try:
        _is_collector_paused = True
        gc.disable()
        yield
    finally:
        _resume_garbage_collection()


def _resume_garbage_collection() -> None:
    global _is_collector_paused
    if _is_collector_paused:
        gc.enable()
        _is_collector_paused = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_garbage_collection)
