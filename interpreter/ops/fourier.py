"""The Fourier transform."""

import numpy as np

from interpreter.ir.types import DType
from interpreter.ops.context import Execute, Op, require
from interpreter.ops.registry import F32, operator


@operator("RFFT2D", dtypes=(F32,))
def rfft2d(op: Op) -> Execute:
    x, lengths = op.input(0), op.input(1).ints()
    require(x.rank >= 2, "its input must have rank 2 or more")
    require(len(lengths) == 2 and min(lengths) > 0, f"it needs two positive lengths, not {list(lengths)}")
    op.returns((*x.shape[:-2], lengths[0], lengths[1] // 2 + 1), dtype=DType.COMPLEX64)
    # A spectrogram has a height of 1, along which there is nothing to transform.
    height, axes = (1, (-1,)) if lengths[0] == 1 and x.shape[-2] else (lengths[0], (-2, -1))
    # In float64, as the reference: a logarithm often follows, which magnifies the error of the quiet bins.
    return lambda rows, _: np.fft.rfftn(rows[..., :height, :].astype(np.float64), lengths[-len(axes) :], axes).astype(
        np.complex64
    )
