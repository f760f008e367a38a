"""Removes or merges casts and quantizations where that loses nothing."""

import numpy as np

from interpreter.ir.graph import Node, Value
from interpreter.ir.types import DType
from interpreter.ops.contract.registry import is_pure
from interpreter.passes.operators import is_float, operand, optional, same_encoding
from interpreter.passes.rewriter import Rewriter
from interpreter.passes.rule import rule

_CODES = (DType.INT8, DType.UINT8, DType.INT16)


def _accepted(node: Node, edit: Rewriter) -> bool:
    return is_pure(node) and edit.facts.rank(node.outputs[0]) is not None


@rule("CAST", "QUANTIZE", exact=True)
def remove_identity_conversions(node: Node, edit: Rewriter) -> bool:
    """A cast or a requantization to the type that its input has."""
    x = optional(node, 0)
    if x is None or len(node.outputs) != 1 or not same_encoding(x, node.outputs[0]) or not _accepted(node, edit):
        return False
    return (node.op == "CAST" or x.type.is_quantized) and edit.bypass(node.outputs[0], x)


@rule("CAST", exact=True)
def merge_casts(node: Node, edit: Rewriter) -> bool:
    """A cast to a wider type of the same kind, then another cast, is one cast."""
    inner = edit.producer(optional(node, 0), "CAST")
    if inner is None or not _accepted(node, edit):
        return False
    x = operand(inner, 0)
    result = node.outputs[0]
    types = [value.type for value in (x, inner.outputs[0], result)]
    if any(kind.is_quantized or kind.dtype.value != kind.dtype.numpy.name for kind in types):
        return False
    source, middle, target = (kind.dtype.numpy for kind in types)
    through_float = source.kind in "iu" and middle.kind in "fc"
    # numpy calls int64 to float64 safe; and a float that is out of range does not wrap as an integer does.
    if not np.can_cast(source, middle) or (through_float and (source.itemsize > 4 or target != source)):
        return False
    if target == source:
        return edit.bypass(result, x)
    options = {"in_data_type": x.type.dtype, "out_data_type": result.type.dtype}
    edit.credit(edit.replace(node, "CAST", [x], options), [inner])
    return True


@rule("QUANTIZE", exact=True)
def merge_quantizations(node: Node, edit: Rewriter) -> bool:
    """Dequantizing and quantizing back is nothing, and so is a step between int8 and uint8 on the way."""
    inner = edit.producer(optional(node, 0), "DEQUANTIZE", "QUANTIZE")
    if inner is None or (x := optional(inner, 0)) is None or not is_pure(node):
        return False
    middle, result = inner.outputs[0], node.outputs[0]
    if same_encoding(x, result) and (_survives_float(x) if inner.op == "DEQUANTIZE" else _only_shifted(x, middle)):
        return _accepted(node, edit) and edit.bypass(result, x)
    from_float = inner.op == "QUANTIZE" and is_float(x) and middle.use_count == 1
    if from_float and _only_shifted(middle, result) and _accepted(node, edit):
        edit.credit(edit.replace(node, "QUANTIZE", [x]), [inner])
        return True
    return False


def _survives_float(value: Value) -> bool:
    """float32 holds each of its real values to well within half a step."""
    quantization = value.type.quantization
    if quantization is None or value.type.dtype not in _CODES:
        return False
    return 1e-30 < float(quantization.scale) < 1e30 and abs(int(quantization.zero_point)) <= 1 << 16


def _only_shifted(a: Value, b: Value) -> bool:
    """Whether they are int8 and uint8 codes for the very same real values."""
    first, second = a.type.quantization, b.type.quantization
    if {a.type.dtype, b.type.dtype} != {DType.INT8, DType.UINT8} or not (first and second):
        return False
    shift = b.type.dtype.bounds[0] - a.type.dtype.bounds[0]
    if not (first.per_tensor and second.per_tensor):
        return False
    return bool(first.scale == second.scale and first.zero_point + shift == second.zero_point)
