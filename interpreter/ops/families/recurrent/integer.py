"""What quantized cells share: exact products with their rescaling, and activations of 16-bit values."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import numpy.typing as npt

from interpreter.ir.types import Array, DType
from interpreter.ops.contract.context import NoIntegerKernel, Tensor
from interpreter.ops.families.recurrent.real import has_row_scales
from interpreter.ops.numerics import fixedmath
from interpreter.ops.numerics.fixedpoint import Multiplier
from interpreter.ops.numerics.product import exact_type

GATE_SCALE = 2.0**-12
"""The scale of a gate before its activation: 16 bits with 3 integer bits. Afterwards it has no integer bits."""
EVERY_INT16 = np.arange(-(1 << 15), 1 << 15)


def need_types(dtype: DType, tensors: Iterable[Tensor | None]) -> None:
    """Leave the node to run in float unless those of `tensors` that it has are of this type."""
    if any(tensor.dtype is not dtype for tensor in filter(None, tensors)):
        raise NoIntegerKernel


def need_scales(tensors: Iterable[Tensor | None], matrices: Iterable[Tensor] = ()) -> None:
    """Likewise unless `tensors` have one scale each, and `matrices` one or one for each row."""
    single = all(tensor.quantization and tensor.quantization.per_tensor for tensor in filter(None, tensors))
    if not (single and all(matrix.rank == 2 and has_row_scales(matrix) for matrix in matrices)):
        raise NoIntegerKernel


def saturate(owned: Array, bits: int) -> Array:
    """Clamp in place to a signed type's range."""
    np.minimum(owned, (1 << (bits - 1)) - 1, out=owned)
    return np.maximum(owned, -(1 << (bits - 1)), out=owned)


def integer_column(*vectors: Tensor | None) -> Array | int:
    """Optional vectors of codes, end to end; 0 if there are none."""
    parts = [vector.constant() for vector in vectors if vector]
    return np.concatenate(parts, dtype=np.int64)[:, None] if parts else 0


@dataclass(frozen=True)
class IntegerProduct:
    """round((matrices @ (columns - zero_point) + bias) * real), as a new int64 array."""

    weights: Array
    """The stacked matrices, in a float type in which the product is exact."""
    offset: Array
    multiplier: Multiplier

    @classmethod
    def of(
        cls, matrices: Sequence[Tensor], zero_point: int, bias: Array | int, real: npt.ArrayLike, reach: int = 255
    ) -> Self:
        """`reach` bounds the magnitude of the columns' codes."""
        codes = np.concatenate([w.quantization.centered(w.constant(), 2) for w in matrices if w.quantization])
        offset = bias - zero_point * codes.sum(axis=1, keepdims=True, dtype=np.int64)
        return cls(codes.astype(exact_type(codes, reach)), offset, Multiplier.of(real))

    def sums(self, columns: Array) -> Array:
        """Ahead of the multiplier, for the kernels that round in another way."""
        sums: Array = (self.weights @ columns.astype(self.weights.dtype)).astype(np.int64)
        sums += self.offset
        return sums

    def __call__(self, columns: Array) -> Array:
        return self.multiplier.round_twice(self.sums(columns))


def round_twice_up(multiplier: Multiplier, x: Array) -> Array:
    """Like `Multiplier.round_twice`, but with halves up both times, as LiteRT's vector code rounds."""
    left, right = np.maximum(multiplier.exponent, 0), np.maximum(-multiplier.exponent, 0)
    return np.asarray((fixedmath.multiply(x << left, multiplier.mantissa) + ((1 << right) >> 1)) >> right)


def saturating_table(values: Array) -> Callable[[Array], Array]:
    """The function that has these values at `EVERY_INT16`. It saturates its argument, and gives int32."""
    table = values.astype(np.int32)
    return lambda x: table.take(np.add(x, 1 << 15, dtype=np.intp), mode="clip")


@cache
def logistic16() -> Callable[[Array], Array]:
    return saturating_table(fixedmath.logistic(EVERY_INT16, 3, 16))


@cache
def tanh16(integer_bits: int = 3) -> Callable[[Array], Array]:
    return saturating_table(fixedmath.tanh(EVERY_INT16, integer_bits, 16))
