"""Average, maximum and L2 pooling. Cells outside the image do not count."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import numpy.typing as npt

from interpreter.ir.types import Array, Shape
from interpreter.ops.contract.context import Execute, NoIntegerKernel, Op, Tensor, require
from interpreter.ops.contract.registry import F32, QUANTIZED, Trait, operator
from interpreter.ops.numerics.epilogue import Clamp
from interpreter.ops.numerics.window import Window

_FEW_TAPS = 36


def same_codes(x: Tensor, y: Tensor) -> bool:
    """Whether every code means the same in both tensors, to within half a step."""
    if x.quantization is None or y.quantization is None:
        return x.dtype is y.dtype
    least, greatest = x.dtype.bounds
    drift = abs(float(x.scale) - float(y.scale)) * (greatest - least)
    return x.dtype is y.dtype and x.zero_point == y.zero_point and drift < float(y.scale) / 2


@dataclass(frozen=True)
class PoolingLayer:
    """A checked pool, whose integer results are in the input's own codes."""

    window: Window
    clamp: Clamp
    shape: Shape

    @classmethod
    def of(cls, op: Op) -> Self:
        x = op.input(0)
        require(x.rank == 4, "its input must have rank 4")
        if not same_codes(x, op.output):
            raise NoIntegerKernel
        window = Window.of(op.options, x.shape[1:3], (op.options["filter_height"], op.options["filter_width"]))
        return cls(_trimmed(window), Clamp.of(op), (x.shape[0], *window.output, x.shape[3]))

    def counts(self) -> Array:
        """[height, width]: how many cells of each window lie inside the image."""
        window = self.window
        spans = []
        for axis, size in enumerate(window.input):
            starts = np.arange(window.output[axis]) * window.stride[axis] - window.before[axis]
            spans.append(np.minimum(starts + window.kernel[axis], size) - np.maximum(starts, 0))
        return np.outer(*spans)

    def fold(self, combine: np.ufunc, x: Array, dtype: npt.DTypeLike, start: float = 0) -> Array:
        """Combine the cells of each window with `start`, which also pads, in the reference's order."""
        window = self.window
        padded = self.window.padded(x, start)
        if math.prod(window.kernel) > _FEW_TAPS:
            return np.asarray(
                combine.reduce(window.patches(np.ascontiguousarray(padded)), (-3, -2), dtype, initial=start)
            )
        result = np.full((len(x), *self.shape), start, dtype)
        for _, covered in window.taps(padded):
            combine(result, covered, out=result)
        return result


def _trimmed(window: Window) -> Window:
    """The window without the taps that never meet the image, so that a huge window needs no huge padding."""
    travel = [max(count - 1, 0) * stride for count, stride in zip(window.output, window.stride)]
    before, after = tuple(map(min, window.before, travel)), tuple(map(min, window.after, travel))
    cut = np.add(window.before, window.after) - np.add(before, after)
    return replace(window, kernel=tuple((window.kernel - cut).tolist()), before=before, after=after)


@operator("AVERAGE_POOL_2D", dtypes=(F32, *QUANTIZED), traits=Trait.CLAMPS | Trait.PICKS)
def average_pool(op: Op) -> Execute:
    pool = PoolingLayer.of(op)
    dtype = op.input(0).dtype
    op.returns(pool.shape)
    counts = pool.counts()[..., None]
    if dtype is F32:
        divisors = counts.astype(np.float32)
        return lambda x: pool.clamp(pool.fold(np.add, x, np.float32) / divisors)
    wide = np.int32 if counts.max(initial=0) < 1 << 15 else np.int64
    divisors = counts.astype(wide)

    def execute(x: Array) -> Array:
        sums = pool.fold(np.add, x, wide)
        return pool.clamp(np.sign(sums) * ((np.abs(sums) + divisors // 2) // divisors)).astype(dtype.numpy)

    return execute


@operator("MAX_POOL_2D", dtypes=(F32, *QUANTIZED), traits=Trait.CLAMPS | Trait.PICKS)
def max_pool(op: Op) -> Execute:
    pool = PoolingLayer.of(op)
    dtype = op.input(0).dtype
    op.returns(pool.shape)
    lowest = float(np.finfo(np.float32).min) if dtype is F32 else dtype.bounds[0]
    # The reference starts from the lowest finite number and passes over NaN.
    return lambda x: pool.clamp(pool.fold(np.fmax, x, x.dtype, lowest))


@operator("L2_POOL_2D", dtypes=(F32,), traits=Trait.CLAMPS_FLOATS)
def l2_pool(op: Op) -> Execute:
    pool = PoolingLayer.of(op)
    op.returns(pool.shape)
    divisors = pool.counts()[..., None].astype(np.float32)
    return lambda x: pool.clamp(np.sqrt(pool.fold(np.add, np.square(x), np.float32) / divisors))
