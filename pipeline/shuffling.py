"""Orders that look random, and that are the same on every machine and with every release of numpy."""

import numpy as np

from interpreter.ir.types import Array

_FEISTEL_ROUNDS = 6
_FIRST_STAGE = 256, 2048
"""The first stage has 1/48 of the rows, within these bounds. Each further stage makes all the intervals wider."""
_STAGE_GROWTH = 1.5


def mixed(numbers: Array) -> Array:
    """For each whole number, 64 bits that look random, by SplitMix64. Different numbers get different ones."""
    bits = (np.asarray(numbers).astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(bits ^ (bits >> np.uint64(31)))


def shuffled(numbers: Array) -> Array:
    """Like `mixed`, but with 24 bits, which a float32 holds exactly."""
    return np.asarray(mixed(numbers) >> np.uint64(40))


def drawn_rows(total: int, start: int, stop: int) -> Array:
    """Positions `start` to `stop` of a fixed shuffle of the numbers below `total`, without computing the rest.

    A Feistel network permutes all the numbers that have so many bits. A result of `total` or more goes through it
    again.
    """
    half = np.uint64(max(1, ((total - 1).bit_length() + 1) // 2))
    mask = (np.uint64(1) << half) - np.uint64(1)
    rows = np.arange(start, stop, dtype=np.uint64)
    outside = np.arange(len(rows))
    while outside.size:
        left, right = rows[outside] >> half, rows[outside] & mask
        for turn in range(_FEISTEL_ROUNDS):
            left, right = right, left ^ (mixed(right + np.uint64(turn << 32)) & mask)
        rows[outside] = left << half | right
        outside = outside[rows[outside] >= total]
    return rows.astype(np.int64)


def stages_of(total: int) -> list[int]:
    """After how many of the drawn rows `--until-decided` looks at the gates. The last is `total`."""
    stages = [min(max(total // 48, _FIRST_STAGE[0]), _FIRST_STAGE[1])]
    while stages[-1] < total:
        stages.append(round(stages[-1] * _STAGE_GROWTH))
    return [*stages[:-1], total]
