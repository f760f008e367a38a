"""Normalizes a sample's numbers, and converts them to an input's type without wrapping or truncating any."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from interpreter import RowError, TensorSpec
from interpreter.ir.types import Array
from pipeline.data.forms import Form, Misfit
from pipeline.data.transforms.base import Transform


@dataclass(frozen=True)
class Dequantize(Transform):
    owner: TensorSpec
    """The input whose codes they are."""

    def __call__(self, values: Array) -> Array:
        return self.owner.dequantize(encoded(values, self.owner, are_codes=True)[0])


@dataclass(frozen=True)
class Normalize(Transform):
    """Several means or deviations go along the last axis."""

    mean: list[float]
    std: list[float]
    form: Form

    def __call__(self, values: Array) -> Array:
        real = values.astype(np.float32, order="C")
        for key, numbers, operation in (("mean", self.mean, np.subtract), ("std", self.std, np.divide)):
            if len(numbers) > 1 and real.shape[1:][-1:] != (len(numbers),):
                real = real.reshape(len(real), *self.form.fitted(real.shape[1:]))
            if len(numbers) > 1 and real.shape[1:][-1:] != (len(numbers),):
                raise Misfit(f"has the shape {list(values.shape[1:])}, but --{key} has {len(numbers)} numbers")
            if numbers:
                # numpy is slow along a last axis of a few channels, so the numbers are repeated for a whole line.
                repeats = real.shape[-2] if len(numbers) > 1 and real.ndim > 2 and real.size else 1
                lines = real.reshape(-1, repeats * len(numbers))
                operation(lines, np.tile(np.array(numbers, np.float32), repeats), out=lines)
        return real


def encoded(values: Array, spec: TensorSpec, are_codes: bool) -> tuple[Array, int]:
    """Rows in the input's dtype, and how many values were clipped. Raises `Misfit`, or `RowError` for some rows."""
    if spec.dtype.hasobject != (values.dtype.kind in "OSU"):
        raise Misfit("holds numbers, but the input takes text" if spec.dtype.hasobject else "does not hold numbers")
    if spec.dtype.hasobject:
        return values, 0
    if spec.quantization is not None and not are_codes:
        return _quantized(values, spec)
    if spec.dtype.kind == "c":
        return np.ascontiguousarray(values, np.finfo(spec.dtype).dtype).view(spec.dtype)[..., 0], 0
    if spec.dtype.kind != "f" and not np.can_cast(values.dtype, spec.dtype):
        _check_whole(values, spec)
    with np.errstate(over="ignore"):
        return values.astype(spec.dtype, copy=False), 0


def _quantized(real: Array, spec: TensorSpec) -> tuple[Array, int]:
    if real.dtype.kind == "f":
        _turn_down(real, np.isnan(real), lambda _: "has a NaN, which a quantized input has no code for")
    return spec.quantize(real)


def _check_whole(values: Array, spec: TensorSpec) -> None:
    least, most = (0, 1) if spec.dtype == bool else (np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
    if values.dtype.kind == "f":
        wide = values.astype(np.float64)
        is_bad = (wide != np.floor(wide)) | (wide < least) | (wide >= most + 1)
    else:
        is_bad = (values < least) | (values > most)
    _turn_down(values, is_bad, lambda value: f"has the value {value!s}, which an input of {spec.dtype} cannot hold")


def _turn_down(values: Array, is_bad: Array, reason: Callable[[object], str]) -> None:
    if is_bad.any():
        rows = np.flatnonzero(is_bad.reshape(len(values), -1).any(axis=1)).tolist()
        raise RowError({row: reason(values[row, ...][is_bad[row, ...]][0]) for row in rows})
