"""Calls numpy kernels, checks their results, and turns their exceptions into errors of the model or its rows."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from interpreter.errors import ModelError, RowError
from interpreter.ir.graph import Node
from interpreter.ir.types import Array, DType, Shape
from interpreter.limits import Limits
from interpreter.ops.contract.batching import EveryRowFails
from interpreter.ops.contract.binding import KERNEL_FAULTS, configure, infer
from interpreter.ops.contract.context import DATA_DEPENDENT, NeedsValue, Op, Rows
from interpreter.trace.rows import compact, group, merge, row_at, take

_CACHED_KERNELS = 256
_CACHED_VALUE_BYTES = 1024


def located(error: ModelError, node: Node) -> ModelError:
    """The same error, saying which of the file's operators it is about."""
    if isinstance(error, RowError):
        return RowError({row: f"{node}: {reason}" for row, reason in error.reasons.items()})
    return type(error)(f"{node}: {error}")


class Kernel:
    """A node configured for operands of one shape."""

    def __init__(self, op: Op, limits: Limits) -> None:
        self.inferred = inferred = infer(op)
        self._results = list(zip(inferred.shapes, inferred.dtypes or ()))
        for shape, dtype in self._results:
            limits.check_tensor(op.node.name, shape, dtype.numpy.itemsize)
        self._execute = configure(op)

    def __call__(self, operands: Sequence[Rows | None], count: int) -> Sequence[Rows]:
        try:
            outcome = self._execute(*operands)
        except EveryRowFails as failure:
            raise RowError(dict.fromkeys(range(count), str(failure))) from None
        except KERNEL_FAULTS as fault:
            raise ModelError(f"its kernel failed ({type(fault).__name__}: {fault})") from fault
        results = outcome if isinstance(outcome, tuple) else (outcome,)
        if len(results) != len(self._results):
            raise ModelError(f"its kernel gave {len(results)} results, not {len(self._results)}")
        for rows, (shape, dtype) in zip(results, self._results):
            _check_result(rows, shape, dtype, count)
        return results


def _check_result(rows: Rows, shape: Shape, dtype: DType, count: int) -> None:
    """Later kernels, generated code among them, rely on the rule having told the truth."""
    first = row_at(rows, 0)
    if isinstance(rows, list) or DATA_DEPENDENT in shape:
        fits = DATA_DEPENDENT in shape and first.ndim == len(shape)
    else:
        fits = first.shape == shape
    if not fits or len(rows) not in (1, count) or (first.dtype != dtype.numpy and dtype is not DType.RESOURCE):
        found = f"{len(rows)} rows of {first.dtype}{list(first.shape)}"
        raise ModelError(f"its kernel gave {found}, where {count} of {dtype}{list(shape)} were due")


class GroupedKernel:
    """A node that cannot be configured ahead: rows run in groups that agree in shapes and in the values it asks for."""

    def __init__(self, op: Op, limits: Limits) -> None:
        self._op = op
        self._limits = limits
        self._asked: set[int] = set()
        self._kernels: dict[Hashable, Kernel] = {}
        self.macs = 0
        """Of the latest call, over all its rows."""

    def __call__(self, operands: Sequence[Rows | None], count: int) -> Sequence[Rows]:
        while True:
            try:
                return self._run_groups(operands, count)
            except NeedsValue:
                continue  # `_asked` has grown, and the groups with it

    def _run_groups(self, operands: Sequence[Rows | None], count: int) -> Sequence[Rows]:
        self.macs = 0
        differing = [
            (at, rows)
            for at, rows in enumerate(operands)
            if rows is not None and (isinstance(rows, list) or (at in self._asked and len(rows) > 1))
        ]
        if not differing:
            return self._run(operands, count)
        groups = group(tuple(self._key(at, row_at(rows, row)) for at, rows in differing) for row in range(count))
        parts = []
        failures = dict[int, str]()
        for indices in groups:
            try:
                parts.append(self._run([None if x is None else take(x, indices) for x in operands], len(indices)))
            except RowError as error:
                failures |= error.renumbered(indices.tolist()).reasons
        if failures:
            raise RowError(failures)
        return [merge(list(zip(groups, results)), count) for results in zip(*parts)]

    def _key(self, position: int, row: Array) -> Hashable:
        if position not in self._asked:
            return row.shape, row.dtype
        return row.shape, tuple(row.reshape(-1).tolist()) if row.dtype.hasobject else row.tobytes()

    def _run(self, operands: Sequence[Rows | None], count: int) -> Sequence[Rows]:
        try:
            kernel = self._kernel([None if rows is None else row_at(rows, 0) for rows in operands])
            results = kernel(operands, count)
        except RowError:
            raise
        except ModelError as error:
            raise RowError(dict.fromkeys(range(count), str(error))) from error
        self.macs += kernel.inferred.macs * count
        return [compact(rows) if isinstance(rows, list) else rows for rows in results]

    def _kernel(self, sample: list[Array | None]) -> Kernel:
        key = tuple(None if row is None else self._key(at, row) for at, row in enumerate(sample))
        if (kernel := self._kernels.get(key)) is not None:
            return kernel
        operands = [
            None
            if tensor is None or row is None
            else tensor.specialized(row.shape, np.array(row) if at in self._asked else tensor.stored)
            for at, (tensor, row) in enumerate(zip(self._op.operands, sample))
        ]
        try:
            kernel = Kernel(replace(self._op, operands=operands), self._limits)
        except NeedsValue as need:
            self._asked.add(operands.index(need.tensor))
            raise
        if (
            sum(row.nbytes for at, row in enumerate(sample) if row is not None and at in self._asked)
            <= _CACHED_VALUE_BYTES
        ):
            if len(self._kernels) >= _CACHED_KERNELS:
                del self._kernels[next(iter(self._kernels))]
            self._kernels[key] = kernel
        return kernel
