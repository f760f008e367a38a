"""Rounds a layer's weights so that its results on the calibration rows change as little as possible."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

import numpy as np

from interpreter.ir import DType, Node, Quantization
from interpreter.ir.types import Array
from interpreter.ops.contract.registry import bias_of
from pipeline.quantization.calibration.accumulators import Gram
from pipeline.quantization.layers import Weights
from pipeline.quantization.weights.feedback import Span, round_span
from pipeline.quantization.weights.grids import Grid
from pipeline.quantization.weights.matrices import as_matrices, as_stored

_FACTORS = {DType.INT4: (0.55, 1.15), DType.INT8: (0.97, 1.1)}
"""Between which a grid is tried, relative to the finest that clips nothing. A short line may happen to suit one."""
_PLAIN_FACTORS, _BLOCK_FACTORS = (1.0, 0.92, 0.84, 0.76, 0.68, 0.6), (1.0, 0.95, 0.9, 0.84)
"""The factors to try for 4 bits, where there is no data, or no time to try each with error feedback."""
_TRIED_WEIGHTS = {DType.INT4: 1 << 19, DType.INT8: 1 << 16}
_LEAST_TRIES = 4
_MOST_TRIES = 96
_DAMPING = 0.01
_SWEEPS = 2
_WEIGHTS_AT_ONCE, _CACHED_WEIGHTS = 1 << 22, 1 << 16


class Rounded(NamedTuple):
    codes: Array
    quantization: Quantization | None
    """None for float16."""

    def real(self) -> Array:
        return self.quantization.dequantize(self.codes, self.codes.ndim) if self.quantization else self.codes


def corrects_bias(node: Node) -> bool:
    """Whether the mean error of its rounded weights can go into its bias. A tap of a transposed one has its own."""
    bias = bias_of(node)
    return bias is not None and bias.is_constant and node.op != "TRANSPOSE_CONV"


def rounded(weights: Weights, dtype: DType, block: int, has_one_scale: bool, grams: Mapping[Node, Gram]) -> Rounded:
    """Rounds the weights.

    They get one scale, or one for each `block` of a channel's weights, or else one for each channel.
    """
    if dtype is DType.FLOAT16:
        return Rounded(weights.data.astype(np.float16), None)
    spans = _spans(weights, grams) if dtype.numpy.itemsize == 1 else []
    matrices = as_matrices(weights, len(spans[0].columns) if spans else 1)
    lines = max(1, (_WEIGHTS_AT_ONCE if spans else _CACHED_WEIGHTS) // (len(matrices) * matrices.shape[2]))
    ends = (float(matrices.min(initial=0)), float(matrices.max(initial=0))) if has_one_scale else (0, 0)
    parts = [
        _rounded(matrices[:, at : at + lines], dtype, block, spans, ends) for at in range(0, matrices.shape[1], lines)
    ]
    codes, scale, zero_point = (np.concatenate(pieces, axis=1) for pieces in zip(*parts))
    if block:
        return Rounded(as_stored(weights, codes), Quantization(scale.reshape(weights.channels, -1), 0, 0, block))
    kept = slice(1 if has_one_scale else None)
    return Rounded(as_stored(weights, codes), Quantization(scale.ravel()[kept], zero_point.ravel()[kept], weights.axis))


def _spans(weights: Weights, grams: Mapping[Node, Gram]) -> list[Span]:
    """The input statistics of all the layers that read the weights, together."""
    known = [(grams[node], corrects_bias(node)) for node in weights.readers if node in grams]
    all_moments = [gram.moments(centred=centred) for gram, centred in known]
    alike = [moments for moments in all_moments if [x.shape for x in moments] == [x.shape for x in all_moments[0]]]
    depth = weights.data.size // weights.channels
    count = sum(gram.count for gram, _ in known)
    # Few vectors say little of how inputs go together, and the rounding must not lean on that.
    return [Span.of(np.sum(pieces, axis=0), _DAMPING + 0.1 * min(depth / count, 10)) for pieces in zip(*alike)]


def _starts(spans: list[Span], depth: int) -> list[tuple[Span, int]]:
    """Spans repeat for each tap of a transposed convolution."""
    placed = []
    start = 0
    for span in cycle(spans):
        if start >= depth:
            break
        placed.append((span, start))
        start += span.columns.shape[1]
    return placed


def _rounded(
    matrices: Array, dtype: DType, block: int, spans: list[Span], ends: tuple[float, float]
) -> tuple[Array, Array, Array]:
    """Codes, scales and zero points."""
    groups, channels, depth = matrices.shape
    grid = Grid.covering(matrices, dtype, block, ends)
    placed = _starts(spans, depth)
    tries = min(_TRIED_WEIGHTS.get(dtype, 0) // matrices.size, _MOST_TRIES) if spans and not (block or any(ends)) else 0
    if tries >= _LEAST_TRIES:
        factors = np.append(1, np.geomspace(*_FACTORS[dtype], tries + 1)[1:-1]).astype(np.float32)
        matrices = np.tile(matrices, (1, tries, 1))
        grid = Grid.covering(matrices, dtype, block).shrunk(np.repeat(factors, channels)[:, None])
    elif dtype is DType.INT4:
        importance = np.ones((groups, depth), np.float32)
        for span, start in placed:
            np.put_along_axis(importance, span.columns + start, np.einsum("gii->gi", span.moments), axis=1)
        grid = grid.best_shrunk(matrices, _BLOCK_FACTORS if block else _PLAIN_FACTORS, importance)
    steps = np.empty_like(matrices) if spans else grid.nearest(matrices)
    sweeps = _SWEEPS if tries else 0
    errors = [round_span(matrices, grid, span, start, sweeps, steps) for span, start in placed]
    if matrices.shape[1] > channels:
        best = np.sum(errors, axis=0).reshape(groups, -1, channels).argmin(axis=1) * channels + np.arange(channels)
        at = np.arange(groups)[:, None], best
        steps = steps[at]
        grid = replace(grid, scale=grid.scale[at], zero_point=grid.zero_point[at])
    return (steps + grid.zero_point).astype(dtype.numpy), grid.scale, grid.zero_point
