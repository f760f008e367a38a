"""Tells contents apart, several times as fast as a cryptographic hash. It guards against accidents only."""

import hashlib
import zlib

import numpy as np

from interpreter.ir.types import Array

DIGEST_BYTES = hashlib.sha256().digest_size
_PIECE_BYTES = 1 << 16


def digest(name: str, content: Array) -> bytes:
    raw = np.ascontiguousarray(content).reshape(-1).view(np.uint8).data
    sums = [zlib.crc32(raw[at : at + _PIECE_BYTES]) for at in range(0, len(raw), _PIECE_BYTES)]
    return hashlib.sha256(f"{name} {len(raw)} {sums}".encode()).digest()
