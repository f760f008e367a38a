"""Folds a scale or a shift for each channel, as batch normalization leaves behind, into the layer before it."""

from typing import NamedTuple

import numpy as np

from interpreter.ir.graph import Node, Value
from interpreter.ir.types import Array, DType
from interpreter.ops.numerics.epilogue import CURVES
from interpreter.passes.folding import MAX_GROWTH_BYTES
from interpreter.passes.operators import ACTIVATION, is_float, operand, optional
from interpreter.passes.rewriter import Rewriter
from interpreter.passes.rule import rule


class _Layout(NamedTuple):
    channel_axis: int
    """The channel axis of the weights, which are input 1."""
    bias: int | None
    """Its position among the inputs."""


_LAYERS = {
    "CONV_2D": _Layout(0, 2),
    "DEPTHWISE_CONV_2D": _Layout(3, 2),
    "TRANSPOSE_CONV": _Layout(0, 3),
    "FULLY_CONNECTED": _Layout(0, 2),
    "INSTANCE_NORM": _Layout(0, 2),
    "RMS_NORM": _Layout(0, None),
}


class _Affine(NamedTuple):
    layer: Node
    numbers: Array
    """One for each channel, in float64."""
    bias: Array


@rule("MUL", "DIV", exact=False)
def fuse_scale(node: Node, edit: Rewriter) -> bool:
    """A MUL or DIV by a constant for each channel goes into float weights and their bias."""
    if (found := _channel_constant(node, edit)) is None:
        return False
    layer = found.layer
    layout = _LAYERS[found.layer.op]
    weights = operand(found.layer, 1)
    if (data := _float_data(weights)) is None or layer.options.get("weights_format", "DEFAULT") != "DEFAULT":
        return False
    if weights.use_count > 1 and data.nbytes > MAX_GROWTH_BYTES:
        return False
    with np.errstate(all="ignore"):
        factors = found.numbers if node.op == "MUL" else 1 / found.numbers
        scaled = (data * factors.reshape(-1, *[1] * (data.ndim - 1 - layout.channel_axis))).astype(np.float32)
    if not np.isfinite(scaled).all():
        return False
    has_bias = layout.bias is not None and optional(layer, layout.bias) is not None
    _absorb(node, layer, edit.constant(weights, scaled), found.bias * factors if has_bias else None, edit)
    return True


@rule("ADD", "SUB", exact=False)
def fuse_shift(node: Node, edit: Rewriter) -> bool:
    """An ADD or SUB of a constant for each channel goes into a float bias."""
    if (found := _channel_constant(node, edit)) is None or _LAYERS[found.layer.op].bias is None:
        return False
    bias = found.bias + (found.numbers if node.op == "ADD" else -found.numbers)
    _absorb(node, found.layer, operand(found.layer, 1), bias, edit)
    return True


def _float_data(value: Value) -> Array | None:
    return value.data if value.is_constant and is_float(value) and value.sparsity is None else None


def _channel_constant(node: Node, edit: Rewriter) -> _Affine | None:
    if len(node.inputs) != 2 or None in node.inputs:
        return None
    x, constant = operand(node, 0), operand(node, 1)
    if x.is_constant and node.op in ("MUL", "ADD"):
        x, constant = constant, x
    layer = edit.sole_producer(x, *_LAYERS)
    data = _float_data(constant)
    if layer is None or data is None or not is_float(x) or layer.options.get(ACTIVATION, "NONE") != "NONE":
        return None
    if node.options[ACTIVATION] in CURVES:  # `node` ignores it, and a dense layer would not
        return None
    signature = edit.facts.signature(x)
    if not signature or signature != edit.facts.signature(node.outputs[0]) or (channels := signature[-1]) < 1:
        return None
    if data.size not in (1, channels) or data.shape[-1:] not in ((), (data.size,)) or not np.isfinite(data).all():
        return None
    # An INSTANCE_NORM of rank 3 has its channels in the middle, and RMS_NORM has no activation to take over.
    if layer.op == "INSTANCE_NORM" and len(signature) != 4:
        return None
    if layer.op == "RMS_NORM" and (node.options[ACTIVATION] != "NONE" or len(layer.inputs) != 2):
        return None
    position = _LAYERS[layer.op].bias
    given = None if position is None else optional(layer, position)
    if (bias := np.zeros(1) if given is None else _float_data(given)) is None:
        return None
    return _Affine(layer, *(np.broadcast_to(vector.reshape(-1).astype(float), channels) for vector in (data, bias)))


def _absorb(node: Node, layer: Node, weights: Value, bias: Array | None, edit: Rewriter) -> None:
    inputs = [layer.inputs[0], weights, *layer.inputs[2:]]
    if bias is not None and (position := _LAYERS[layer.op].bias) is not None:
        inputs[position : position + 1] = [edit.constant(node.outputs[0], bias, DType.FLOAT32)]
    activation = {ACTIVATION: node.options[ACTIVATION]} if ACTIVATION in layer.options else {}
    edit.replace(node, layer.op, inputs, layer.options | activation, fuses=[layer])
