"""The custom operators that come with LiteRT: audio features, a quantizer's rotation and its debugger's probe."""

import math

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.contract.batching import reject_rows
from interpreter.ops.contract.context import Execute, Op, require
from interpreter.ops.contract.custom_options import custom_options, typed_option
from interpreter.ops.contract.registry import F32, QUANTIZED, operator
from interpreter.ops.families.reshaping import single_int
from interpreter.ops.numerics.elementwise import F16, operands


@operator("AudioSpectrogram", dtypes=(F32,), custom=True)
def spectrogram(op: Op) -> Execute:
    (x,) = operands(op, 1)
    options = custom_options(op)
    size = typed_option(options, "window_size", int)
    stride = typed_option(options, "stride", int)
    squared = typed_option(options, "magnitude_squared", bool, False)
    require(x.rank == 2 and size >= 2 and stride >= 1, "it needs [samples, channels], a window and a stride")
    starts = np.arange(0, x.shape[0] - size + 1, stride)
    length = 1 << (size - 1).bit_length()
    op.returns((x.shape[1], len(starts), length // 2 + 1))
    frames = np.add.outer(starts, np.arange(size))
    hann = 0.5 - 0.5 * np.cos(2 * math.pi * np.arange(size) / size)

    def execute(rows: Array) -> Array:
        spectrum = np.fft.rfft(rows.swapaxes(1, 2)[..., frames] * hann, length)
        power = (spectrum.real**2 + spectrum.imag**2).astype(np.float32)
        return np.asarray(power if squared else np.sqrt(power))

    return execute


def _mel(hertz: Array) -> Array:
    return np.asarray(1127 * np.log1p(hertz / 700))


@operator("Mfcc", dtypes=(F32,), custom=True)
def mfcc(op: Op) -> Execute:
    x, rate = operands(op, 2)
    options = custom_options(op)
    low, high = (typed_option(options, f"{end}_frequency_limit", int) for end in ("lower", "upper"))
    bands, count = (typed_option(options, f"{name}_count", int) for name in ("filterbank_channel", "dct_coefficient"))
    require(x.rank == 3 and x.shape[2] >= 2, "its input must be a spectrogram")
    require(0 <= low < high and 1 <= count <= bands < 1 << 16, "its frequencies or counts are out of range")
    op.returns((*x.shape[:2], count))
    step = single_int(rate) / 2 / (x.shape[2] - 1)
    bins = np.arange(x.shape[2])
    require(step > 0 and int(high / step) < len(bins), "its upper frequency is above half the sample rate")
    # Triangles whose corners are evenly spaced in mels.
    corners = np.linspace(_mel(np.array(low)), _mel(np.array(high)), bands + 2)
    triangles = np.maximum(1 - np.abs(_mel(bins * step)[:, None] - corners[1:-1]) / (corners[1] - corners[0]), 0)
    triangles[(bins < int(1.5 + low / step)) | (bins > int(high / step))] = 0
    cosines = math.sqrt(2 / bands) * np.cos(np.outer(np.arange(bands) + 0.5, np.arange(count)) * math.pi / bands)

    def execute(power: Array, _: Array) -> Array:
        energies = np.sqrt(np.maximum(power, 0), dtype=np.float64) @ triangles
        return np.asarray(np.log(np.maximum(energies, 1e-12)) @ cosines).astype(np.float32)

    return execute


@operator("aeq.hadamard_rotation", dtypes=(F32,), custom=True, note="as LiteRT's default kernels; it has no reference")
def hadamard_rotation(op: Op) -> Execute:
    (x,) = operands(op, 1)
    size = typed_option(custom_options(op), "hadamard_size", int)
    fits = size > 0 and size.bit_count() == 1 and x.rank >= 1 and x.shape[-1] % size == 0
    require(fits, f"its size {size} is not a power of two that divides the last axis of {list(x.shape)}")
    op.returns(x.shape)

    def execute(rows: Array) -> Array:
        mixed = rows
        for level in range(size.bit_length() - 1):
            pairs = mixed.reshape(rows.size >> level + 1, 2, 1 << level)
            mixed = np.stack([pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]], axis=1)
        return np.asarray(mixed.reshape(rows.shape) * np.float32(size**-0.5))

    return execute


@operator("NumericVerify", dtypes=(*QUANTIZED, F16), custom=True)
def numeric_verify(op: Op) -> Execute:
    x, reference = operands(op, 2)
    options = custom_options(op)
    require(reference.dtype is F32 and reference.shape == x.shape, "its second input must be the first in float32")
    steps = typed_option(options, "tolerance", float, 0.0)
    strict = typed_option(options, "log_if_failed", bool, False) and steps >= 0.1
    allowed = steps * (x.scale if x.is_quantized else 0) if strict else math.inf
    op.returns(x.shape, dtype=F32)

    def execute(codes: Array, floats: Array) -> Array:
        errors: Array = x.real(codes) - floats
        reject_rows(np.abs(errors) > allowed, f"a value is more than {steps:g} steps from its float")
        return errors

    return execute
