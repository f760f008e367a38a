"""Finds the rows for which a WHILE will not end, long before they reach the limit of iterations.

Only some of a loop's values steer it: those that its condition reads, and those from which these are computed. If they
repeat, the loop is endless. If they are cheap to compute, they can also be run ahead without the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.contract.context import Rows, Tensor
from interpreter.trace.calls import Call, Trace
from interpreter.trace.rows import row_at, take

_CHECK_EVERY = 16


@dataclass(frozen=True)
class Steering:
    positions: list[int]
    """Among the loop's values."""
    condition: Trace
    body: Trace
    """Both take only those values, and have only the calls that lead to them."""

    @classmethod
    def of(cls, condition: Trace, body: Trace) -> Self:
        deciding, read = _leading_to(condition, condition.outputs[:1])
        positions: list[int] = []
        calls: list[Call] = []
        while (wider := _read_positions(condition, body, read)) != positions:
            positions = wider
            calls, more = _leading_to(body, [body.outputs[at] for at in positions])
            read |= more
        inputs = [[trace.inputs[at] for at in positions] for trace in (condition, body)]
        outputs = [body.outputs[at] for at in positions]
        return cls(positions, Trace(inputs[0], condition.outputs[:1], deciding), Trace(inputs[1], outputs, calls))

    @property
    def calls(self) -> list[Call]:
        return [*self.condition.all_calls(), *self.body.all_calls()]


def _read_positions(condition: Trace, body: Trace, read: set[Tensor]) -> list[int]:
    return [at for at, pair in enumerate(zip(condition.inputs, body.inputs)) if not read.isdisjoint(pair)]


def _leading_to(trace: Trace, results: Sequence[Tensor]) -> tuple[list[Call], set[Tensor]]:
    needed = set(results)
    calls = []
    for call in reversed(trace.calls):
        if not needed.isdisjoint(call.outputs):
            calls.append(call)
            needed.update(call.inputs)
    return calls[::-1], needed


class Repeats:
    """Brent's search for a cycle: each row is compared with what it was at the last power of two."""

    def __init__(self) -> None:
        self._rows: Array = np.empty(0, np.intp)
        self._values: list[Rows] = []

    def found(self, iteration: int, values: Sequence[Rows], rows: Array) -> Array | None:
        """A mask over `rows`, which ascend and only ever become fewer; None if none repeats."""
        if not iteration or iteration % _CHECK_EVERY:
            return None
        same = np.full(len(rows), iteration > _CHECK_EVERY)
        for now, before in zip(values, self._values):
            if same.any():
                kept = before if len(rows) == len(self._rows) else take(before, np.searchsorted(self._rows, rows))
                same &= _same_bits(now, kept, len(rows))
        if iteration.bit_count() == 1:
            self._rows = rows
            self._values = [[row.copy() for row in x] if isinstance(x, list) else x.copy() for x in values]
        return same if same.any() else None


def _same_bits(a: Rows, b: Rows, count: int) -> Array:
    if isinstance(a, list) or isinstance(b, list) or a.dtype.hasobject or b.dtype.hasobject:
        return np.array([_key(row_at(a, at)) == _key(row_at(b, at)) for at in range(count)])
    if (a.shape[1:], a.dtype) != (b.shape[1:], b.dtype):
        return np.zeros(1, bool)
    left, right = (np.ascontiguousarray(x).reshape(len(x), x[0].size).view(np.uint8) for x in (a, b))
    return np.asarray((left == right).all(axis=1))


def _key(row: Array) -> object:
    return row.shape, row.tolist() if row.dtype.hasobject else row.tobytes()
