"""A reference to a model's content. The driver checks it, and workers open it where they are."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from interpreter import Limits
from interpreter.formats import model_bytes, model_digest
from interpreter.formats.mapping import LEAST_MAPPED_BYTES
from pipeline.errors import JobFailed, JobRefused
from pipeline.storage.location import is_uri, read_bytes

RECEIVED: dict[str, Any] = {}
"""In an actor, by SHA-256, the content of the files that its node cannot see. It lies in the node's shared memory."""


@dataclass(frozen=True)
class ModelFile:
    path: str
    sha256: str
    size: int
    stamp: tuple[int, int] | None
    """By this stamp, a process can tell that the file at `path` is the one which the driver checked."""
    content: bytes | None = field(default=None, repr=False)
    """In the driver, the bytes of a model that is no local file. They are never pickled."""

    @classmethod
    def at(cls, path: str, limits: Limits) -> Self:
        if stamp := None if is_uri(path) else _stamp(path):
            return cls(path, *model_digest(path, limits), stamp)
        return cls.holding(model_bytes(read_bytes(path) if is_uri(path) else path, limits), path)

    @classmethod
    def holding(cls, content: bytes, name: str) -> Self:
        return cls(name, *model_digest(content), None, content)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"content": None}

    @property
    def is_here(self) -> bool:
        return bool(
            self.content is not None or self.sha256 in RECEIVED or (self.stamp and _stamp(self.path) == self.stamp)
        )

    def mapped_file(self) -> os.stat_result | None:
        """The file that this process would map. Replacing it does no harm then, but writing into it does."""
        with suppress(OSError):
            return os.stat(self.path) if self.size >= LEAST_MAPPED_BYTES and isinstance(self.source(), str) else None
        return None

    def require_unwritten(self, mapped: os.stat_result) -> None:
        with suppress(OSError):
            if os.path.samestat(os.stat(self.path), mapped) and _stamp(self.path) != self.stamp:
                raise JobFailed(f"the model {self.path} was written to while the job ran; put it back, and resume")

    def source(self) -> str | bytes | memoryview:
        if not self.is_here:
            raise JobRefused(f"the model {self.path} has changed since the job began; run it again")
        if self.sha256 in RECEIVED:
            return memoryview(RECEIVED[self.sha256])
        return self.path if self.content is None else self.content


def _stamp(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return (status.st_size, status.st_mtime_ns) if os.path.isfile(path) else None
    return None
