"""Chooses the scale and the zero point of an activation tensor."""

import math

import numpy as np

from interpreter.ir import DType, Quantization
from interpreter.ir.types import Array
from pipeline.quantization.calibration.accumulators import Peaks, Spread

_FACTORS = 0.93 ** np.arange(40)
_HEADROOM = 1.5
"""With 16 bits, room for larger values than calibration met costs next to nothing."""
_MOST_GAIN = 4
"""A channel that calibration found nearly silent may only have been waiting for its feature."""
_LEAST_SPAN = 1e-6
_MASK_LEAST = 1000
_MASK_GAP = 64


def covering(low: float, high: float, dtype: DType, *, symmetric: bool = False) -> Quantization:
    least, most = dtype.bounds
    low, high = min(low, 0), max(high, 0)
    if high - low < _LEAST_SPAN:
        high = low + (_LEAST_SPAN if high > low else 1)
    if dtype is DType.INT16 or (symmetric and least):
        return Quantization(max(-low, high) / most)
    scale = (high - low) / (most - least)
    return Quantization(scale, least - round(low / scale))


def fixed(low: float, high: float, dtype: DType) -> Quantization:
    """The quantization that TFLite's kernels demand for a fixed range.

    The scale is a power of two, so the highest code lies one step short of the range's end.
    """
    least, most = dtype.bounds
    if dtype is DType.INT16:
        return Quantization(max(-low, high) / -least)
    scale = (high - low) / (most - least + 1)
    return Quantization(scale, min(least - round(low / scale), most))


def calibrated(spread: Spread, dtype: DType, *, may_clip: bool) -> Quantization:
    """The quantization with the least squared error, of rounding and clipping together."""
    low, high = min(spread.low, 0), max(spread.high, 0)
    if dtype is DType.INT16:
        return covering(low * _HEADROOM, high * _HEADROOM, dtype)
    values, counts = spread.histogram()
    if not may_clip or not counts.size:
        return covering(low, high, dtype)
    lows, highs = low * _FACTORS, high * _FACTORS
    below, above = (np.maximum(gaps, 0) ** 2 @ counts for gaps in (lows[:, None] - values, values - highs[:, None]))
    rounding = counts.sum() * ((highs - lows[:, None]) / 255) ** 2 / 12
    errors = below[:, None] + above + rounding
    at_low, at_high = np.unravel_index(errors.argmin(), errors.shape)
    return covering(float(lows[at_low]), float(highs[at_high]), dtype)


def channel_gains(peaks: Peaks, scales: Quantization, dtype: DType) -> Array:
    """How much each channel can be amplified within the tensor's range."""
    ends = (np.array(dtype.bounds) - scales.zero_point) * float(scales.scale)
    with np.errstate(all="ignore"):
        used = np.fmax(np.nan_to_num(peaks.low / ends[0], posinf=0), np.nan_to_num(peaks.high / ends[1], posinf=0))
    return np.asarray(1 / used.clip(1 / _MOST_GAIN, 1))


def why_unfit(values: Array) -> str | None:
    """Why no one scale serves these values, as a phrase on a tensor."""
    if not np.isfinite(values).all():
        return "has values that are not finite"
    sizes = np.abs(values[values != 0])
    if sizes.size and sizes.max() >= _MASK_LEAST:
        octaves = np.unique(np.frexp(sizes)[1])
        gaps = np.diff(octaves)[octaves[1:] >= math.log2(_MASK_LEAST)]
        if (gaps.size and gaps.max() > math.log2(_MASK_GAP)) or sizes.max() > 1e30:
            return "mixes huge values with small ones, as under a mask"
    return None
