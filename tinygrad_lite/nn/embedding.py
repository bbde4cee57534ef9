"""An embedding: a table with one learned vector per token or category."""

import numpy as np

from ..core import functions
from ..core.context import get_context
from ..core.floats import as_index
from ..core.node import Role
from ..core.value import Value
from ..transforms.pytree import flatten_numbers, unwrap_value
from .arguments import as_count
from .initialization import check_weight_count, resolve_generator
from .module import Module
from .roles import create_leaf
from .types import Scalar, TensorLike


class Embedding(Module):
    """Maps each index below `num_embeddings` to its row of `.weight`, which has `embedding_dim` entries.

    As in PyTorch, the weights are initialised from the standard normal distribution, here with `seed`.
    """

    def __init__(self, num_embeddings: int, embedding_dim: int, *, seed: int | None = None) -> None:
        row_count = as_count(num_embeddings, "num_embeddings")
        column_count = as_count(embedding_dim, "embedding_dim")
        check_weight_count(row_count * column_count)
        draw_normal = resolve_generator(seed).gauss
        self.weight = [
            [
                create_leaf(draw_normal(0, 1), Role("weight", f"e{row}_{column + 1}", 0, (row, column)))
                for column in range(column_count)
            ]
            for row in range(row_count)
        ]

    def forward(self, x: TensorLike) -> TensorLike:
        indices, shape = flatten_numbers(x, "the indices")
        rows = np.array(list(map(self._look_up_row, indices)), dtype=object)
        embeddings: TensorLike = rows.reshape(*shape, len(self.weight[0])).tolist()
        return embeddings

    def _look_up_row(self, index: Scalar) -> list[Value]:
        if get_context().trace is None or not isinstance(index, Value):
            return self.weight[as_index(unwrap_value(index), len(self.weight))]
        # The compiler turns these dot products into one matrix product.
        one_hot = functions.encode_one_hot(index, len(self.weight))
        return [functions.dot(column, one_hot) for column in zip(*self.weight)]

    def __repr__(self) -> str:
        return f"Embedding({len(self.weight)} × {len(self.weight[0])})"
