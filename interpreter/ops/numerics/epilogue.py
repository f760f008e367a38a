"""What follows an operator's arithmetic: the fused activation and, on integers, the way back to output codes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import numpy.typing as npt

from interpreter.ir.types import Array, DType, Shape
from interpreter.ops.contract.context import Op, require_supported
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.numerics.fixedpoint import Multiplier

_BOUNDS = {"NONE": (-math.inf, math.inf), "RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
CURVES: dict[str, Callable[[Array], Array]] = {
    "TANH": lambda owned: np.tanh(owned, out=owned),
    "SIGN_BIT": lambda x: np.signbit(x).astype(np.float32),
}
"""The fused activations that are no clamp. Dense and recurrent layers on floats apply them."""
_IGNORING_CURVES = {
    *("ADD", "SUB", "MUL", "DIV", "AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"),
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "CONV_3D", "CONV_3D_TRANSPOSE"),
}
"""LiteRT runs these as if they had no activation."""
_LONG_LOOP = 2048
NO_FRACTIONS = 1.5 * 2**23
"""Adding this to a small float32 rounds it, with halves to even, since floats of this size have no fractions.

The low bits of the sum then hold the rounded number.
"""
_ALMOST_HALF = np.nextafter(0.5, 0)


def along_channels(vector: Array, shape: Shape) -> Array:
    """A value for each channel, repeated over enough of `shape`'s last axes that numpy's inner loops are long."""
    if (vector == vector[0]).all():
        return vector[:1].reshape(())
    start = next((axis for axis in reversed(range(len(shape))) if math.prod(shape[axis:]) >= _LONG_LOOP), 0)
    while math.prod(shape[start:]) > 16 * _LONG_LOOP and start < len(shape) - 1:
        start += 1
    return np.broadcast_to(vector, shape[start:]).copy()


@dataclass(frozen=True)
class Clamp:
    """A fused activation, in the output's own units: codes where it is quantized."""

    low: float
    high: float

    @classmethod
    def of(cls, op: Op, activation: str | None = None) -> Self:
        activation = activation or op.options.get("fused_activation_function", "NONE")
        if activation in CURVES and op.node.op in _IGNORING_CURVES:
            activation = "NONE"
        require_supported(activation in _BOUNDS, f"the fused activation {activation}")
        low, high = _BOUNDS[activation]
        if op.numerics.clamps_to_even:
            steps = np.array([low, high], np.float32) / op.output.scale
            low, high = np.rint(steps + np.float32(op.output.zero_point)).tolist()
        elif (quantization := op.output.quantization) is not None:
            low, high = quantization.unclipped_codes(np.array([low, high], np.float32), 1).tolist()
        if op.output.dtype.is_integer:
            least, greatest = op.output.dtype.bounds
            least = max(least, -greatest) if op.numerics.spares_lowest_code else least
            low, high = int(min(max(low, least), greatest)), int(max(min(high, greatest), least))
        return cls(low, high)

    def __call__(self, owned: Array) -> Array:
        """Clamp in place."""
        # Even with one bound infinite, `clip` is faster than `maximum`.
        return owned.clip(self.low, self.high, out=owned) if self.low > -math.inf else owned


@dataclass(frozen=True)
class Requantizer:
    """clamp(round(sum * real) + zero_point). All backends read their constants from here."""

    rounding: Rounding
    """`TWICE`, `SHORT`, `FLOAT64` or `FLOAT32`."""
    real: Array
    """float64; one number, or a vector along the last axis."""
    zero_point: int
    clamp: Clamp
    dtype: DType
    halves_up: Array | bool = False
    """For all channels or for each, whether `TWICE` is `TWICE_UP`."""

    @classmethod
    def of(cls, op: Op, real: npt.ArrayLike, rounding: Rounding = Rounding.TWICE) -> Self:
        reals = np.asarray(real, np.float64)
        halves_up = np.array(False)
        if rounding is Rounding.TWICE_UP:
            rounding = Rounding.TWICE
            halves_up = np.arange(reals.size) < op.numerics.in_vectors(reals.size)
        return cls(rounding, reals, op.output.zero_point, Clamp.of(op), op.output.dtype, halves_up)

    @cached_property
    def multiplier(self) -> Multiplier:
        return Multiplier.of(self.real, self.halves_up)

    def per_channel(self, channels: int) -> Self:
        return replace(self, real=np.broadcast_to(self.real, (channels,)))

    def selected(self, channels: Array) -> Self:
        halves_up = np.broadcast_to(self.halves_up, self.real.shape)[channels]
        return replace(self, real=self.real[channels], halves_up=halves_up)

    def __call__(self, sums: Array) -> Array:
        if self.rounding is Rounding.FLOAT64:
            return self._in_float64(sums)
        if self.rounding is Rounding.FLOAT32:
            return self.of_floats(sums.astype(np.int32, copy=False).astype(np.float32))
        if self.rounding is Rounding.SHORT:
            scaled = self.multiplier.round_short(sums)
        else:
            scaled = self.multiplier.round_twice(sums.astype(np.int32, copy=False))
        return self.clamp(scaled + self.zero_point).astype(self.dtype.numpy)

    def of_floats(self, owned: Array) -> Array:
        """`Rounding.FLOAT32` of sums that are float32 already, and may be written to."""
        owned *= self._real_in_float32
        owned.clip(self.clamp.low - self.zero_point, self.clamp.high - self.zero_point, out=owned)
        # The sum's low bits are then the rounded code. An odd zero point would change the way that halves go.
        odd = self.zero_point % 2
        owned += np.float32(NO_FRACTIONS + self.zero_point - odd)
        codes = owned.view(np.int32).astype(self.dtype.numpy)
        return np.add(codes, 1, out=codes) if odd else codes

    @cached_property
    def _real_in_float32(self) -> Array:
        return self.real.astype(np.float32)

    def _in_float64(self, sums: Array) -> Array:
        low, high = self.clamp.low - self.zero_point, self.clamp.high - self.zero_point
        scaled = np.multiply(sums, self.real, dtype=np.float64)
        scaled.clip(low, high, out=scaled)
        scaled += _ALMOST_HALF if low >= 0 else np.copysign(_ALMOST_HALF, scaled)
        codes = scaled.astype(np.int32)
        codes += self.zero_point
        return codes.astype(self.dtype.numpy)
