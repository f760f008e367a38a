"""A file's content without a copy, so that all processes share it and none reads more of it than it uses."""

import io
import mmap
import os
from pathlib import Path
from typing import BinaryIO, TypeAlias, cast

Content: TypeAlias = bytes | mmap.mmap

_LEAST_MAPPED_BYTES = 8 << 20
"""A smaller file is read, after which it may be overwritten."""


def file_content(path: Path) -> Content:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size >= _LEAST_MAPPED_BYTES:
            try:
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            except OSError:
                pass  # not every file system can
        return file.read()


def as_file(content: Content) -> BinaryIO:
    return io.BytesIO(content) if isinstance(content, bytes) else cast(BinaryIO, _MappedFile(content))


class _MappedFile:
    """A mapping reads like a file, but does not say that it can seek."""

    def __init__(self, content: mmap.mmap) -> None:
        self.read, self.seek, self.tell = content.read, content.seek, content.tell

    def seekable(self) -> bool:
        return True
