"""Keeps compiled code and packed weights on disk. They are made once on a machine, and every process maps them.

The cache only saves time and memory. After any fault, the process makes the entry again and keeps it in memory.
"""

import contextlib
import fcntl
import functools
import os
import stat
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from interpreter.backends.native import memory
from interpreter.backends.native.digest import DIGEST_BYTES, digest
from interpreter.backends.native.mapping import mapped
from interpreter.ir.types import Array

CACHE_VARIABLE = "CIRCLEVAL_CACHE_DIR"
LIMIT_VARIABLE = "CIRCLEVAL_CACHE_MB"
_DEFAULT_MEGABYTES = 10_000
_PATIENCE_SECONDS = 120.0
"""How long to wait for another process that is making an entry. That process may have been stopped."""
_POLL_SECONDS = 0.005

Maker: TypeAlias = Callable[[], Iterable[Array]]
"""Gives an entry's content in pieces, so that a large one is never whole in private memory."""


class Cache:
    """An entry is its content and then a digest of its name and content."""

    def __init__(self, folder: Path | None, limit: int = _DEFAULT_MEGABYTES * 10**6) -> None:
        self.folder = folder
        self._limit = limit
        self._has_grown = False
        self._in_use = WeakValueDictionary[str, Array]()

    def entry(self, key: str, make: Maker) -> Array:
        return self.entries({key: make})[key]

    def entries(self, makers: Mapping[str, Maker]) -> dict[str, Array]:
        """Aligned bytes, past which a word may be read. Processes that ask together share the work of making them."""
        found = {key: entry for key in makers if (entry := self._in_use.get(key)) is not None}
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while missing := [key for key in makers if key not in found]:
            for key in missing:
                if (entry := self._fetch(key, makers[key], time.monotonic() < deadline)) is not None:
                    found[key] = self._in_use[key] = entry
            if found.keys().isdisjoint(missing):
                time.sleep(_POLL_SECONDS)
        return found

    def evict(self) -> None:
        """Delete the least recently used entries beyond the limit. Those who have mapped one keep it."""
        if self.folder is None or not self._has_grown:
            return
        self._has_grown = False
        files = []
        with contextlib.suppress(OSError), os.scandir(self.folder) as listing:
            for file in listing:
                with contextlib.suppress(OSError):
                    status = file.stat(follow_symlinks=False)
                    files.append((status.st_mtime_ns, max(status.st_size, 512 * status.st_blocks), file.path))
        room = self._limit
        for _, size, path in sorted(files, reverse=True):
            if (room := room - size) < 0:
                with contextlib.suppress(OSError):
                    os.unlink(path)

    def _fetch(self, key: str, make: Maker, patient: bool) -> Array | None:
        """None while another process is making it."""
        if self.folder is not None:
            with contextlib.suppress(OSError):
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                _require_private(self.folder.stat())
                path = self.folder / key
                entry = self._make_if_free(path, make) if (known := _read(path)) is None else known
                if entry is not None or patient:
                    return entry
        return private(make)

    def _make_if_free(self, path: Path, make: Maker) -> Array | None:
        """The lock is on the draft, so it goes with the process, and the entry appears whole or not at all."""
        draft = path.with_name(f".{path.name}")
        with open(os.open(draft, os.O_RDWR | os.O_CREAT, 0o600), "wb") as file:
            _require_private(os.fstat(file.fileno()))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not os.path.samestat(os.fstat(file.fileno()), draft.stat()):
                    return None
            except (BlockingIOError, FileNotFoundError):
                return None
            try:
                if (entry := _read(path)) is not None:
                    draft.unlink()
                    return entry
                file.truncate()
                file.writelines(np.ascontiguousarray(piece).data for piece in make())
                file.write(bytes(DIGEST_BYTES))
                file.flush()
                entry = mapped(file.fileno(), file.tell(), DIGEST_BYTES)
                os.pwrite(file.fileno(), digest(path.name, entry), entry.size)
                draft.replace(path)
            except BaseException:
                draft.unlink(missing_ok=True)
                raise
        self._has_grown = True
        return entry


def _require_private(status: os.stat_result) -> None:
    """Entries are machine code, so whoever can write them can act as this user."""
    if status.st_uid not in (os.geteuid(), 0) or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError("another user can write to it")


def _read(path: Path) -> Array | None:
    """None if the entry is missing, damaged or not to be trusted."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        _require_private(os.fstat(file.fileno()))
        if (size := os.fstat(file.fileno()).st_size) >= DIGEST_BYTES:
            entry = mapped(file.fileno(), size, DIGEST_BYTES)
            if os.pread(file.fileno(), DIGEST_BYTES, entry.size) == digest(path.name, entry):
                with contextlib.suppress(OSError):  # a folder that is only to be read still serves
                    os.utime(file.fileno())
                return entry
    return None


def private(make: Maker) -> Array:
    """An entry in this process's own memory."""
    pieces = [np.ascontiguousarray(piece).reshape(-1).view(np.uint8) for piece in make()]
    size = sum(map(len, pieces))
    whole = memory.aligned_bytes(size + memory.OVERREAD)
    np.concatenate(pieces, out=whole[:size])
    return np.frombuffer(whole.data, np.uint8, size)  # not a slice, whose own slices would not keep it in use


def current() -> Cache:
    """The one that the environment names."""
    megabytes = os.environ.get(LIMIT_VARIABLE) or str(_DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise ValueError(f"{LIMIT_VARIABLE} is {megabytes!r}; it must be a whole number of megabytes")
    if chosen := os.environ.get(CACHE_VARIABLE):
        return _shared(Path(chosen) / "native", int(megabytes) * 10**6)
    usual = os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    home = Path(os.environ.get("XDG_CACHE_HOME") or usual)
    return _shared(home / "circleval" / "native" if home.is_absolute() else None, int(megabytes) * 10**6)


_shared = functools.cache(Cache)
