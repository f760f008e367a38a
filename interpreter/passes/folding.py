"""Computes ahead of time what does not depend on the data, with the kernels that would have run."""

import math

from interpreter.errors import ModelError
from interpreter.ir.graph import Node, Value
from interpreter.ir.types import DType
from interpreter.ops.contract.binding import infer
from interpreter.ops.contract.context import NeedsValue
from interpreter.ops.contract.registry import is_pure
from interpreter.passes.rewriter import Rewriter
from interpreter.passes.rule import rule
from interpreter.trace.folding import folded

MAX_GROWTH_BYTES = 1 << 16
"""How much one rewrite may grow the model. It keeps float16 and quantized weights as small as they came."""

_NO_CONSTANTS = (DType.MXFP4, DType.MXINT8, DType.VARIANT)


@rule(exact=True)
def fold_constants(node: Node, edit: Rewriter) -> bool:
    """A node whose inputs are all constant becomes its results."""
    if not all(value is None or (value.is_constant and value.sparsity is None) for value in node.inputs):
        return False
    return _fold(node, edit)


@rule("SHAPE", "RANK", exact=True)
def fold_shapes(node: Node, edit: Rewriter) -> bool:
    """The shape or rank of a tensor that depends on no free dimension."""
    return _fold(node, edit)


def _grows(node: Node, sizes: list[int]) -> bool:
    freed = sum(
        value.stored.nbytes for value in node.inputs if value and value.stored is not None and value.use_count == 1
    )
    added = sum(size * value.type.dtype.numpy.itemsize for size, value in zip(sizes, node.outputs))
    return added > freed + MAX_GROWTH_BYTES


def _fold(node: Node, edit: Rewriter) -> bool:
    if not is_pure(node) or edit.is_unused(node) or any(map(edit.holds_state, node.outputs)):
        return False
    if any(edit.facts.target.minds_storage(*use) for value in node.outputs for use in value.uses):
        return False
    if _grows(node, [value.type.size for value in node.outputs]) or (op := edit.facts.bound(node)) is None:
        return False
    # A file cannot tell an empty constant from a tensor that is computed.
    inferred = infer(op)
    sizes = [math.prod(max(dim, 0) for dim in shape) for shape in inferred.shapes]
    if 0 in sizes or _grows(node, sizes) or any(value.type.dtype in _NO_CONSTANTS for value in node.outputs):
        return False
    try:
        results = folded(op, inferred, [value.stored if value else None for value in node.inputs], edit.facts.limits)
    except (ModelError, NeedsValue):
        return False  # running the model will tell
    for value, data in zip(node.outputs, results):
        constant = Value(value.name, value.type.with_shape(data.shape), data)
        edit.bypass(value, constant)
        constant.type = constant.type.with_shape(data.shape)
    return True
