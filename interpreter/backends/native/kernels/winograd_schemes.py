"""Winograd's transforms for a window of 3, in one dimension, and which of them suits a convolution.

Inputs and weights are spread over points, multiplied point by point, and the results collected from the points. On
integers this is exact: the weights are spread without their fractions, which leaves a known factor in the results, and
sums that wrap around on the way are right again at the end.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from interpreter.backends.native import simd
from interpreter.backends.native.code import Expr
from interpreter.backends.native.kernels.epilogue import INT32_LIMIT, HighProduct, SingleProduct
from interpreter.backends.native.kernels.filters import INT16_MAX, Filters
from interpreter.backends.native.kernels.matrix_product import suit_matrices
from interpreter.backends.native.kernels.weights import Weights
from interpreter.backends.native.memory import is_byte_coded
from interpreter.backends.native.targets import Target
from interpreter.backends.native.types import INT8, INT16
from interpreter.ops.families.convolution import Convolution
from interpreter.ops.numerics.linear_kernel import code_range

_MIN_DEPTH = 8
_MAX_WEIGHTS = 1 << 20
_MAX_WEIGHTS_AGAINST_BYTES = 1 << 18
"""Spread, they take eight times the memory."""


@dataclass(frozen=True)
class Scheme(ABC):
    outputs: ClassVar[int]
    weights: ClassVar[tuple[tuple[int, int, int], ...]]
    """Each point's share of the three weights."""
    factor: ClassVar[int]
    """The factor by which the results of a two-dimensional transform are too large."""

    @property
    def inputs(self) -> int:
        return self.outputs + 2

    def spread_weights(self, weights: Weights) -> Weights:
        """Transforms the weights from [channel, 3, 3, input] to [channel, point, input], with the points listed
        column by column."""
        shares = np.array(self.weights, np.float64)
        both = np.kron(shares, shares)
        shape = (self.inputs**2, weights.shape[3])
        return weights.changed(self, shape, lambda slab: both @ slab.swapaxes(1, 2).reshape(len(slab), 9, -1))

    @abstractmethod
    def spread(self, d: Sequence[Expr]) -> list[Expr]: ...

    @abstractmethod
    def collect(self, m: Sequence[Expr]) -> list[Expr]:
        """Every result holds the second point once."""

    def with_gain(self, total: Expr) -> Expr:
        """An integer result times `HighProduct.gain` rather than `factor`."""
        return total


@dataclass(frozen=True)
class Twos(Scheme):
    """F(2, 3): 16 products for 2x2 results, in place of 36."""

    outputs = 2
    factor = 4
    weights = (2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)

    def spread(self, d: Sequence[Expr]) -> list[Expr]:
        return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]

    def collect(self, m: Sequence[Expr]) -> list[Expr]:
        return [m[0] + m[1] + m[2], m[1] - m[2] - m[3]]


@dataclass(frozen=True)
class Fours(Scheme):
    """F(4, 3): 36 products for 4x4 results, in place of 144. It is only for integers, since floats would lose a digit.

    The transformed inputs are up to 100 times as large, which still fits int16. The results come out 576 = 9 * 64 times
    too large. Multiplying by the inverse of 9 modulo 2**32 removes the 9, and the 64 costs six bits of the sums.
    """

    outputs = 4
    factor = 576
    weights = (6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 6)
    SUM_LIMIT: ClassVar[int] = 1 << 25

    def spread(self, d: Sequence[Expr]) -> list[Expr]:
        a = d[4] - d[2] * 4
        b = d[3] - d[1] * 4
        c = d[4] - d[2]
        e = (d[3] - d[1]) * 2
        return [(d[0] - d[2]) * 4 + c, a + b, a - b, c + e, c - e, d[5] - d[3] - e * 2]

    def collect(self, m: Sequence[Expr]) -> list[Expr]:
        a = m[1] + m[2]
        b = m[1] - m[2]
        c = m[3] + m[4]
        e = (m[3] - m[4]) * 2
        return [m[0] + a + c, b + e, a + c * 4, b + (e + m[5]) * 4]

    def with_gain(self, total: Expr) -> Expr:
        return total * pow(9, -1, 1 << 32) >> 4


def best_scheme(conv: Convolution, filters: Filters) -> Scheme | None:
    window = conv.window
    weights = filters.weights
    if (window.kernel, window.stride, window.dilation, conv.groups) != ((3, 3), (1, 1), (1, 1), 1):
        return None
    if min(window.output) < 4 or weights.shape[3] < _MIN_DEPTH or weights.size > _MAX_WEIGHTS:
        return None
    if filters.epilogue.element.is_float:
        return Twos() if np.abs(weights.bounds).max() < 2.0**100 else None
    if not (is_byte_coded(conv.linear.x) and isinstance(filters.epilogue, HighProduct | SingleProduct)):
        return None
    # Channels with a multiplier of 0 have one result, whatever their sums.
    start, _, _, multiplier, *_ = filters.fields
    totals = weights.sum_span(*code_range(conv.linear.x)) + start // filters.epilogue.gain
    if (reach := np.abs(totals).max(where=multiplier != 0, initial=0)) >= INT32_LIMIT // HighProduct.gain:
        return None
    roomy = reach < Fours.SUM_LIMIT
    schemes = sorted([Twos(), Fours()] if roomy else [Twos()], key=lambda scheme: _cost(scheme, conv))
    return next(
        (scheme for scheme in schemes if np.abs(scheme.spread_weights(weights).bounds).max() <= INT16_MAX), None
    )


def beats_bytes(target: Target, conv: Convolution, filters: Filters) -> bool:
    """Whether a scheme on int16 is faster than a direct product of bytes, of which an instruction does more."""
    if filters.weights.size > _MAX_WEIGHTS_AGAINST_BYTES or (scheme := best_scheme(conv, filters)) is None:
        return False
    if suit_matrices(target, conv.linear.channels, 3 * conv.linear.x.shape[3], 3):
        return False
    direct = math.prod(conv.window.output) * 9 * conv.linear.x.shape[3] / simd.dot_depth(target, INT8)
    return _cost(scheme, conv) / simd.dot_depth(target, INT16) <= direct


def _cost(scheme: Scheme, conv: Convolution) -> int:
    """The cost in products for each result channel. The transforms cost about as much as a few more input channels."""
    height, width = (-(-size // scheme.outputs) for size in conv.window.output)
    return height * width * scheme.inputs**2 * (conv.linear.x.shape[3] + 4 * scheme.inputs - 8)
