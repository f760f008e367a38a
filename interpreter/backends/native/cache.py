"""Compiled code on disk. It only ever saves time: whatever goes wrong here ends in compiling again."""

import contextlib
import hashlib
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

CACHE_VARIABLE = "CIRCLEVAL_CACHE_DIR"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@dataclass(frozen=True)
class CodeCache:
    folder: Path | None

    @classmethod
    def from_environment(cls) -> Self:
        if chosen := os.environ.get(CACHE_VARIABLE):
            return cls(Path(chosen) / "native")
        usual = os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
        home = Path(os.environ.get("XDG_CACHE_HOME") or usual)
        return cls(home / "circleval" / "native" if home.is_absolute() else None)

    def read(self, key: str) -> bytes | None:
        """None if the entry is missing or damaged."""
        if self.folder is None:
            return None
        try:
            entry = (self.folder / key).read_bytes()
        except OSError:
            return None
        content = entry[_CHECKSUM_BYTES:]
        return content if entry[:_CHECKSUM_BYTES] == _checksum(key, content) else None

    def write(self, key: str, content: bytes) -> None:
        """An entry appears whole or not at all, so any number of processes may write and read it at once."""
        if self.folder is None:
            return
        with contextlib.suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor, draft = tempfile.mkstemp(dir=self.folder, prefix=".")
            try:
                with open(descriptor, "wb") as file:
                    file.write(_checksum(key, content) + content)
                os.replace(draft, self.folder / key)
            finally:
                Path(draft).unlink(missing_ok=True)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
