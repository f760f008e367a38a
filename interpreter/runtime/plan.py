"""The run loop."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from interpreter.errors import RowError
from interpreter.ir.types import Array
from interpreter.ops.contract.context import Rows, Tensor
from interpreter.runtime.timing import Stopwatch
from interpreter.trace.rows import row_at


class Step(ABC):
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]

    @abstractmethod
    def run(self, operands: list[Rows | None], count: int, stopwatch: Stopwatch) -> Sequence[Rows]: ...


def present(operands: Sequence[Rows | None]) -> list[Rows]:
    return [rows for rows in operands if rows is not None]


@dataclass(frozen=True)
class Plan:
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    constants: dict[Tensor | None, Rows | None]
    steps: Sequence[tuple[Step, Sequence[Tensor]]]
    """Each step, with the tensors that nothing needs after it."""
    slice_rows: int | None
    """How many rows to take through all the steps at a time. None if the one step is a backend's, which slices."""

    def run(self, inputs: Sequence[Rows], count: int, stopwatch: Stopwatch) -> list[Rows]:
        live = self.constants.copy()
        live.update(zip(self.inputs, inputs))
        for step, dead in self.steps:
            live.update(zip(step.outputs, step.run([live[tensor] for tensor in step.inputs], count, stopwatch)))
            for tensor in dead:
                del live[tensor]
        return present([live[tensor] for tensor in self.outputs])

    def run_in_slices(self, inputs: Sequence[Rows], count: int, stopwatch: Stopwatch) -> list[Rows]:
        """Runs the plan as an entry point: each result has all `count` rows, in its own memory."""
        if self.slice_rows is None:
            return self.run(inputs, count, stopwatch)
        slices = -(-count // self.slice_rows)
        spans = list(pairwise(count * at // slices for at in range(slices + 1)))
        parts = []
        failures = dict[int, str]()
        with np.errstate(all="ignore"):
            for start, end in spans:
                try:
                    parts.append(self.run([rows[start:end] for rows in inputs], end - start, stopwatch))
                except RowError as error:
                    failures |= error.renumbered(range(start, end)).reasons
        if failures:
            raise RowError(failures)
        if len(parts) == 1 < count:
            return [rows if _is_fresh(rows, [*inputs, *parts[0]]) else _joined([rows], spans) for rows in parts[0]]
        return [_joined(pieces, spans) for pieces in zip(*parts)]


def _is_fresh(rows: Rows, ends: Sequence[Rows]) -> bool:
    """Whether a kernel has made it for these rows, and none of the plan's other `ends` is or views it."""
    is_own = isinstance(rows, np.ndarray) and len(rows) > 1 and rows.flags.owndata and rows.flags.c_contiguous
    return is_own and sum(end is rows or getattr(end, "base", None) is rows for end in ends) == 1


def _joined(pieces: Sequence[Rows], spans: Sequence[tuple[int, int]]) -> Rows:
    """The slices of one result, in fresh memory: a kernel's result may be a view of an input or of a weight."""
    first = row_at(pieces[0], 0)
    if all(isinstance(piece, np.ndarray) and piece.shape[1:] == first.shape for piece in pieces):
        whole: Array = np.empty((spans[-1][1], *first.shape), first.dtype)
        for piece, (start, end) in zip(pieces, spans):
            whole[start:end] = piece
        return whole
    return [row_at(piece, at).copy() for piece, (start, end) in zip(pieces, spans) for at in range(end - start)]
