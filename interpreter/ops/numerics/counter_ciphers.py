"""Philox and Threefry (Salmon et al., 2011): random words as a function of a key and a counter, all uint32."""

from collections.abc import Sequence

import numpy as np

from interpreter.ir.types import Array


def philox(key: Sequence[Array], counter: Sequence[Array]) -> Array:
    """Philox-4x32-10. The four words lie along a new last axis."""
    first, second = key
    a, b, c, d = counter
    for _ in range(10):
        a_low, a_high = halves(a.astype(np.uint64) * 0xD2511F53)
        c_low, c_high = halves(c.astype(np.uint64) * 0xCD9E8D57)
        a = c_high ^ b ^ first
        b = c_low
        c = a_high ^ d ^ second
        d = a_low
        first, second = first + 0x9E3779B9, second + 0xBB67AE85
    return np.stack(np.broadcast_arrays(a, b, c, d), axis=-1)


def threefry(key: Sequence[Array], counter: Sequence[Array]) -> Array:
    """Threefry-2x32-20. The two words lie along a new last axis."""
    schedule = [*key, key[0] ^ key[1] ^ 0x1BD11BDA]
    a, b = counter[0] + key[0], counter[1] + key[1]
    for injection in range(1, 6):
        for bits in (13, 15, 26, 6) if injection % 2 else (17, 29, 16, 24):
            a = a + b
            b = (b << bits | b >> 32 - bits) ^ a
        a, b = a + schedule[injection % 3], b + schedule[(injection + 1) % 3] + injection
    return np.stack([a, b], axis=-1)


def halves(wide: Array) -> tuple[Array, Array]:
    """The low and the high words of uint64."""
    return wide.astype(np.uint32), (wide >> 32).astype(np.uint32)
