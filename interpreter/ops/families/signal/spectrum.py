"""From a frame of samples to its spectrum, and back."""

import numpy as np

from interpreter.ir.types import Array, DType
from interpreter.ops.contract.context import Execute, Op, Tensor, require, require_supported
from interpreter.ops.contract.registry import F32, I16, I32, operator
from interpreter.ops.families.signal.operands import number, typed, vectors
from interpreter.ops.numerics.integer_fft import RealTransform
from interpreter.ops.numerics.integer_functions import bit_length

_LONGEST_FFT = 1 << 20


@operator("SignalWindow", dtypes=(I16,), custom=True)
def window(op: Op) -> Execute:
    x, weights = typed(op, I16, I16)
    shift = number(op, "shift", 0, 31)
    require(weights.rank == 1 and weights.size and x.size % weights.size == 0, "its input must hold whole windows")
    op.returns(x.shape)

    def execute(rows: Array, factors: Array) -> Array:
        frames = rows.reshape(len(rows), x.size // weights.size, weights.size)
        products = np.multiply(frames, factors[:, None], dtype=np.int32) >> shift
        return np.asarray(products.clip(*I16.bounds), np.int16).reshape(len(products), *x.shape)

    return execute


@operator("SignalFftAutoScale", dtypes=(I16,), custom=True)
def auto_scale(op: Op) -> Execute:
    (x,) = vectors(op, I16)
    op.returns(x.shape, (), dtype=(I16, I32))

    def execute(rows: Array) -> tuple[Array, Array]:
        magnitudes = np.abs(rows)  # -32768 stays
        peaks = magnitudes.max(axis=1, initial=0)
        # The reference's running maximum wraps at -32768 too, and so starts afresh behind the last one.
        if (wrapped := magnitudes.min(axis=1, initial=0) < 0).any():
            backwards = magnitudes[wrapped, ::-1]
            peaks[wrapped] = np.where(np.logical_or.accumulate(backwards < 0, axis=1), 0, backwards).max(axis=1)
        bits = np.where(peaks > 0, 15 - bit_length(peaks), 0)
        return rows << bits[:, None].astype(np.int16), bits.astype(np.int32)

    return execute


def _transformed(op: Op) -> tuple[Tensor, int]:
    (x,) = typed(op, op.input(0).dtype)
    length = number(op, "fft_length", 4, _LONGEST_FFT)
    require(x.rank and length % 2 == 0, "it needs an axis to transform, and an even fft_length")
    require_supported(x.dtype is F32 or length.bit_count() == 1, "integers with an fft_length that is no power of two")
    return x, length


@operator("SignalRfft", dtypes=(F32, I16, I32), custom=True, note="On integers, powers of two")
def forward(op: Op) -> Execute:
    x, length = _transformed(op)
    require(x.shape[-1] <= length, f"its frames of {x.shape[-1]} are longer than its fft_length")
    op.returns((*x.shape[:-1], length + 2))
    if x.dtype is F32:
        return lambda rows: np.fft.rfft(rows, length).astype(np.complex64, order="C").view(np.float32)
    return RealTransform(length, x.dtype.numpy).forward


@operator("SignalIrfft", dtypes=(F32, I16, I32), custom=True, note="On integers, powers of two")
def inverse(op: Op) -> Execute:
    x, length = _transformed(op)
    require(x.shape[-1] == length + 2, f"its spectra must have {length + 2} values, not {x.shape[-1]}")
    op.returns((*x.shape[:-1], length))
    if x.dtype is F32:
        return lambda rows: np.fft.irfft(np.ascontiguousarray(rows).view(np.complex64), length).astype(np.float32)
    return RealTransform(length, x.dtype.numpy).inverse


@operator("SignalEnergy", dtypes=(I16,), custom=True, note="0 outside its range, which TFLite Micro leaves unwritten")
def energy(op: Op) -> Execute:
    (x,) = vectors(op, I16)
    start, end = (number(op, f"{side}_index", 0, x.size // 2) for side in ("start", "end"))
    op.returns([x.size // 2], dtype=DType.UINT32)

    def execute(rows: Array) -> Array:
        squares = np.square(rows[:, 2 * start : 2 * end], dtype=np.int32).view(np.uint32)
        result = np.zeros((len(rows), x.size // 2), np.uint32)
        np.add(squares[:, ::2], squares[:, 1::2], out=result[:, start:end])
        return result

    return execute
