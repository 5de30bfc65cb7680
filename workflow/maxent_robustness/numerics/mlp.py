"""The forward and backward pass of a multilayer perceptron (MLP), as float32 kernels.

Layer l computes z_l = W_l [h_(l-1); 1] and h_l = f(z_l), so the bias is a column of W_l. The
backward pass computes the *deltas* δ_l = ∂loss/∂z_l:

    δ_(l-1) = f'(z_(l-1)) ⊙ (W_lᵀ δ_l),        ∂loss/∂W_l = δ_l [h_(l-1); 1]ᵀ.

Three arrays describe a network:

- `parameters` is a flat vector that holds each W_l in row-major order. Both dimensions are padded
  with zeros to multiples of `TILE_HEIGHT`. The padding gets no gradient, so it stays zero.
- `activations` has one row per neuron and one column per sample, for `COLUMN_COUNT` samples at a
  time, so a layer of any width fills whole SIMD vectors. The rows of each layer's inputs are
  followed by a row of ones. The last `COLUMN_COUNT` rows are scratch space.
- `layout` has one row of integers per layer, which locates the layer in the other two.

The matrix products are register-blocked: they accumulate a *tile* of `TILE_HEIGHT` rows and up to
`TILE_WIDTH` columns at a time.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from maxent_robustness.arrays import Float32Array
from maxent_robustness.numerics import simd
from maxent_robustness.numerics.activation_values import apply_activation
from maxent_robustness.numerics.activations import (
    IDENTITY,
    RELU,
    TANH,
    expand_activation_names,
    get_activation_code,
)
from maxent_robustness.numerics.elementary import tanh
from maxent_robustness.numerics.jit import kernel
from maxent_robustness.numerics.simd import (
    LANES,
    TRANSPOSE_SIZE,
    Vector,
    concatenate,
    fma,
    load,
    round_up,
    where_less,
)

Layout = NDArray[np.int64]
Tile = tuple[Vector, Vector, Vector, Vector]
Layer = tuple[Float32Array, Float32Array]
"""A layer's weights (outputs, inputs) and biases (outputs,)."""

COLUMN_COUNT = 64
TILE_HEIGHT = 4
# With this width, a tile fills half of the CPU's vector registers.
TILE_WIDTH = 64 if simd.HAS_AVX512 else 16

# The columns of a layout.
OFFSET = 0  # the index of W's first element in `parameters`
INPUT_ROW = 1  # the row of the layer's first input in `activations`
OUTPUT_ROW = 2  # the row of its first output
INPUT_COUNT = (
    3  # the number of inputs, padded except in the first layer; the bias is in this column
)
OUTPUT_COUNT = 4  # the number of outputs, padded
STRIDE = 5  # the distance between the rows of W
ACTIVATION = 6  # the code of the activation function


class Network:
    """The memory layout of an MLP whose parameters are `parameters[offset:end]`.

    `sizes` lists the widths from the input to the output. `activation` names the hidden layers'
    activation functions, as for `expand_activation_names`. The output layer is linear.
    """

    def __init__(self, sizes: Sequence[int], activation: str, offset: int = 0) -> None:
        self.shapes = [(output_count, input_count) for input_count, output_count in pairwise(sizes)]
        padded_sizes = [sizes[0], *(round_up(size, TILE_HEIGHT) for size in sizes[1:])]
        layers, row = [], 0
        codes = [
            *map(get_activation_code, expand_activation_names(activation, len(sizes) - 2)),
            IDENTITY,
        ]
        for (input_count, output_count), code in zip(pairwise(padded_sizes), codes, strict=True):
            stride = round_up(input_count + 1, TILE_HEIGHT)
            layers.append([offset, row, row + stride, input_count, output_count, stride, code])
            offset, row = offset + output_count * stride, row + stride
        self.layout: Layout = np.array(layers, np.int64)
        self.end = offset

    def create_activations(self) -> Float32Array:
        """Return a new `activations` array, with its rows of ones filled in."""
        last_layer = self.layout[-1]
        row_count = last_layer[OUTPUT_ROW] + last_layer[OUTPUT_COUNT] + COLUMN_COUNT
        activations = simd.allocate_aligned_zeros((row_count, COLUMN_COUNT))
        activations[self.layout[:, INPUT_ROW] + self.layout[:, INPUT_COUNT]] = 1
        return activations

    def get_layer_views(self, parameters: Float32Array) -> list[Layer]:
        """Return writable views of each layer's weights and biases, without the padding."""
        layers = []
        for layer, (output_count, input_count) in zip(self.layout, self.shapes, strict=True):
            elements = parameters[layer[OFFSET] :][: output_count * layer[STRIDE]]
            matrix = elements.reshape(output_count, -1)
            layers.append((matrix[:, :input_count], matrix[:, layer[INPUT_COUNT]]))
        return layers

    def write_layers(self, parameters: Float32Array, layers: Sequence[Layer]) -> None:
        """Copy the weights and biases of `layers` into `parameters`."""
        for (weights, biases), layer in zip(self.get_layer_views(parameters), layers, strict=True):
            weights[:], biases[:] = layer

    def read_layers(self, parameters: Float32Array) -> list[Layer]:
        """Return a copy of each layer's weights and biases."""
        return [
            (weights.copy(), biases.copy()) for weights, biases in self.get_layer_views(parameters)
        ]


@kernel
def _apply_relu(x: Vector) -> Vector:
    return where_less(x, 0.0, 0.0, x)


@kernel
def _apply_layer_activation(activations: Float32Array, layer: Layout, sample_count: int) -> None:
    """Apply the layer's activation function to its output rows, unless it is ReLU.

    ReLU is fused into the matrix product. tanh is not, since it would spill the tile's registers.
    """
    like, start = simd.zeros(activations, LANES), layer[OUTPUT_ROW] * COLUMN_COUNT
    stop, step = (
        start + layer[OUTPUT_COUNT] * COLUMN_COUNT,
        COLUMN_COUNT if sample_count <= LANES else LANES,
    )
    if layer[ACTIVATION] == TANH:
        for index in range(start, stop, step):
            simd.store(activations, index, tanh(load(like, activations, index)))
    elif layer[ACTIVATION] != IDENTITY and layer[ACTIVATION] != RELU:
        for row in range(layer[OUTPUT_ROW], layer[OUTPUT_ROW] + layer[OUTPUT_COUNT]):
            for column in range(sample_count):
                activations[row, column] = apply_activation(
                    layer[ACTIVATION], float(activations[row, column])
                )


@kernel
def _store_delta(activations: Float32Array, index: int, gradient: Vector, code: int) -> None:
    """Replace the activations h at `index` by δ = f'(z) * gradient, for `gradient` = ∂loss/∂h.

    f' is 1 - h² for tanh, and h > 0 for ReLU.
    """
    h = load(gradient, activations, index)
    if code == TANH:
        simd.store(activations, index, gradient * (1.0 - h * h))
    else:
        simd.store(activations, index, where_less(0.0, h, gradient, 0.0))


@kernel
def _multiply_tile(
    zero: Vector,
    matrix: Float32Array,
    matrix_offset: int,
    row_stride: int,
    term_stride: int,
    term_count: int,
    activations: Float32Array,
    activation_offset: int,
) -> Tile:
    """Return four rows of the product A B, with as many columns as `zero` has lanes.

    A[i, k] is element `matrix_offset + i * row_stride + k * term_stride` of `matrix`, so swapping
    the strides transposes it. B is `term_count` rows of `activations`, from `activation_offset`.
    """
    a = b = c = d = zero
    for term in range(term_count):
        x = load(zero, activations, activation_offset + term * COLUMN_COUNT)
        index = matrix_offset + term * term_stride
        a = fma(load(0.0, matrix, index), x, a)
        b = fma(load(0.0, matrix, index + row_stride), x, b)
        c = fma(load(0.0, matrix, index + 2 * row_stride), x, c)
        d = fma(load(0.0, matrix, index + 3 * row_stride), x, d)
    return a, b, c, d


@kernel
def _store_tile(array: Float32Array, index: int, stride: int, tile: Tile, accumulate: bool) -> None:
    """Write the tile's rows `stride` apart from `index`, or add them there if `accumulate`."""
    a, b, c, d = tile
    if accumulate:
        a, b = a + load(a, array, index), b + load(a, array, index + stride)
        c, d = c + load(a, array, index + 2 * stride), d + load(a, array, index + 3 * stride)
    simd.store(array, index, a)
    simd.store(array, index + stride, b)
    simd.store(array, index + 2 * stride, c)
    simd.store(array, index + 3 * stride, d)


@kernel
def _run_forward_pass(
    zero: Vector,
    parameters: Float32Array,
    layout: Layout,
    activations: Float32Array,
    sample_count: int,
) -> None:
    """Implement `forward`, with tiles that have as many columns as `zero` has lanes."""
    for index in range(len(layout)):
        layer = layout[index]
        stride, input_offset, term_count = (
            layer[STRIDE],
            layer[INPUT_ROW] * COLUMN_COUNT,
            layer[INPUT_COUNT] + 1,
        )
        for row in range(0, layer[OUTPUT_COUNT], TILE_HEIGHT):
            weight_offset = layer[OFFSET] + row * stride
            for column in range(0, sample_count, TILE_WIDTH):
                tile = _multiply_tile(
                    zero,
                    parameters,
                    weight_offset,
                    stride,
                    1,
                    term_count,
                    activations,
                    input_offset + column,
                )
                if layer[ACTIVATION] == RELU:
                    tile = (
                        _apply_relu(tile[0]),
                        _apply_relu(tile[1]),
                        _apply_relu(tile[2]),
                        _apply_relu(tile[3]),
                    )
                _store_tile(
                    activations,
                    (layer[OUTPUT_ROW] + row) * COLUMN_COUNT + column,
                    COLUMN_COUNT,
                    tile,
                    False,
                )
        _apply_layer_activation(activations, layer, sample_count)


@kernel
def run_mlp_forward(
    parameters: Float32Array, layout: Layout, activations: Float32Array, sample_count: int
) -> None:
    """Compute every layer's outputs from the input rows, for the first `sample_count` columns."""
    if sample_count <= LANES:
        _run_forward_pass(
            simd.zeros(activations, LANES), parameters, layout, activations, sample_count
        )
    else:
        _run_forward_pass(
            simd.zeros(activations, TILE_WIDTH), parameters, layout, activations, sample_count
        )


@kernel
def _compute_dot_products(activations: Float32Array, rows_offset: int, other_offset: int) -> Vector:
    """Return the dot products of four rows from `rows_offset` with the row at `other_offset`."""
    a = b = c = d = like = simd.zeros(activations, LANES)
    for column in range(0, COLUMN_COUNT, LANES):
        x, index = load(like, activations, other_offset + column), rows_offset + column
        a = fma(load(like, activations, index), x, a)
        b = fma(load(like, activations, index + COLUMN_COUNT), x, b)
        c = fma(load(like, activations, index + 2 * COLUMN_COUNT), x, c)
        d = fma(load(like, activations, index + 3 * COLUMN_COUNT), x, d)
    return simd.sum_segments(concatenate(concatenate(a, b), concatenate(c, d)), 4)


@kernel
def _compute_weight_gradient(
    gradient: Float32Array, layer: Layout, activations: Float32Array, accumulate: bool
) -> None:
    """Write δ [h; 1]ᵀ to the layer's part of `gradient`, or add it there if `accumulate`.

    Each entry is a sum over samples, which lie in different lanes. Inputs that fill whole tiles are
    first transposed into the scratch rows, which avoids a horizontal sum per entry. The remaining
    inputs, the bias, and layers with a single tile of outputs use dot products.
    """
    offset, stride, output_count = layer[OFFSET], layer[STRIDE], layer[OUTPUT_COUNT]
    input_offset, delta_offset = layer[INPUT_ROW] * COLUMN_COUNT, layer[OUTPUT_ROW] * COLUMN_COUNT
    zero, scratch = (
        simd.zeros(activations, TILE_WIDTH),
        activations.size - COLUMN_COUNT * COLUMN_COUNT,
    )
    tiled_input_count = (
        layer[INPUT_COUNT] // TILE_WIDTH * TILE_WIDTH if output_count > TILE_HEIGHT else 0
    )
    for first_input in range(0, tiled_input_count, COLUMN_COUNT):
        width = min(COLUMN_COUNT, tiled_input_count - first_input)
        for column in range(0, width, TRANSPOSE_SIZE):
            for sample in range(0, COLUMN_COUNT, TRANSPOSE_SIZE):
                source = input_offset + (first_input + column) * COLUMN_COUNT + sample
                target = sample * COLUMN_COUNT + column
                simd.transpose(
                    activations, source, COLUMN_COUNT, activations, scratch + target, COLUMN_COUNT
                )
        for row in range(0, output_count, TILE_HEIGHT):
            for column in range(0, width, TILE_WIDTH):
                tile = _multiply_tile(
                    zero,
                    activations,
                    delta_offset + row * COLUMN_COUNT,
                    COLUMN_COUNT,
                    1,
                    COLUMN_COUNT,
                    activations,
                    scratch + column,
                )
                _store_tile(
                    gradient, offset + row * stride + first_input + column, stride, tile, accumulate
                )
    for row in range(0, output_count, TILE_HEIGHT):
        for column in range(tiled_input_count, layer[INPUT_COUNT] + 1):
            products = _compute_dot_products(
                activations, delta_offset + row * COLUMN_COUNT, input_offset + column * COLUMN_COUNT
            )
            simd.store_strided(
                gradient, offset + row * stride + column, stride, products, accumulate
            )


@kernel
def _compute_input_gradient(
    parameters: Float32Array, layer: Layout, activations: Float32Array, row: int, column: int
) -> Tile:
    """Return the tile of Wᵀ δ for four inputs from `row`, and the samples from `column`."""
    zero, delta_offset = (
        simd.zeros(activations, TILE_WIDTH),
        layer[OUTPUT_ROW] * COLUMN_COUNT + column,
    )
    return _multiply_tile(
        zero,
        parameters,
        layer[OFFSET] + row,
        1,
        layer[STRIDE],
        layer[OUTPUT_COUNT],
        activations,
        delta_offset,
    )


@kernel
def _backpropagate_layer(
    parameters: Float32Array, layout: Layout, layer_index: int, activations: Float32Array
) -> None:
    """Replace the inputs of a layer other than the first by the previous layer's deltas."""
    layer, code = layout[layer_index], layout[layer_index - 1, ACTIVATION]
    for row in range(0, layer[INPUT_COUNT], TILE_HEIGHT):
        for column in range(0, COLUMN_COUNT, TILE_WIDTH):
            a, b, c, d = _compute_input_gradient(parameters, layer, activations, row, column)
            index = (layer[INPUT_ROW] + row) * COLUMN_COUNT + column
            _store_delta(activations, index, a, code)
            _store_delta(activations, index + COLUMN_COUNT, b, code)
            _store_delta(activations, index + 2 * COLUMN_COUNT, c, code)
            _store_delta(activations, index + 3 * COLUMN_COUNT, d, code)


@kernel
def run_mlp_backward(
    parameters: Float32Array,
    gradient: Float32Array,
    layout: Layout,
    activations: Float32Array,
    accumulate: bool,
) -> None:
    """Write ∂loss/∂parameters to `gradient`, or add it there if `accumulate`.

    Call `forward` first, and replace the output rows by ∂loss/∂output, which must be zero in
    unused columns. The hidden rows are overwritten by their deltas. Only tanh and ReLU are
    supported.
    """
    for layer_index in range(len(layout) - 1, -1, -1):
        _compute_weight_gradient(gradient, layout[layer_index], activations, accumulate)
        if layer_index:
            _backpropagate_layer(parameters, layout, layer_index, activations)


@kernel
def backpropagate_to_inputs(
    parameters: Float32Array,
    layout: Layout,
    activations: Float32Array,
    first_input: int,
    input_gradient: Float32Array,
    accumulate: bool,
) -> None:
    """Compute ∂loss/∂input for the inputs from `first_input` on, and otherwise act as `backward`.

    `input_gradient` has one row per input, padded to a multiple of `TILE_HEIGHT`, and
    `COLUMN_COUNT` columns.
    """
    for layer_index in range(len(layout) - 1, 0, -1):
        _backpropagate_layer(parameters, layout, layer_index, activations)
    for row in range(first_input // TILE_HEIGHT * TILE_HEIGHT, layout[0, INPUT_COUNT], TILE_HEIGHT):
        for column in range(0, COLUMN_COUNT, TILE_WIDTH):
            tile = _compute_input_gradient(parameters, layout[0], activations, row, column)
            _store_tile(input_gradient, row * COLUMN_COUNT + column, COLUMN_COUNT, tile, accumulate)
