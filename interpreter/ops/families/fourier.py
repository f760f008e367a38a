"""The Fourier transform."""

import numpy as np

from interpreter.ir.types import Array, DType
from interpreter.ops.contract.context import Execute, Op, require
from interpreter.ops.contract.registry import F32, operator


@operator("RFFT2D", dtypes=(F32,))
def rfft2d(op: Op) -> Execute:
    x = op.input(0)
    lengths = op.input(1).ints()
    require(x.rank >= 2, "its input must have rank 2 or more")
    require(len(lengths) == 2 and min(lengths) > 0, f"it needs two positive lengths, not {list(lengths)}")
    height, width = lengths
    op.returns((*x.shape[:-2], height, width // 2 + 1), dtype=DType.COMPLEX64)

    def execute(rows: Array, _: Array) -> Array:
        # In float64, as the reference: a logarithm often follows, which magnifies the error of the quiet bins.
        spectrum = np.fft.rfft(rows[..., :height, :width].astype(np.float64), width)
        if not height == spectrum.shape[-2] == 1:  # as in a spectrogram, where there is nothing more to transform
            spectrum = np.fft.fft(spectrum, height, axis=-2)
        return spectrum.astype(np.complex64)

    return execute
