"""Local paths and URIs alike, through `pyarrow.fs`."""

import os
import re
from pathlib import Path
from typing import Any


def is_uri(location: str) -> bool:
    return re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+://", location) is not None


def absolute(location: str, base: Path) -> str:
    return location if is_uri(location) else os.path.abspath(base / os.path.expanduser(location))


def filesystem_of(location: str) -> tuple[Any, str]:
    """The `pyarrow.fs.FileSystem` that holds `location`, and its path there. All file access goes through here."""
    import pyarrow.fs

    if not is_uri(location):
        return pyarrow.fs.LocalFileSystem(), location
    filesystem, path = pyarrow.fs.FileSystem.from_uri(location)
    return filesystem, path
