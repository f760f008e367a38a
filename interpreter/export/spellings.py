"""Rewrites builtin operators that ONE and TICO store in forms that LiteRT's kernels do not take."""

import numpy as np

from interpreter.ir.graph import Node
from interpreter.ir.types import DType, Quantization
from interpreter.ops.contract.context import Tensor
from interpreter.ops.families.padding import is_bare_code
from interpreter.passes.operators import CONVOLUTIONS, constant_ints, is_float, optional
from interpreter.passes.rewriter import Rewriter
from interpreter.passes.rule import rule
from interpreter.targets.litert_refusals import INT32_OPERANDS


@rule(*INT32_OPERANDS, exact=True)
def narrow_indices(node: Node, edit: Rewriter) -> bool:
    """Axes, sizes and bounds are int32. The largest int64, which means "to the end", becomes the largest int32."""
    inputs = list(node.inputs)
    for position in INT32_OPERANDS[node.op]:
        value = optional(node, position)
        if value and value.type.dtype is DType.INT64 and (numbers := constant_ints(value)):
            inputs[position] = edit.ints(value, np.clip(numbers, *DType.INT32.bounds).reshape(value.type.shape))
    if tuple(inputs) == node.inputs:
        return False
    edit.replace(node, node.op, inputs, node.options)
    return True


_RESULT_TYPE_OPTIONS = {"ARG_MAX": "output_type", "ARG_MIN": "output_type", "SHAPE": "out_type"}


@rule(*_RESULT_TYPE_OPTIONS, exact=True)
def state_result_type(node: Node, edit: Rewriter) -> bool:
    """LiteRT takes it from the option rather than from the result."""
    option = _RESULT_TYPE_OPTIONS[node.op]
    dtype = node.outputs[0].type.dtype
    if node.options[option] is dtype:
        return False
    edit.replace(node, node.op, node.inputs, {option: dtype})
    return True


@rule("REDUCE_MAX", "REDUCE_MIN", exact=True)
def reduce_bools(node: Node, edit: Rewriter) -> bool:
    if node.outputs[0].type.dtype is not DType.BOOL:
        return False
    edit.replace(node, "REDUCE_ANY" if node.op == "REDUCE_MAX" else "REDUCE_ALL", node.inputs, node.options)
    return True


@rule("PADV2", exact=True)
def encode_filler(node: Node, edit: Rewriter) -> bool:
    """Gives the value that is padded with the result's type and scale, as LiteRT requires."""
    filler = optional(node, 2)
    result = node.outputs[0]
    if filler is None or filler.data is None:
        return False
    if not is_bare_code(Tensor.of(filler, filler.type.shape, filler.data), Tensor.of(result, None)):
        return False
    code = edit.constant(filler, filler.data, result.type.dtype, result.type.quantization)
    edit.replace(node, node.op, [*node.inputs[:2], code], node.options)
    return True


@rule(*CONVOLUTIONS, exact=True)
def add_bias(node: Node, edit: Rewriter) -> bool:
    """A convolution must have one."""
    x, weights = optional(node, 0), optional(node, 1)
    if x is None or weights is None or optional(node, 2) is not None or len(weights.type.shape) != 4:
        return False
    channels = weights.type.shape[0 if node.op == "CONV_2D" else 3]
    if is_float(x):
        bias = edit.constant(weights, np.zeros(channels, np.float32))
    elif x.type.quantization and (scales := weights.type.quantization):
        dtype = DType.INT64 if x.type.dtype is DType.INT16 else DType.INT32
        bias = edit.constant(weights, np.zeros(channels), dtype, Quantization(x.type.quantization.scale * scales.scale))
    else:
        return False
    edit.replace(node, node.op, [x, weights, bias], node.options)
    return True


@rule("FULLY_CONNECTED", exact=True)
def unshuffle_weights(node: Node, edit: Rewriter) -> bool:
    weights = optional(node, 1)
    if node.options["weights_format"] != "SHUFFLED16x1FLOAT32" or weights is None or weights.data is None:
        return False
    if weights.data.ndim != 2 or len(weights.data) % 16:
        return False
    plain = weights.data.reshape(-1, weights.data.shape[1], 16).swapaxes(1, 2).reshape(weights.data.shape)
    inputs = [node.inputs[0], edit.constant(weights, plain), *node.inputs[2:]]
    edit.replace(node, node.op, inputs, node.options | {"weights_format": "DEFAULT"})
    return True
