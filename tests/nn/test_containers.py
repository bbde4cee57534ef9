"""Parameters are trained and saved in any container."""

import argparse
from collections import ChainMap, OrderedDict, UserDict, UserList
from collections.abc import Mapping, Sequence, Set
from types import MappingProxyType

import numpy as np
import pytest
from support import needs_llvm

from tinygrad_lite import Value, nn


class CustomMapping(Mapping):
    def __init__(self, items):
        self._items = items

    def __getitem__(self, key):
        return self._items[key]

    def __iter__(self):
        return iter(self._items)

    def __len__(self):
        return len(self._items)


class CustomSequence(Sequence):
    __slots__ = ("_items",)

    def __init__(self, items):
        self._items = tuple(items.values())

    def __getitem__(self, index):
        return self._items[index]

    def __len__(self):
        return len(self._items)


class OrderedSet(Set):
    def __init__(self, items):
        self._items = list(items.values())

    def __contains__(self, element):
        return element in self._items

    def __iter__(self):
        return iter(self._items)

    def __len__(self):
        return len(self._items)


class UserDictSubclass(UserDict):
    pass


class ListWithAttribute(list):
    def __init__(self, items):
        super().__init__([items["w"]])
        self.bias = items["b"]


class ModuleDict(nn.Module, UserDict):
    pass


def get_parameters_by_key(container):
    return container["w"], container["b"]


CONTAINERS = {
    "UserDict": (UserDict, get_parameters_by_key),
    "UserDict subclass": (UserDictSubclass, get_parameters_by_key),
    "ChainMap": (lambda items: ChainMap({"w": items["w"]}, {"b": items["b"]}), get_parameters_by_key),
    "shadowed in a ChainMap": (
        lambda items: ChainMap({"w": items["w"]}, {"w": items["b"]}),
        lambda container: (container["w"], container.parents["w"]),
    ),
    "frozendict": (frozendict, get_parameters_by_key),
    "mapping proxy": (MappingProxyType, get_parameters_by_key),
    "nested": (lambda items: MappingProxyType(ChainMap(UserDict(frozendict(items)))), get_parameters_by_key),
    "OrderedDict": (OrderedDict, get_parameters_by_key),
    "custom Mapping": (CustomMapping, get_parameters_by_key),
    "module and mapping": (ModuleDict, get_parameters_by_key),
    "UserList": (lambda items: UserList(items.values()), list),
    "custom Sequence": (CustomSequence, list),
    "custom Set": (OrderedSet, list),
    "list subclass": (ListWithAttribute, lambda container: (container[0], container.bias)),
    "Namespace": (lambda items: argparse.Namespace(**items), lambda container: (container.w, container.b)),
}


class LinearModel(nn.Module):
    def __init__(self, container_name):
        create_container, self.get_weight_and_bias = CONTAINERS[container_name]
        self.container = create_container({"w": Value(0.0), "b": Value(0.0)})

    def forward(self, x):
        weight, bias = self.get_weight_and_bias(self.container)
        return weight * x[0] + bias


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=needs_llvm)])
@pytest.mark.parametrize("container_name", CONTAINERS)
def test_parameters_in_a_container_are_trained_and_saved(container_name, compiled, tmp_path):
    inputs, model = np.array([[-1.0], [1.0]]), LinearModel(container_name)
    optimizer = nn.SGD(model.parameters(), lr=0.25)
    nn.fit(model, inputs, 2 * inputs[:, 0] + 1, optimizer=optimizer, epochs=40, compiled=compiled)
    model.save(tmp_path / "model")
    assert LinearModel(container_name).load(tmp_path / "model").predict([[3.0]]) == pytest.approx([7.0])
    assert LinearModel(container_name).load_state_dict(model.state_dict()).predict([[3.0]]) == pytest.approx(
        [7.0]
    )


def test_parameters_in_a_dict_view_are_found():
    model = nn.Module()
    model.view = {"w": (weight := Value(1.0))}.values()
    assert model.parameters() == [weight]


def test_a_lazy_sequence_is_not_iterated():
    class LazyDataset(CustomSequence):
        def __getitem__(self, index):
            raise AssertionError("the dataset was read")

    model = nn.Neuron(1)
    model.dataset = LazyDataset({"path": "data.csv"})
    assert len(model.parameters()) == 2
