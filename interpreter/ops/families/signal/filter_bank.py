"""From a spectrum's energies to features: bands, noise reduction, gain control and the logarithm.

Products and sums wrap where the reference's unsigned integers do.
"""

import numpy as np

from interpreter.ir.types import Array, DType
from interpreter.ops.contract.batching import reject_rows, same_rows
from interpreter.ops.contract.context import Execute, Op, require
from interpreter.ops.contract.registry import I16, I32, operator
from interpreter.ops.families.signal.operands import number, or_zeros, typed, vectors
from interpreter.ops.numerics.integer_functions import bit_length, rounded_root, scaled_logarithm

_U32 = DType.UINT32
_U64 = DType.UINT64
_GAIN_ENTRIES = 125
"""Three for 0, 1 and 2, then a parabola in every four for each bit length up to 32."""
_RATIO_BITS = 12
_GAIN_RESULT_BITS = 6


@operator("SignalFilterBank", dtypes=(_U32,), custom=True)
def filter_bank(op: Op) -> Execute:
    """Each band of bins is weighted into its own channel, and by a second table into the next."""
    x, rising, falling, *layout = vectors(op, _U32, *[I16] * 5)
    channels = number(op, "num_channels", 1)
    require(all(table.size > channels for table in layout), f"it needs starts and widths for {channels + 1} bands")
    op.returns([channels], dtype=_U64)
    bins, entries, widths = (table.constant()[: channels + 1].astype(np.intp) for table in layout)
    for starts, size in ((bins, x.size), (entries, min(rising.size, falling.size))):
        require(((starts >= 0) & (widths >= 0) & (starts + widths <= size)).all(), "one of its bands is out of range")
    bounds = np.cumsum([0, *widths])
    bins, entries = (np.repeat(starts - bounds[:-1], widths) + np.arange(bounds[-1]) for starts in (bins, entries))

    def band_sums(energies: Array, weights: Array) -> Array:
        totals = np.zeros((max(len(energies), len(weights)), len(bins) + 1), np.uint64)
        np.cumsum(energies * weights[:, entries].astype(np.uint64), axis=1, out=totals[:, 1:])
        return np.diff(totals[:, bounds])

    def execute(rows: Array, to_channel: Array, onward: Array, *_: Array) -> Array:
        energies = rows[:, bins].astype(np.uint64)
        return np.asarray(band_sums(energies, to_channel)[:, 1:] + band_sums(energies, onward)[:, :-1])

    return execute


@operator("SignalFilterBankSquareRoot", dtypes=(_U64,), custom=True)
def square_root(op: Op) -> Execute:
    x, bits = typed(op, _U64, I32)
    require(x.rank == 1 and not bits.rank, "it needs a vector, and one number of bits")
    op.returns(x.shape, dtype=_U32)

    def execute(rows: Array, shifts: Array) -> Array:
        reject_rows((shifts < 0) | (shifts > 31), "its number of bits must be within 0 and 31")
        return np.asarray(rounded_root(rows) >> shifts[:, None].astype(np.uint32))

    return execute


@operator("SignalFilterBankSpectralSubtraction", dtypes=(_U32,), custom=True, own_state=True, note="Keeps its estimate")
def spectral_subtraction(op: Op) -> Execute:
    (x,) = vectors(op, _U32)
    clamps = number(op, "clamping")
    require(x.size == number(op, "num_channels"), f"its input has {x.size} channels, and its options another number")
    fine_bits = number(op, "smoothing_bits", 0, 31)
    bits = number(op, "spectral_subtraction_bits", 0, 63)
    least = np.uint64(number(op, "min_signal_remaining"))
    pairs = [[number(op, name), number(op, f"alternate_{name}")] for name in ("smoothing", "one_minus_smoothing")]
    op.returns(x.shape, x.shape, x.shape, dtype=(_U32, _U32, DType.RESOURCE))
    new_share, old_share = (np.resize(np.array(pair, np.uint64), x.size) for pair in pairs)  # even and odd channels
    remembered = or_zeros(x.shape, _U32)

    def execute(rows: Array, state: Array) -> tuple[Array, Array, Array]:
        signal = rows << fine_bits
        noise = ((signal * new_share + remembered(state) * old_share) >> bits).astype(np.uint32)
        removed = np.minimum(noise, signal)
        noise = removed if clamps else noise
        return np.maximum((signal - removed) >> fine_bits, (rows * least >> bits).astype(np.uint32)), noise, noise

    return execute


@operator("SignalPCAN", dtypes=(_U32,), custom=True)
def gain_control(op: Op) -> Execute:
    x, noise, table = vectors(op, _U32, _U32, I16)
    shift = number(op, "snr_shift", 0, 63)
    require(noise.size == x.size, f"it has {noise.size} estimates of noise for {x.size} channels")
    require(table.size >= _GAIN_ENTRIES, f"its table of gains has {table.size} entries, not {_GAIN_ENTRIES}")
    op.returns(x.shape)

    def execute(rows: Array, estimates: Array, tables: Array) -> Array:
        gains = _gains(*same_rows(estimates, tables.astype(np.int32))).astype(np.uint32)
        ratios = (np.multiply(rows, gains, dtype=np.uint64) >> shift).astype(np.uint32)
        squared = ratios * ratios >> 2 + 2 * _RATIO_BITS - _GAIN_RESULT_BITS
        linear = (ratios >> _RATIO_BITS - _GAIN_RESULT_BITS) - (1 << _GAIN_RESULT_BITS)
        return np.where(ratios < 2 << _RATIO_BITS, squared, linear)

    return execute


def _gains(noise: Array, tables: Array) -> Array:
    length = bit_length(noise)
    first = np.where(noise <= 2, noise, 4 * length - 6)
    base, slope, curve = (np.take_along_axis(tables, first + at, axis=1) for at in range(3))
    fraction = (noise.astype(np.int64) << 11 >> length & 0x3FF).astype(np.int32)  # the ten bits behind the leading one
    rise = ((curve * fraction >> 5) + (slope << 5)) * fraction + (1 << 14) >> 15
    return np.where(noise <= 2, base, base + rise).astype(np.int16)


@operator("SignalFilterBankLog", dtypes=(_U32,), custom=True)
def logarithm(op: Op) -> Execute:
    (x,) = vectors(op, _U32)
    scale = number(op, "output_scale")
    bits = number(op, "input_correction_bits", 0, 31)
    op.returns(x.shape, dtype=I16)
    return lambda rows: np.minimum(scaled_logarithm(np.maximum(rows << bits, 1), scale), I16.bounds[1]).astype(np.int16)
