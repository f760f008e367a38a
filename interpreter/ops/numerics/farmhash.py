"""FarmHash's Fingerprint64 of many keys of one length at once. Its arithmetic wraps at 64 bits."""

import numpy as np

from interpreter.ir.types import Array

_K0 = 0xC3A5C85C97CB3127
_K1 = 0xB492B66FBE98F273
_K2 = 0x9AE16A3B2F90404F
_SEED = 81


def fingerprint64(keys: Array) -> Array:
    """`keys` is uint8, with one key of at least 4 bytes along the last axis."""
    length = keys.shape[-1]
    if length > 64:
        return _of_blocks(keys)
    factor = _K2 + 2 * length
    if length < 8:
        return _folded(length + (_word(keys, 0, 4) << 3), _word(keys, -4, 4), factor)
    if length <= 16:
        head = _word(keys, 0) + _K2
        tail = _word(keys, -8)
        return _folded(_rotated(tail, 37) * factor + head, (_rotated(head, 25) + tail) * factor, factor)
    head = _word(keys, 0) * (_K1 if length <= 32 else _K2)
    partial, digest = _of_four(head, _word(keys, 8), _word(keys, -8) * factor, _word(keys, -16) * _K2, _K2, factor)
    if length <= 32:
        return digest
    third = (partial + _word(keys, -32)) * factor
    fourth = (digest + _word(keys, -24)) * factor
    return _of_four(_word(keys, 16) * factor, _word(keys, 24), third, fourth, head, factor)[1]


def _word(keys: Array, start: int, size: int = 8) -> Array:
    start %= keys.shape[-1]
    return np.ascontiguousarray(keys[..., start : start + size]).view(f"<u{size}")[..., 0].astype(np.uint64, copy=False)


def _rotated(x: Array, bits: int) -> Array:
    return (x >> bits) | (x << (64 - bits))


def _mixed(x: Array) -> Array:
    return np.asarray(x ^ (x >> 47))


def _folded(low: Array, high: Array, factor: Array | int) -> Array:
    """128 bits into 64."""
    return _mixed((high ^ _mixed((low ^ high) * factor)) * factor) * factor


def _of_four(a: Array, b: Array, c: Array, d: Array, salt: Array | int, factor: int) -> tuple[Array, Array]:
    partial = _rotated(a + b, 43) + _rotated(c, 30) + d
    return partial, _folded(partial, a + _rotated(b + salt, 18) + c, factor)


def _absorbed(words: list[Array], a: Array, b: Array) -> tuple[Array, Array]:
    """Four words into a pair of states."""
    first = a + words[0]
    total = first + words[1] + words[2]
    return total + words[3], _rotated(b + first + words[3], 21) + _rotated(total, 44) + first


def _of_blocks(keys: Array) -> Array:
    """Blocks of 64 bytes, of which the last ends with the key, overlaps the one before and is mixed in harder."""
    length = keys.shape[-1]
    zero = np.zeros(keys.shape[:-1], np.uint64)
    x, y = (zero + _SEED) * _K2 + _word(keys, 0), (zero + _SEED) * _K1 + 113
    z = _mixed(y * _K2 + 113) * _K2
    v = (zero, zero)
    w = (zero, zero)
    factor = zero + _K1
    weight = 1
    for start in (*range(0, length - 64, 64), -64):
        if start < 0:
            factor = factor + ((z & 0xFF) << 1)
            weight = 9
            carried = w[0] + (length - 1) % 64
            v = (v[0] + carried, v[1])
            w = (carried + v[0], w[1])
        words = [_word(keys, start + offset) for offset in range(0, 64, 8)]
        x, y, z = (
            _rotated(z + w[0], 33) * factor,
            _rotated(y + v[1] + words[6], 42) * factor + v[0] * weight + words[5],
            (_rotated(x + y + v[0] + words[1], 37) * factor) ^ (w[1] * weight),
        )
        v = _absorbed(words[:4], v[1] * factor, z + w[0])
        w = _absorbed(words[4:], x + w[1], y + words[2])
    return _folded(_folded(v[0], w[0], factor) + _mixed(y) * _K0 + z, _folded(v[1], w[1], factor) + x, factor)
