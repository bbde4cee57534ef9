"""The pytree walks: their leaf order, and the containers that they rebuild."""

from collections import OrderedDict, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tinygrad_lite.transforms import pytree


class Pair(NamedTuple):
    left: object
    right: object


@dataclass(frozen=True)
class Settings:
    rate: object
    name: str


def test_tree_map_preserves_container_types():
    tree = [Pair(1, (2, 3)), defaultdict(list, b=4, a=5), frozendict(c=Settings(6, "x"))]
    doubled = pytree.tree_map(lambda leaf: leaf * 2, tree)
    assert doubled == [Pair(2, (4, 6)), {"b": 8, "a": 10}, {"c": Settings(12, "xx")}]
    assert list(map(type, doubled)) == [Pair, defaultdict, frozendict]
    assert doubled[1].default_factory is list and tree[1] == {"b": 4, "a": 5}


def test_tree_leaves_keeps_insertion_order_and_stops_at_is_leaf():
    tree = {"b": [1, 2], "a": (None, Settings([3], "x"))}
    assert pytree.tree_leaves(tree) == [1, 2, None, 3, "x"]
    assert pytree.tree_leaves(tree, lambda node: isinstance(node, list)) == [[1, 2], None, [3], "x"]


def test_walk_tree_yields_containers_before_their_children():
    assert list(pytree.walk_tree([{"a": 1}, ()])) == [[{"a": 1}, ()], {"a": 1}, 1, ()]


def test_tree_unflatten_inverts_tree_flatten():
    tree = OrderedDict(w=np.array([[1, 2]], np.int8), pair=Pair(3.0, [4, 5]), settings=Settings(6.0, "x"))
    leaves = []
    treedef = pytree.tree_flatten(tree, leaves)
    assert leaves == [1, 2, 3.0, 4, 5, 6.0]
    rebuilt = pytree.tree_unflatten(treedef, iter(leaves), pytree.build_array)
    np.testing.assert_equal(rebuilt, tree)
    assert {pytree.tree_flatten(rebuilt, [])} == {treedef}
