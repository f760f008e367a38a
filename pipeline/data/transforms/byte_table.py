"""Normalizes and quantizes 8-bit pixels with one look-up, in a table of the result for each of the 256 values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from interpreter import RowError, TensorSpec
from interpreter.ir.types import Array
from pipeline.data.forms import Misfit
from pipeline.data.transforms.numbers import encoded

_PIECE = 1 << 15
"""Values that are looked up at a time: numpy widens their indices to 8 bytes, which then stay in the cache."""


@dataclass(frozen=True)
class ByteTable:
    entries: Array
    """Channel after channel."""
    clipped: Array | None
    """For each entry, whether it was clipped. None if no entry was."""
    offsets: Array
    """Where the entries start for each value of a piece."""

    @classmethod
    def of(
        cls, meaning: Callable[[Array], Array], dtype: np.dtype[Any], channels: int, spec: TensorSpec
    ) -> Self | None:
        """`meaning` gives the real values of bytes whose channels are last. None if some byte is turned down."""
        every_byte = np.arange(256, dtype=np.uint8).view(dtype).repeat(channels).reshape(256, channels)
        try:
            real = meaning(every_byte).T.ravel()
            entries, clipped = encoded(real, spec, are_codes=False)
        except (Misfit, RowError):
            return None
        is_clipped = spec.quantization.unclipped_codes(real, 1) != entries if spec.quantization and clipped else None
        return cls(entries, is_clipped, np.tile(256 * np.arange(channels), max(_PIECE // channels, 1)))

    def __call__(self, values: Array) -> tuple[Array, int]:
        """The entries for bytes whose channels are last, and how many were clipped."""
        if self.entries.nbytes == 256:
            return self._translated(values)
        flat = values.reshape(-1).view(np.uint8)
        step = len(self.offsets)
        clipped = 0
        results = np.empty(flat.size, self.entries.dtype)
        for start in range(0, flat.size, step):
            indices = flat[start : start + step] + self.offsets[: flat.size - start]
            self.entries.take(indices, out=results[start : start + step], mode="wrap")  # "raise" would copy `out`
            if self.clipped is not None:
                clipped += int(np.count_nonzero(self.clipped.take(indices)))
        return results.reshape(values.shape), clipped

    def _translated(self, values: Array) -> tuple[Array, int]:
        """Maps bytes to bytes through one table, which Python does three times as fast as numpy.

        The usual table only adds a number, as from pixels to int8 codes. That is faster still as an addition.
        """
        table = self.entries.view(np.uint8)
        if self.clipped is None and (np.diff(table) == 1).all():
            return (values.view(np.uint8) + table[0]).view(self.entries.dtype), 0
        content = bytearray(np.ascontiguousarray(values).data)
        results = np.frombuffer(content.translate(self.entries.tobytes()), self.entries.dtype).reshape(values.shape)
        return results, 0 if self.clipped is None else content.translate(self.clipped.tobytes()).count(1)
