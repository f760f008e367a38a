"""Dynamic-range arithmetic: float activations are quantized to 8 bits on the fly and meet integer weights.

Each vector gets a range of its own, so no row depends on another. The order of the float operations is LiteRT's,
because a last bit that differs here can move a code in the next layer.
"""

from dataclasses import dataclass
from enum import Enum
from typing import Self

import numpy as np

from interpreter.ir.types import Array, round_half_away
from interpreter.ops.contract.context import Tensor

CODE_REACH = 255
"""No code lies farther than this from its zero point."""


class Quantizer(Enum):
    SYMMETRIC = "the reference's, without a zero point"
    ASYMMETRIC = "the reference's: the step in float64, halves away from zero"
    XNNPACK = "always with a zero point: all in float32, halves to even"

    @classmethod
    def of_reference(cls, asymmetric: bool) -> "Quantizer":
        return cls.ASYMMETRIC if asymmetric else cls.SYMMETRIC


@dataclass(frozen=True)
class QuantizedVectors:
    """real = scales * codes"""

    codes: Array
    """Less their zero point: whole numbers, held as float32 for the product."""
    scales: Array
    """float32, of length 1 along the axes that a vector spans."""

    @classmethod
    def of(cls, x: Array, quantizer: Quantizer, axis: int | tuple[int, ...] = -1) -> Self:
        low, high = x.min(axis, keepdims=True, initial=0), x.max(axis, keepdims=True, initial=0)
        return cls(*_QUANTIZERS[quantizer](x, low, high))


def _symmetric(x: Array, low: Array, high: Array) -> tuple[Array, Array]:
    reach = np.maximum(-low, high)
    reach[reach == 0] = 127
    codes = round_half_away(x * (127 / reach))
    return np.clip(codes, -127, 127, out=codes), reach / 127


def _asymmetric(x: Array, low: Array, high: Array) -> tuple[Array, Array]:
    step = np.where(low == high, 1, (high - low).astype(np.float64) / 255)
    below, above = low / step, high / step
    nearer_end = np.where(128 - below < 127 + above, -128 - below, 127 - above)
    zero_points = round_half_away(np.clip(nearer_end, -128, 127)).astype(np.float32)
    scales = step.astype(np.float32)
    codes = round_half_away(x * (1 / scales))
    return np.clip(codes, -128 - zero_points, 127 - zero_points, out=codes), scales


def _as_xnnpack(x: Array, low: Array, high: Array) -> tuple[Array, Array]:
    with np.errstate(divide="ignore", over="ignore"):
        inverse = 255 / (high - low)
    inverse[inverse == np.inf] = 1
    below, above = low * inverse, high * inverse
    nearer_end = np.where((below - 128) + (above + 127) > 0, -128 - below, 127 - above)
    zero_points = np.rint(np.clip(nearer_end, -128, 127))
    codes = np.rint(x * inverse)
    return np.clip(codes, -128 - zero_points, 127 - zero_points, out=codes), 1 / inverse


_QUANTIZERS = {Quantizer.SYMMETRIC: _symmetric, Quantizer.ASYMMETRIC: _asymmetric, Quantizer.XNNPACK: _as_xnnpack}


def signed_codes(weights: Tensor, codes: Array) -> Array:
    """Codes less their zero points. Old converters stored symmetric int8 weights under the name of uint8."""
    assert weights.quantization is not None
    if codes.dtype == np.uint8 and weights.quantization.per_tensor and weights.zero_point == 0:
        return codes.view(np.int8)
    return weights.quantization.centered(codes, weights.rank)
