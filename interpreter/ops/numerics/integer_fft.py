"""The Fourier transform of real integers, with the butterflies and roundings of KISS FFT's fixed-point build.

Each pass divides by its radix, so both directions give the sum over the length. A complex array is `(2, ..., frames)`,
real parts and imaginary ones, so that every operation runs along the frames.
"""

from typing import Any

import numpy as np

from interpreter.ir.types import Array

_BLOCK_VALUES = 1 << 16
"""So many samples go through all passes together, within the second-level cache."""


class RealTransform:
    """The Fourier transform of real samples, for a length that is a power of two, from 4.

    Spectra have real and imaginary parts by turns.
    """

    def __init__(self, length: int, dtype: np.dtype[Any]) -> None:
        self._length = length
        self._dtype = dtype
        self._wide = np.dtype(f"i{2 * dtype.itemsize}")
        self._bits = 8 * dtype.itemsize - 1
        self._points = length // 2
        fours, twos = divmod(self._points.bit_length() - 1, 2)
        self._radices = [4] * fours + [2] * twos
        self._order = np.arange(self._points).reshape(self._radices[::-1]).T.ravel()
        turns = -2 * np.pi * np.arange(self._points) / self._points
        splits = -np.pi * (np.arange(1, self._points // 2 + 1) / self._points + 0.5)
        self._twiddles = {sign: self._on_circle(sign * turns) for sign in (1, -1)}
        self._splits = {sign: self._on_circle(sign * splits) for sign in (1, -1)}

    def forward(self, frames: Array) -> Array:
        """Along the last axis, which is padded with zeros."""
        return self._in_blocks(frames, self._length, inverse=False)

    def inverse(self, spectra: Array) -> Array:
        return self._in_blocks(spectra, self._length + 2, inverse=True)

    def _in_blocks(self, values: Array, size: int, *, inverse: bool) -> Array:
        result = np.empty((*values.shape[:-1], self._length + 2 * (not inverse)), self._dtype)
        results = result.reshape(-1, result.shape[-1])
        block = max(_BLOCK_VALUES // size, 1)
        lines = values.reshape(len(results), values.shape[-1])
        for start in range(0, len(lines), block):
            part = lines[start : start + block]
            padded = np.zeros((size, len(part)), self._dtype)
            padded[: part.shape[1]] = part.T
            x = padded.reshape(-1, 2, len(part)).swapaxes(0, 1)
            x = self._complex(self._joined(x), -1) if inverse else self._split(self._complex(x, 1))
            results[start : start + block] = x.swapaxes(0, 1).reshape(-1, len(part)).T
        return result

    def _complex(self, x: Array, sign: int) -> Array:
        """Decimation in time. Sums are made in the narrow type, and wrap as the reference's do."""
        x = x[:, self._order]
        size = 1
        for radix in reversed(self._radices):
            x = self._divided(x, radix).reshape(2, -1, radix, size, x.shape[-1])
            steps = np.arange(size) * (self._points // (size * radix))
            a, b, *more = (
                self._product(x[:, :, k], self._twiddles[sign][:, k * steps]) if k else x[:, :, 0] for k in range(radix)
            )
            if more:
                (c, d) = more
                even = a + c
                odd = b + d
                across = a - c
                turned = (b - d)[::-1]
                turned[(1 + sign) // 2] *= -1  # times -i, or i
                parts = [even + odd, across + turned, even - odd, across - turned]
            else:
                parts = [a + b, a - b]
            x = np.stack(parts, axis=2)
            size = size * radix
        return x.reshape(2, self._points, -1)

    def _split(self, x: Array) -> Array:
        """Turns the transform of the even and odd samples, taken as complex numbers, into that of the real samples."""
        even, odd = self._mirrored(x, 1)
        real, imaginary = self._divided(x[:, 0], 2)
        half = self._points // 2
        result = np.zeros((2, self._points + 1, x.shape[-1]), self._dtype)
        result[0, 0], result[0, -1] = real + imaginary, real - imaginary
        # C makes these sums in an int, and halves them before it narrows them.
        even, odd = even.astype(np.int32), odd.astype(np.int32)
        result[:, 1 : half + 1] = even + odd >> 1
        result[:, -2 : -half - 2 : -1] = _conjugate(even - odd) >> 1
        return result

    def _joined(self, spectrum: Array) -> Array:
        """The reverse of `_split`."""
        result = np.empty((2, self._points, spectrum.shape[-1]), self._dtype)
        half = self._points // 2
        first, last = spectrum[0, 0], spectrum[0, -1]
        result[:, 0] = self._divided(np.stack([first + last, first - last]), 2)
        even, odd = self._mirrored(spectrum[:, :-1], -1)
        result[:, 1 : half + 1] = even + odd
        result[:, : -half - 1 : -1] = _conjugate(even - odd)
        return result

    def _mirrored(self, x: Array, sign: int) -> tuple[Array, Array]:
        """For points 1 to the middle: half the sums with their mirrors' conjugates, and the differences, turned."""
        half = self._points // 2
        low, high = self._divided(x[:, 1 : half + 1], 2), self._divided(_conjugate(x[:, : -half - 1 : -1]), 2)
        return low + high, self._product(low - high, self._splits[sign])

    def _on_circle(self, angles: Array) -> Array:
        points = np.floor(0.5 + ((1 << self._bits) - 1) * np.stack([np.cos(angles), np.sin(angles)]))
        return np.asarray(points, self._wide)[..., None]

    def _divided(self, x: Array, divisor: int) -> Array:
        return self._rounded(np.multiply(x, ((1 << self._bits) - 1) // divisor, dtype=self._wide))

    def _product(self, x: Array, factors: Array) -> Array:
        x = x.astype(self._wide)
        product, crossed = x * factors[0], x * factors[1]
        product[0] -= crossed[1]
        product[1] += crossed[0]
        return self._rounded(product)

    def _rounded(self, products: Array) -> Array:
        products += 1 << self._bits - 1
        products >>= self._bits
        return products.astype(self._dtype)


def _conjugate(x: Array) -> Array:
    return np.stack([x[0], -x[1]])
