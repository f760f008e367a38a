"""Runs the numpy kernels on CuPy arrays, where they work unchanged.

This is only tried for operators whose kernels cannot fail on a row, and behave alike in both libraries. Whether a
kernel works depends on which numpy functions it calls for the node, so each node gets a trial run with both.
"""

import cupy
import numpy as np

from interpreter.backends.cuda.lowering import Lowered, lowering
from interpreter.ir.types import Array
from interpreter.ops.contract.binding import KERNEL_FAULTS, configure
from interpreter.ops.contract.context import Op, Tensor
from interpreter.ops.contract.registry import BOOL, F32, Trait, has_trait, operators_with


@lowering(*operators_with(Trait.MOVES | Trait.JOINS))
def moving(op: Op) -> Lowered | None:
    # Positions that come with the data may be out of range, and codes that are rescaled are no longer only moved.
    data = 1 if op.node.op == "SPLIT" else 0
    moved = op.inputs if has_trait(op.node, Trait.JOINS) else [op.input(data)]
    placed = all(operand is None or operand in moved or operand.is_constant for operand in op.operands)
    alike = len({tensor.quantization for tensor in (*moved, *op.outputs)}) == 1
    return _after_trial(op, computes=False) if placed and alike else None


@lowering(*operators_with(Trait.ELEMENTWISE, without=Trait.PARTIAL), "ADD_N", "SELECT", "SELECT_V2")
def on_floats(op: Op) -> Lowered | None:
    return _after_trial(op, computes=True) if all(t.dtype in (F32, BOOL) for t in (*op.inputs, op.output)) else None


def _after_trial(op: Op, *, computes: bool) -> Lowered | None:
    execute = configure(op)
    rng = np.random.default_rng(0)
    operands = [None if tensor is None else _sample(tensor, rng) for tensor in op.operands]
    try:
        with np.errstate(all="ignore"):
            outcomes = execute(*operands), execute(*(None if x is None else cupy.asarray(x) for x in operands))
    except (*KERNEL_FAULTS, AttributeError, NotImplementedError):
        return None
    for want, got in zip(*(outcome if isinstance(outcome, tuple) else (outcome,) for outcome in outcomes)):
        if not isinstance(got, cupy.ndarray) or (got.shape, got.dtype) != (np.shape(want), np.asarray(want).dtype):
            return None
        if not np.allclose(got.get(), want, rtol=1e-5 * computes, atol=1e-6 * computes, equal_nan=True):
            return None
    return Lowered(execute, computes)


def _sample(tensor: Tensor, rng: np.random.Generator) -> Array:
    if tensor.data is not None:
        return tensor.data[None]
    numbers = rng.standard_normal((2, *tensor.shape), np.float32)
    return numbers if tensor.dtype is F32 else (numbers * 20).astype(np.int64).astype(tensor.dtype.numpy)
