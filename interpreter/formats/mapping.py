"""A file's content without a copy, so that all processes share it and none reads more of it than it uses."""

import io
import mmap
import os
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

Content: TypeAlias = bytes | memoryview | mmap.mmap

LEAST_MAPPED_BYTES = 8 << 20
"""A smaller file is read, after which it may be overwritten."""


def file_content(path: Path) -> Content:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size >= LEAST_MAPPED_BYTES:
            try:
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            except OSError:
                pass  # not every file system can
        return file.read()


def as_file(content: Content) -> BinaryIO:
    return io.BufferedReader(_ViewFile(memoryview(content)))


class _ViewFile(io.RawIOBase):
    """`io.BytesIO` would copy."""

    def __init__(self, view: memoryview) -> None:
        self._view = view
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, len(self._view))[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        piece = self._view[self._at : self._at + len(buffer)]
        buffer[: len(piece)], self._at = piece, self._at + len(piece)
        return len(piece)
