"""Two-dimensional convolution, a layer whose weights are shared across positions, and max pooling."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np

from ..core import ops
from ..core.fast_paths import apply_neurons, set_role
from ..core.node import Role
from ..core.value import Value
from ..transforms.pytree import flatten_numbers
from .activations import Activation, get_activation_function, get_activation_name, normalize_activation
from .arguments import as_count, as_size_pair
from .initialization import initialize_weights
from .module import Module
from .roles import create_leaf, create_neuron_roles
from .types import ObjectArray, Scalar, Shape, TensorLike
from .vectorization import apply_array_activation, find_array_primitives

type FeatureMap[Element] = list[list[Element]]  # indexed by row, then column


class Conv2d(Module):
    """Cross-correlation, with PyTorch's parameters. It maps (channels, height, width) to nested lists.

    If `in_channels` is 1, the input may also have the shape (height, width).
    """

    _COMPARED_ATTRIBUTES = "stride", "padding", "activation"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int],
        stride: int | tuple[int, int] = 1,
        padding: int | tuple[int, int] = 0,
        activation: Activation = "linear",
        bias: bool = True,
        seed: int | None = None,
    ) -> None:
        out_channels = as_count(out_channels, "out_channels")
        in_channels = as_count(in_channels, "in_channels")
        kernel_height, kernel_width = as_size_pair(kernel_size, "kernel_size")
        self.stride = as_size_pair(stride, "stride")
        self.padding = as_size_pair(padding, "padding", minimum=0)
        self.activation = normalize_activation(activation)
        kernel_area = kernel_height * kernel_width
        weight_rows = initialize_weights(
            (out_channels, in_channels * kernel_area),
            self.activation,
            seed,
            fan_out=out_channels * kernel_area,
        )
        shape = out_channels, in_channels, kernel_height, kernel_width
        self.weight = np.array(weight_rows, dtype=object).reshape(shape)
        self.bias: list[Value] | None = None
        if bias:
            self.bias = [
                create_leaf(0.0, Role("bias", f"b{channel + 1}", 1, (channel,)))
                for channel in range(out_channels)
            ]
        for index, weight in zip(np.ndindex(shape), self.weight.flat):
            set_role(weight, Role("weight", _format_label("k", index, shape), 1, index))

    def forward(self, x: TensorLike) -> list[FeatureMap[Value]]:
        image = self._pad_image(x)
        out_channels, _, kernel_height, kernel_width = self.weight.shape
        # The axes of `windows` are: input channel, output row, output column, kernel row, kernel column.
        windows = np.lib.stride_tricks.sliding_window_view(image, (kernel_height, kernel_width), axis=(1, 2))
        windows = windows[:, :: self.stride[0], :: self.stride[1]]
        kernels = self.weight.reshape(out_channels, -1).tolist()
        outputs = np.empty((out_channels, *windows.shape[1:3]), dtype=object)
        function = get_activation_function(self.activation)
        product_count = outputs.size * len(kernels[0])
        if primitives := find_array_primitives(outputs[0].size, product_count, self.activation):
            pack = primitives.pack_scalars
            patches = pack(windows.transpose(0, 3, 4, 1, 2).reshape(len(kernels[0]), -1))  # im2col
            bias_column = [[bias] for bias in self.bias] if self.bias else [[0.0]]
            preactivations = pack(kernels) @ patches + pack(bias_column)
            outputs.flat[:] = apply_array_activation(function, preactivations).ravel().tolist()
        else:
            biases: Sequence[Value | None] = self.bias if self.bias else [None] * out_channels
            for row, column in np.ndindex(outputs.shape[1:]):
                indices = [(channel, row, column) for channel in range(out_channels)]
                roles = [
                    create_neuron_roles(_format_label("_y", index, outputs.shape), 1, *index)
                    for index in indices
                ]
                neurons = zip(kernels, biases, repeat(function), roles)
                outputs[:, row, column] = apply_neurons(neurons, windows[:, row, column].ravel().tolist())
        feature_maps: list[FeatureMap[Value]] = outputs.tolist()
        return feature_maps

    def _pad_image(self, x: TensorLike) -> ObjectArray:
        """Validate the image `x`, and return it zero-padded, as Values of shape (channels, height, width)."""
        pixels, input_shape = flatten_numbers(x, "the image")
        shape = (1, *input_shape) if len(input_shape) == 2 else input_shape
        _, in_channels, kernel_height, kernel_width = self.weight.shape
        row_padding, column_padding = self.padding
        min_height = max(kernel_height - 2 * row_padding, 1)
        min_width = max(kernel_width - 2 * column_padding, 1)
        if len(shape) != 3 or shape[0] != in_channels or shape[1] < min_height or shape[2] < min_width:
            raise ValueError(
                f"Conv2d expected {in_channels} channel(s) of at least {min_height} × {min_width}, "
                f"got shape {input_shape}"
            )
        padded_shape = in_channels, shape[1] + 2 * row_padding, shape[2] + 2 * column_padding
        image = np.full(padded_shape, create_leaf(0.0, Role("input", "padding")), dtype=object)
        for index, pixel in zip(np.ndindex(shape), pixels):
            if not isinstance(pixel, Value):
                pixel = create_leaf(pixel, Role("input", _format_label("x", index, shape), 0, index))
            channel, row, column = index
            image[channel, row + row_padding, column + column_padding] = pixel
        return image

    def __repr__(self) -> str:
        out_channels, in_channels, height, width = self.weight.shape
        activation_name = get_activation_name(self.activation)
        return f"Conv2d({in_channels} → {out_channels}, {height} × {width}, {activation_name})"


class MaxPool2d(Module):
    """The maximum of each window, per channel. As in PyTorch, the first of tied maxima gets the gradient.

    The input has the shape (channels, height, width) or (height, width), and the output has the same axes.
    `stride` defaults to `kernel_size`.
    """

    _COMPARED_ATTRIBUTES = "kernel_size", "stride", "padding"

    def __init__(
        self,
        kernel_size: int | tuple[int, int],
        stride: int | tuple[int, int] | None = None,
        padding: int | tuple[int, int] = 0,
    ) -> None:
        self.kernel_size = as_size_pair(kernel_size, "kernel_size")
        self.padding = as_size_pair(padding, "padding", minimum=0)
        self.stride = self.kernel_size if stride is None else as_size_pair(stride, "stride")
        if any(2 * axis_padding > size for axis_padding, size in zip(self.padding, self.kernel_size)):
            raise ValueError(
                f"padding must be at most half of kernel_size, got {padding=} and {kernel_size=}"
            )

    def forward(self, x: TensorLike) -> FeatureMap[Scalar] | list[FeatureMap[Scalar]]:
        pixels, shape = flatten_numbers(x, "the image")
        row_slices = self._compute_window_slices(shape, axis=-2)
        column_slices = self._compute_window_slices(shape, axis=-1)
        if not row_slices or not column_slices:
            raise ValueError(
                f"MaxPool2d expected an image of at least kernel_size={self.kernel_size}, got shape {shape}"
            )
        image = np.array(pixels, dtype=object).reshape(-1, *shape[-2:])
        windows = [
            list(channel[row_slice, column_slice].flat)
            for channel in image
            for row_slice in row_slices
            for column_slice in column_slices
        ]
        if primitives := find_array_primitives(len(windows), 0):
            # Operand k holds pixel k of every window. A window clipped by the border repeats its last pixel.
            operands = [
                primitives.pack_scalars([window[min(k, len(window) - 1)] for window in windows])
                for k in range(max(map(len, windows)))
            ]
            maxima = primitives.apply_elementwise(ops.reduce_first_max, operands).tolist()
        else:
            maxima = [ops.reduce_first_max(*window) for window in windows]
        outputs = np.array(maxima, dtype=object).reshape(-1, len(row_slices), len(column_slices))
        feature_maps: list[FeatureMap[Scalar]] = outputs.tolist()
        return feature_maps if len(shape) == 3 else feature_maps[0]

    def _compute_window_slices(self, shape: Shape, axis: int) -> list[slice]:
        """Return the extent of each window along `axis`, or [] if `shape` is not that of an image."""
        if len(shape) not in (2, 3):
            return []
        size, padding = self.kernel_size[axis], self.padding[axis]
        starts = range(-padding, shape[axis] + padding - size + 1, self.stride[axis])
        return [slice(max(start, 0), start + size) for start in starts]

    def __repr__(self) -> str:
        return f"MaxPool2d({self.kernel_size[0]} × {self.kernel_size[1]})"


def _format_label(prefix: str, index: tuple[int, ...], shape: Shape) -> str:
    """Append the 1-based `index` to `prefix`, as in k1_2. Channel axes of size 1 in `shape` are omitted."""
    channel_indices = [i for i, size in zip(index[:-2], shape) if size > 1]
    return prefix + "_".join(str(i + 1) for i in (*channel_indices, *index[-2:]))
