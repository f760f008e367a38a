"""Runs an operator's configure function: up to its shape rule (`infer`), or to the end (`configure`)."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import TypeVar

import numpy as np

from interpreter.errors import ModelError, UnsupportedError
from interpreter.ir.graph import Node
from interpreter.ir.types import Array, DType, Quantization
from interpreter.ir.verifier import MAX_RANK
from interpreter.ops.contract.context import Execute, Inferred, NeedsValue, NoIntegerKernel, Op, Rows, Tensor, require
from interpreter.ops.contract.numerics import Numerics
from interpreter.ops.contract.registry import F32, QUANTIZED, Operator, Trait, find_operator

KERNEL_FAULTS = (ArithmeticError, LookupError, TypeError, ValueError)
"""What numpy and Python raise when a kernel meets a node that no check foresaw."""

_T = TypeVar("_T")


class _RuleEnded(Exception):
    def __init__(self, inferred: Inferred) -> None:
        self.inferred = inferred


def unsupported_part(node: Node) -> str | None:
    """The operator, or operator and type, that there is no kernel for; this much needs no shapes."""
    if (entry := find_operator(node)) is None:
        return f"custom {node.label}" if node.op == "CUSTOM" else node.op
    values = node.outputs[:1] if entry.typed_by is None else node.inputs[entry.typed_by : entry.typed_by + 1]
    for value in filter(None, values):
        if value.type.dtype not in entry.dtypes and not (value.type.is_quantized and F32 in entry.dtypes):
            return f"{node.label} on {value.type.dtype}"
    return None


def infer(op: Op) -> Inferred:
    """Check the node and find its results' shapes and types. Raises `NeedsValue` if they depend on run-time data."""

    def end_rule(inferred: Inferred) -> None:
        raise _RuleEnded(inferred)

    def rule(entry: Operator, op: Op) -> Inferred:
        try:
            entry.configure(replace(op, on_returns=end_rule))
        except _RuleEnded as ended:
            _in_float_if_mixed(entry, op, ended.inferred)
            return _completed(entry, op, ended.inferred)
        raise ModelError("its kernel never said what it returns")

    def as_declared(_: Op, in_float: Inferred) -> Inferred:
        return replace(in_float, dtypes=tuple(result.dtype for result in _results(op)), simulated=True)

    return _with_float_fallback(_with_zero_scales(_entry(op.node), op), rule, as_declared)


def configure(op: Op) -> Execute:
    """The function that runs the node, which `infer` has accepted."""
    op = _with_zero_scales(_entry(op.node), op)

    def between_conversions(in_float: Op, execute: Execute) -> Execute:
        results = _results(op)

        def as_real(operand: Tensor | None, seen: Tensor | None, rows: Array) -> Array:
            if operand is None or seen is None or seen is operand:
                return rows
            return operand.real(rows) if seen.data is None else seen.data[None]

        def simulate(*arrays: Array) -> Rows | tuple[Rows, ...]:
            outcome = execute(*map(as_real, op.operands, in_float.operands, arrays))
            if isinstance(outcome, tuple):
                return tuple(map(_quantized_as, results, outcome))
            return _quantized_as(results[0], outcome)

        return simulate

    def prepare(entry: Operator, op: Op) -> Execute:
        return entry.configure(replace(op, on_returns=partial(_in_float_if_mixed, entry, op)))

    return _with_float_fallback(op, prepare, between_conversions)


def _entry(node: Node) -> Operator:
    entry = find_operator(node)
    if (part := unsupported_part(node)) or entry is None:
        raise UnsupportedError(f"there is no kernel for {part}")
    return entry


def _results(op: Op) -> list[Tensor]:
    return [*op.outputs, *(op.input(position) for position in _entry(op.node).updates(op.node))]


def _typed(entry: Operator, op: Op) -> Tensor:
    return op.output if entry.typed_by is None else op.input(entry.typed_by)


def _with_zero_scales(entry: Operator, op: Op) -> Op:
    """Where codes are due, narrow integers without a scale have the scale 0. Converters store dead tensors so."""
    bare = [x for x in op.operands if x and x.dtype in QUANTIZED and not x.is_quantized]
    if not bare or not op.outputs or not entry.traits & (Trait.PRODUCT | Trait.ELEMENTWISE):
        return op
    dynamic_range = entry.traits & Trait.PRODUCT and op.output.dtype is F32 and op.weight_mode != "weight-only"
    if not (op.output.is_quantized or dynamic_range or op.node.op == "DEQUANTIZE"):
        return op
    return replace(
        op, operands=[x and replace(x, quantization=Quantization(0)) if x in bare else x for x in op.operands]
    )


def _with_float_fallback(op: Op, attempt: Callable[[Operator, Op], _T], adapt: Callable[[Op, _T], _T]) -> _T:
    entry = _entry(op.node)
    try:
        with np.errstate(all="ignore"):
            try:
                if _typed(entry, op).dtype in entry.dtypes:
                    return attempt(entry, op)
            except NoIntegerKernel:
                pass
            operands = [operand and _in_float(operand) for operand in op.operands]
            in_float = replace(op, operands=operands, outputs=[*map(_in_float, op.outputs)], numerics=Numerics())
            try:
                return adapt(in_float, attempt(entry, in_float))
            except NeedsValue as need:
                raise NeedsValue(op.input(operands.index(need.tensor))) from None
    except NoIntegerKernel:
        types = ", ".join(str(operand.dtype) for operand in op.operands if operand)
        raise UnsupportedError(f"there is no kernel for inputs of {types}") from None
    except KERNEL_FAULTS as fault:
        raise ModelError(f"its operands or options do not fit together ({fault})") from fault


def _in_float_if_mixed(entry: Operator, op: Op, inferred: Inferred) -> None:
    """TICO leaves some tensors of a quantized model in float, with no conversion on either side."""
    typed = _typed(entry, op)
    for output, dtype in zip(op.outputs, inferred.dtypes or repeat(typed.dtype)):
        from_codes = typed.is_quantized and dtype is typed.dtype and output.dtype is F32
        if from_codes or (dtype is F32 and output.is_quantized):
            raise NoIntegerKernel


def _in_float(tensor: Tensor) -> Tensor:
    if not tensor.is_quantized:
        return tensor
    data = None if tensor.data is None else tensor.real(tensor.data)
    return replace(tensor, dtype=F32, quantization=None, stored=data)


def _quantized_as(tensor: Tensor, rows: Rows) -> Rows:
    if (quantization := tensor.quantization) is None:
        return rows
    if isinstance(rows, list):
        return [quantization.quantize(row, row.ndim, tensor.dtype) for row in rows]
    return quantization.quantize(rows, rows.ndim - 1, tensor.dtype)


def _completed(entry: Operator, op: Op, inferred: Inferred) -> Inferred:
    """Check a rule's outcome against the file, and append the state that it leaves as it was."""
    shapes = inferred.shapes
    count = len(op.outputs)
    updates = entry.updates(op.node)
    require(len(shapes) in (count, count + len(updates)), f"it has {count} results, not {len(shapes)}")
    require(all(dim >= -1 for shape in shapes for dim in shape), "its result would have a negative size")
    require(all(len(shape) <= MAX_RANK for shape in shapes), f"its result would have more than {MAX_RANK} axes")
    dtypes: Sequence[DType] = inferred.dtypes or (_typed(entry, op).dtype,) * len(shapes)
    for output, dtype in zip(op.outputs, dtypes):
        if output.dtype is not dtype:
            raise UnsupportedError(f"it gives {dtype} here, but {output.name!r} is declared as {output.dtype}")
    kept = [op.input(position) for position in updates] if len(shapes) == count else []
    return replace(
        inferred, shapes=(*shapes, *(state.shape for state in kept)), dtypes=(*dtypes, *(state.dtype for state in kept))
    )
