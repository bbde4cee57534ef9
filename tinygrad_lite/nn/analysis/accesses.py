"""The abstract values of the analysis, and the record of what was accessed through them."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from ...introspection.references import ABSENT as ABSENT

type Edge = tuple[int, Hashable]  # the id of an object, and one of its attribute names or keys
type Origin = Literal["model", "external", "literal", "library", "pattern", "zip", "unknown"]
# Of a DataFrame: its `.loc`, its `.iloc`, its `.shape`, or some of its rows. Of a zip: one of its tuples.
type View = Literal["loc", "iloc", "shape", "rows", "element"]


@dataclass(frozen=True, eq=False)
class Reference:
    """An object that a variable may hold.

    `origin` is "external" for the user's globals, closures and class attributes, and "pattern" for an
    f-string, whose `target` is a regular expression. It is "zip" for the result of `zip` or `enumerate`,
    whose `target` holds the references of each iterable. `name` and `edges` give the access path.
    """

    target: Any
    origin: Origin
    name: str = ""
    edges: tuple[Edge, ...] = ()
    receiver: Reference | None = None  # `self`, if the target is a method
    is_namespace: bool = False  # whether this represents `vars(target)`
    view: View | None = None

    def _get_identity(self) -> tuple[object, ...]:
        return id(self.target), self.origin, self.receiver, self.is_namespace, self.view

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and self._get_identity() == other._get_identity()

    def __hash__(self) -> int:
        return hash(self._get_identity())


# Ordered, unlike a set, so that an object with two access paths gets the same name in every process.
type References = tuple[Reference, ...]
type Keywords = dict[str, References]

UNKNOWN: References = (Reference(object(), "unknown"),)
LOCAL_CONTAINER: References = (Reference(object(), "unknown"),)  # mutating it is no side effect


def merge_references(groups: Iterable[References]) -> References:
    """Return the union of `groups`, in the order of first occurrence."""
    return tuple(dict.fromkeys(reference for group in groups for reference in group))


@dataclass
class Accesses:
    """The reads, writes and calls that the analysed code can perform."""

    read_keys: dict[int, dict[Hashable, None]] = field(default_factory=dict)  # by the owner's id
    fully_read_objects: dict[int, object] = field(default_factory=dict)  # by id
    written_edges: set[Edge] = field(default_factory=set)
    mutated_ids: set[int] = field(default_factory=set)
    external_references: list[Reference] = field(default_factory=list)
    user_functions: dict[int, Reference] = field(default_factory=dict)  # those that can be called, by id
    # False after a side effect, a source of randomness, an opaque object or a loop that may not terminate.
    is_pure: bool = True

    def record_read(self, owner: object, *keys: Hashable) -> None:
        """Record that `owner` is accessed, and that its attributes or items `keys` are read."""
        self.read_keys.setdefault(id(owner), {}).update(dict.fromkeys(keys))

    def record_full_read(self, target: object) -> None:
        self.fully_read_objects[id(target)] = target

    def record_write(self, owner: object, key: Hashable) -> None:
        self.written_edges.add((id(owner), key))
        self.is_pure = False

    def record_mutation(self, container: object) -> None:
        """Record that any item of `container` may be written."""
        self.mutated_ids.add(id(container))
        self.is_pure = False

    def is_read(self, owner: object, key: Hashable) -> bool:
        return id(owner) in self.fully_read_objects or key in self.read_keys.get(id(owner), ())

    def get_external_constants(self) -> list[Reference]:
        """Return the external objects that are read and never written, unlike counters, logs and caches."""
        return [
            reference
            for reference in self.external_references
            if id(reference.target) not in self.mutated_ids
            and not any(edge in self.written_edges or edge[0] in self.mutated_ids for edge in reference.edges)
        ]
