"""The types of generated code's numbers and vectors."""

import struct
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Type:
    """A scalar or, with `lanes`, a vector. Integers are signed unless an operation says otherwise."""

    bits: int
    is_float: bool = False
    lanes: int = 0

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> Self:
        return cls(dtype.itemsize * 8, dtype.kind == "f")

    @property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(f"{'f' if self.is_float else 'i'}{self.bytes}")

    @property
    def bytes(self) -> int:
        """The size of one lane."""
        return self.bits // 8

    @property
    def suffix(self) -> str:
        """How an overloaded intrinsic spells it."""
        return f"{f'v{self.lanes}' if self.lanes else ''}{'f' if self.is_float else 'i'}{self.bits}"

    def times(self, lanes: int) -> "Type":
        return _shared(self.bits, self.is_float, lanes)

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        scalar = {32: "float", 64: "double"}[self.bits] if self.is_float else f"i{self.bits}"
        return f"<{self.lanes} x {scalar}>" if self.lanes else scalar

    def literal(self, number: float) -> str:
        text = "0x" + struct.pack(">d", self.numpy.type(number)).hex() if self.is_float else str(int(number))
        return f"splat ({self.times(0)} {text})" if self.lanes else text


_shared = cache(Type)
"""A routine asks for thousands of types and their names."""
BIT, INT8, INT16, INT32, INT64 = (Type(bits) for bits in (1, 8, 16, 32, 64))
FLOAT32, FLOAT64 = Type(32, True), Type(64, True)
