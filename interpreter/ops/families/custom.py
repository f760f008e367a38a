"""Users' own kernels for custom operators."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, overload

import numpy as np

from interpreter.errors import ModelError, RowError
from interpreter.ir.types import Array, DType, Shape
from interpreter.ops.contract.batching import EveryRowFails
from interpreter.ops.contract.context import DATA_DEPENDENT, Execute, Op, Rows, Tensor, require
from interpreter.ops.contract.custom_options import custom_options
from interpreter.ops.contract.registry import ANY, operator

_Function = TypeVar("_Function", bound=Callable[..., Any])
_RAW_OPTIONS = "raw_options"


@overload
def register_kernel(name: str, function: _Function, *, batched: bool = False, ragged: bool = False) -> _Function: ...


@overload
def register_kernel(name: str, *, batched: bool = False, ragged: bool = False) -> Callable[[_Function], _Function]: ...


def register_kernel(
    name: str, function: Callable[..., Any] | None = None, *, batched: bool = False, ragged: bool = False
) -> Callable[..., Any]:
    """Let `function` run the custom operator `name`, in the interpreters made from now on. Also a decorator.

        @register_kernel("ScaledSine")
        def scaled_sine(x, *, factor=1.0):
            return np.sin(x) * factor

    The function gets one sample of each input as a read-only array, and those of the operator's options that it has
    a parameter for. It returns an array, or a tuple of them, of the dtypes that the model declares. An exception fails
    that row alone. It may also be called on made-up inputs, to learn shapes that the model does not state.

    Args:
        name: The operator's custom code. A kernel that it already has is replaced.
        function: The kernel, which is returned as it is.
        batched: The function takes and returns many samples at once, along an extra first axis.
        ragged: The inputs' values decide the results' sizes, and not just their shapes.
    """
    if not isinstance(name, str):
        raise TypeError('register_kernel needs the name of the operator first: @register_kernel("MyOp")')
    if function is None:
        return partial(register_kernel, name, batched=batched, ragged=ragged)
    if not callable(function):
        raise TypeError(f"the kernel for {name!r} must be a function, not {function!r}")
    operator(name, dtypes=ANY, typed_by=None, custom=True)(partial(_configure, function, batched, ragged))
    return function


class _Raised(Exception):
    """The user's function raised, which is the fault of the sample that it was given."""


@dataclass(frozen=True)
class _Caller:
    """The user's function with its options bound."""

    function: Callable[..., Any]
    batched: bool
    outputs: Sequence[Tensor]

    def on_sample(self, sample: Sequence[Array | None]) -> list[Array]:
        if self.batched:
            return [rows[0] for rows in self.on_batch([None if x is None else x[None] for x in sample], 1)]
        return [_checked(result, output) for result, output in zip(self._call(sample), self.outputs)]

    def on_batch(self, operands: Sequence[Array | None], count: int) -> list[Rows]:
        results: list[Rows] = []
        for result, output in zip(self._call(operands), self.outputs):
            rows = [_checked(row, output) for row in result] if isinstance(result, list) else _checked(result, output)
            given = len(rows) if isinstance(rows, list) or rows.ndim else "a scalar in place of"
            require(given == count, f"its batched kernel gave {given} rows for {count}")
            results.append(rows)
        return results

    def _call(self, arrays: Sequence[Array | None]) -> tuple[Any, ...]:
        read_only = [None if x is None else np.broadcast_to(x, x.shape) for x in arrays]
        try:
            outcome = self.function(*read_only)
        except Exception as error:
            raise _Raised(f"its kernel raised {type(error).__name__}: {error}") from error
        results = outcome if isinstance(outcome, tuple) else (outcome,)
        require(len(results) == len(self.outputs), f"its kernel gave {len(results)} results, not {len(self.outputs)}")
        return results


def _checked(result: Any, output: Tensor) -> Array:
    """A copy, since the function may reuse its memory."""
    textual = output.dtype is DType.STRING
    array = np.array(result, object if textual else None)
    if textual:
        require(all(isinstance(item, bytes) for item in array.flat), f"its kernel must give bytes for {output.name!r}")
    elif array.dtype != output.dtype.numpy:
        given = "None" if result is None else array.dtype
        raise ModelError(f"its kernel gave {given}, but {output.name!r} is {output.dtype}; convert it with astype")
    return array


def _wanted_options(function: Callable[..., Any], op: Op) -> dict[str, Any]:
    """The options that `function` has parameters for, besides those that take the inputs."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-in functions have none
        return {}
    inputs = [None] * len(op.operands)
    try:
        taken = signature.bind_partial(*inputs).arguments
        free = [parameter for parameter in signature.parameters.values() if parameter.name not in taken]
        named = {
            parameter.name
            for parameter in free
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        }
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in free)
        stored = custom_options(op) if takes_all or named - {_RAW_OPTIONS} else {}
        options = {key: value for key, value in stored.items() if key in named or (takes_all and key not in taken)}
        if _RAW_OPTIONS in named:
            options[_RAW_OPTIONS] = bytes(op.options["data"])
        signature.bind(*inputs, **options)
    except TypeError as mismatch:
        raise ModelError(f"its kernel does not fit its {len(inputs)} inputs and its options: {mismatch}") from None
    return options


def _stated_shapes(op: Op) -> list[Shape] | None:
    """The results' shapes, if the file states them in full, and for inputs of these very shapes."""
    as_stored = all(x.shape == value.type.shape for x, value in zip(op.operands, op.node.inputs) if x and value)
    stated = all((kind.shape or kind.has_rank) and -1 not in kind.signature for kind in op.declared)
    return [kind.shape for kind in op.declared] if as_stored and stated else None


def _tried_shapes(op: Op, caller: _Caller) -> list[Shape]:
    def made_up(x: Tensor) -> Array:
        if x.is_constant:
            return x.constant()
        return np.broadcast_to(np.array(b"1" if x.dtype is DType.STRING else 1, x.dtype.numpy), x.shape)

    try:
        trial = caller.on_sample([None if x is None else made_up(x) for x in op.operands])
    except _Raised as raised:
        # Asking for the real values has the runtime configure the node anew for each sample.
        for x in filter(None, op.operands):
            x.constant()
        raise ModelError(str(raised)) from raised.__cause__
    return [result.shape for result in trial]


def _configure(function: Callable[..., Any], batched: bool, ragged: bool, op: Op) -> Execute:
    caller = _Caller(partial(function, **_wanted_options(function, op)), batched, op.outputs)
    shapes = _stated_shapes(op) or _tried_shapes(op, caller)
    if ragged:
        shapes = [(DATA_DEPENDENT,) * len(shape) for shape in shapes]
    op.returns(*shapes, dtype=[output.dtype for output in op.outputs])

    def execute(*operands: Array | None) -> Rows | tuple[Rows, ...]:
        count = max((len(x) for x in operands if x is not None), default=1)
        batch = [None if x is None else np.broadcast_to(x, (count, *x.shape[1:])) for x in operands]
        results = tuple(map(_in_shape, _run(caller, batch, count), shapes, op.outputs))
        return results[0] if len(results) == 1 else results

    return execute


def _run(caller: _Caller, batch: Sequence[Array | None], count: int) -> Sequence[Rows]:
    if caller.batched:
        try:
            return caller.on_batch(batch, count)
        except _Raised:
            pass  # each row alone shows whose fault it is
    results = []
    failures = {}
    for row in range(count):
        try:
            results.append(caller.on_sample([None if x is None else x[row, ...] for x in batch]))
        except _Raised as raised:
            failures[row] = raised
    if failures:
        first = next(iter(failures.values()))
        reasons = {row: str(raised) for row, raised in failures.items()}
        raise (RowError(reasons) if count > 1 else EveryRowFails(str(first))) from first.__cause__
    return [list(rows) for rows in zip(*results)]


def _in_shape(rows: Rows, shape: Shape, output: Tensor) -> Rows:
    ragged = DATA_DEPENDENT in shape
    for found in {row.shape for row in rows} if isinstance(rows, list) else {rows.shape[1:]}:
        if ragged:
            require(
                len(found) == len(shape), f"its kernel gave rank {len(found)} for {output.name!r}, not {len(shape)}"
            )
        else:
            remedy = "if the values decide the size, register it with ragged=True"
            require(found == shape, f"its kernel gave {list(found)} for {output.name!r}, not {list(shape)}; {remedy}")
    if ragged:
        return list(rows)
    return np.stack(rows) if isinstance(rows, list) else rows
