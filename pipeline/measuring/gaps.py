"""The arithmetic of comparing two outputs, row by row. Both sides are `(rows, values)` of real numbers."""

from typing import NamedTuple

import numpy as np

from interpreter.ir.types import Array
from pipeline.measuring.likeness import projection
from pipeline.tensors import as_floats, cache_blocks, within_rounding

TOP = 5


class Gaps(NamedTuple):
    """Each field has a number for each row. A gap is the distance between a value and the baseline's."""

    signal: Array
    """The sum of the baseline's squares."""
    candidate_signal: Array
    product: Array
    noise: Array
    """The sum of the gaps' squares."""
    total: Array
    relative: Array
    """The sum of the gaps as shares of the baseline's values, where those are not 0."""
    zeros: Array
    """How many of the baseline's values are 0."""
    baseline_projection: Array
    candidate_projection: Array
    largest: Array
    highest: Array
    """The baseline's highest value."""
    lowest: Array


def row_gaps(baseline: Array, candidate: Array) -> Gaps:
    sums = np.zeros((Gaps._fields.index("largest"), len(baseline)))
    largest = np.zeros(len(baseline))
    for rows, span in cache_blocks(*baseline.shape):
        a = as_floats(baseline[rows, span])
        b = as_floats(candidate[rows, span])
        gaps = np.abs(a - b)
        is_zero = a == 0
        with np.errstate(divide="ignore", invalid="ignore"):
            shares = np.where(is_zero, 0, gaps / np.abs(a))
        sums[:, rows] += (
            np.vecdot(a, a),
            np.vecdot(b, b),
            np.vecdot(a, b),
            np.vecdot(gaps, gaps),
            gaps.sum(axis=1),
            shares.sum(axis=1),
            is_zero.sum(axis=1, dtype=np.int32),
            projection(a, span.start),
            projection(b, span.start),
        )
        largest[rows] = np.maximum(largest[rows], gaps.max(axis=1))
    highest = baseline.max(axis=1).astype(np.float64)
    lowest = baseline.min(axis=1).astype(np.float64)
    return Gaps._make([*sums, largest, highest, lowest])


def are_close(baseline: Array, candidate: Array, peaks: Array) -> Array:
    """`within_rounding`, a block at a time."""
    is_close = np.ones(len(baseline), bool)
    for rows, span in cache_blocks(*baseline.shape):
        is_close[rows] &= within_rounding(
            as_floats(baseline[rows, span]), as_floats(candidate[rows, span]), peaks[rows]
        )
    return is_close


def part_powers(baseline: Array, candidate: Array, parts: tuple[int, ...]) -> tuple[Array, Array]:
    """The signal and the noise as `(rows, parts)`. The `parts` are lengths, which repeat along a row."""

    def powers(rows: Array) -> Array:
        pieces = np.split(rows.reshape(len(rows), -1, sum(parts)), np.cumsum(parts[:-1]), axis=2)
        return np.stack([np.einsum("rij,rij->r", piece, piece) for piece in pieces], axis=1)

    expected = as_floats(baseline)
    return powers(expected), powers(expected - candidate)


def shared_top(baseline: Array, candidate: Array) -> Array:
    """How many of the five largest values are at the same positions on both sides. A row with NaN has none."""
    first, second = _top_positions(baseline), _top_positions(candidate)
    return np.asarray(((first[:, None] == second) & (second >= 0)).sum(axis=(0, 1)))


def _top_positions(scores: Array) -> Array:
    """`(TOP, rows)`. Of equal values, those with the lower indices come first. A row with NaN has -1 throughout."""
    kind = np.result_type(scores, np.float32)
    left = np.maximum(scores, np.finfo(kind).min, dtype=kind)  # so that -inf can mark the values that are taken
    has_nan = np.isnan(left.max(axis=1))
    rows = np.arange(len(left))
    positions = []
    for _ in range(TOP):
        positions.append(best := left.argmax(axis=1))
        left[rows, best] = -np.inf
    return np.where(has_nan, -1, positions)
