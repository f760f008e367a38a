"""A checksum inside a Parquet file, of all its other bytes. It is in the footer, where readers ignore it."""

import zlib

KEY = "circleval.checksum"
MARK = b"circleval-crc32:"
_DIGITS = 8
BLANK = MARK.decode() + "0" * _DIGITS
"""The placeholder that the footer holds under `KEY` until the file is sealed."""


def seal(content: memoryview) -> None:
    at = _place_in(content)
    assert at is not None
    content[at : at + _DIGITS] = _checksum(content, at)


def is_broken(content: memoryview) -> bool:
    """False also for a file that has no seal."""
    at = _place_in(content)
    return at is not None and content[at : at + _DIGITS] != _checksum(content, at)


def _place_in(content: memoryview) -> int | None:
    # The file ends with its footer, the footer's length, and four magic bytes.
    footer = max(0, len(content) - 8 - int.from_bytes(content[-8:-4], "little"))
    at = bytes(content[footer:]).rfind(MARK)
    return None if at < 0 else footer + at + len(MARK)


def _checksum(content: memoryview, at: int) -> bytes:
    return b"%08x" % zlib.crc32(content[at + _DIGITS :], zlib.crc32(content[:at]))
