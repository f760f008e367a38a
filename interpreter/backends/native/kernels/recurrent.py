"""Prepares the weights of recurrent cells as `Filters`."""

import numpy as np

from interpreter.backends.native.kernels.epilogue import INT32_LIMIT, FloatEpilogue, WholeSums, integer_ending
from interpreter.backends.native.kernels.filters import Filters
from interpreter.backends.native.kernels.weights import Weights
from interpreter.ir.types import Array, DType
from interpreter.ops.contract.context import Tensor
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.families.recurrent.integer import IntegerProduct
from interpreter.ops.numerics.epilogue import Clamp, Requantizer
from interpreter.ops.numerics.fixedpoint import Multiplier
from interpreter.ops.numerics.linear_kernel import code_range

_MAX_WEIGHT = 255


def float_filters(weights: Array, bias: Array | None = None, clamp: Clamp | None = None) -> Filters:
    epilogue = FloatEpilogue(clamp or Clamp(-np.inf, np.inf))
    return Filters(Weights.of(weights), epilogue, [np.zeros(len(weights), np.float32) if bias is None else bias])


def integer_filters(product: IntegerProduct, x: Tensor, *, saturating: bool) -> Filters | None:
    """Filters that give the product of `x` saturated to int16, or else its whole sums ahead of the multiplier."""
    weights = Weights.of(product.weights.astype(np.int32))
    bias = product.offset.ravel() + x.zero_point * weights.sums
    span = weights.sum_span(*code_range(x))
    if max(map(abs, weights.bounds)) > _MAX_WEIGHT or np.abs(span + bias).max() >= INT32_LIMIT:
        return None
    if not saturating:
        return Filters(weights, WholeSums(), [bias.astype(np.int32)])
    ending = integer_ending(saturating_requantizer(product.multiplier, 0, DType.INT16), bias, span, may_gain=True)
    return None if ending is None else Filters(weights, *ending)


def saturating_requantizer(multiplier: Multiplier, zero_point: int, dtype: DType) -> Requantizer:
    real = np.ldexp(multiplier.mantissa.astype(float), multiplier.exponent - 31).ravel()
    return Requantizer(Rounding.TWICE, real, zero_point, Clamp(*dtype.bounds), dtype)
