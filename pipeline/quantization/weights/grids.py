"""Searches for each channel's best scale, judging each weight's rounding error by itself."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from interpreter.ir import DType
from interpreter.ir.types import Array
from interpreter.ops.numerics.xnnpack import in_bfloat16

_LEAST_SCALE = 1e-12
_HALF_RANGE = 2.0**-17, 2.0**15
"""Within which 8 bits of a scale survive in float16."""


@dataclass(frozen=True)
class Grid:
    """The values that weights can be rounded to, for matrices of `[groups, channels, depth]`.

    Its arrays are `[groups, channels, blocks]`.
    """

    scale: Array
    zero_point: Array
    """Always one for each line."""
    least: int
    most: int
    in_blocks: bool

    @classmethod
    def covering(cls, matrices: Array, dtype: DType, block: int, ends: tuple[float, float] = (0, 0)) -> Self:
        """The finest that clips nothing, and reaches those `ends`. A `block` of 0 is the whole line."""
        least, most = dtype.bounds
        blocks = matrices.reshape(*matrices.shape[:2], -1, block or matrices.shape[2])
        low, high = blocks.min(axis=3, initial=ends[0]), blocks.max(axis=3, initial=ends[1])
        if least == 0:
            scale = np.maximum((high - low) / most, _LEAST_SCALE)
            return cls(scale, np.rint(-low / scale), least, most, in_blocks=False)
        least = least if dtype is DType.INT4 else -most  # TFLite's kernels count on the lowest code being unused
        grid = cls(np.maximum(low / least, high / most), np.zeros_like(low[..., :1]), least, most, bool(block))
        return grid.shrunk(1)

    def shrunk(self, factor: float | Array) -> Self:
        scale = np.maximum(self.scale * factor, _LEAST_SCALE, dtype=np.float32)
        # The file holds a block's scale in float16, and XNNPACK in bfloat16.
        return replace(self, scale=in_bfloat16(scale.clip(*_HALF_RANGE)) if self.in_blocks else scale)

    @property
    def bounds(self) -> tuple[Array, Array]:
        """The lowest and the highest number of steps from zero."""
        return self.least - self.zero_point, self.most - self.zero_point

    def nearest(self, matrices: Array) -> Array:
        """The nearest value for each weight, in steps from zero."""
        steps = (matrices.reshape(*self.scale.shape, -1) / self.scale[..., None]).reshape(matrices.shape)
        low, high = (self.least, self.most) if self.least else self.bounds
        return np.asarray(np.rint(steps, out=steps).clip(low, high, out=steps))

    def real(self, steps: Array) -> Array:
        return np.asarray(steps.reshape(*self.scale.shape, -1) * self.scale[..., None]).reshape(steps.shape)

    def best_shrunk(self, matrices: Array, factors: tuple[float, ...], importance: Array) -> Self:
        """Shrinks each block by the factor that leaves the least squared error. `importance` is `[groups, depth]`."""
        weighting = importance.astype(np.float32).reshape(len(importance), self.scale.shape[2], -1)
        errors = []
        for grid in map(self.shrunk, factors):
            gaps = grid.real(grid.nearest(matrices))
            gaps -= matrices
            errors.append(
                np.einsum("gcbi,gbi->gcb", np.square(gaps, out=gaps).reshape(*grid.scale.shape, -1), weighting)
            )
        return self.shrunk(np.array(factors, np.float32)[np.argmin(errors, axis=0)])
