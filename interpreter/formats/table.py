"""Reads a flatbuffer's table by the numbers of its fields, where no generated binding covers it."""

import struct
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from interpreter.ir.types import Array


@dataclass(frozen=True)
class Table:
    """Raises `ValueError` for an offset that leaves the buffer; the flatbuffers package would wrap or cut it."""

    content: bytes
    position: int

    @classmethod
    def root(cls, content: bytes) -> Self:
        return cls(content, cls(content, 0)._follow(0))

    def last_field(self) -> int:
        """The number of the last field that is stored, or -1."""
        offsets = self._offsets()
        return next((field for field in reversed(range(len(offsets))) if offsets[field]), -1)

    def scalar(self, field: int, code: str) -> Any:
        """`code` is `struct`'s. An absent field is zero."""
        return self._read(code, at) if (at := self._place(field)) else 0

    def vector(self, field: int, dtype: str) -> Array:
        if not (at := self._place(field)):
            return np.empty(0, dtype)
        start = self._follow(at)
        return np.frombuffer(self.content, dtype, self._read("I", start), start + 4)

    def text(self, field: int) -> str:
        return self.vector(field, "u1").tobytes().decode(errors="replace")

    def table(self, field: int) -> "Table | None":
        return Table(self.content, self._follow(at)) if (at := self._place(field)) else None

    def tables(self, field: int) -> list["Table"]:
        if not (count := len(self.vector(field, "<u4"))):
            return []
        first = self._follow(self._place(field)) + 4
        return [Table(self.content, self._follow(first + 4 * index)) for index in range(count)]

    def _offsets(self) -> tuple[int, ...]:
        start = self.position - self._read("i", self.position)
        size = self._read("H", start)
        if size < 4 or start + size > len(self.content):
            raise ValueError("a table has no list of fields")
        return struct.unpack_from(f"<{size // 2 - 2}H", self.content, start + 4)

    def _place(self, field: int) -> int:
        offsets = self._offsets()
        return self.position + offsets[field] if field < len(offsets) and offsets[field] else 0

    def _follow(self, at: int) -> int:
        return at + int(self._read("I", at))

    def _read(self, code: str, at: int) -> Any:
        if not 0 <= at <= len(self.content) - struct.calcsize(code):
            raise ValueError("an offset points outside the buffer")
        return struct.unpack_from(f"<{code}", self.content, at)[0]
