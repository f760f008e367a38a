"""Rewrites the operators that only ONE has with TFLite's. Quantized ones have been converted to float by now."""

import itertools
import math

import numpy as np

from interpreter.export.expression import Expression
from interpreter.ir.graph import Node, Value
from interpreter.ir.types import DType, Shape
from interpreter.ops.contract.custom_options import custom_options
from interpreter.ops.numerics.window import Window
from interpreter.passes.custom import has_stock_kernel
from interpreter.passes.operators import ACTIVATION, operand
from interpreter.passes.rewriter import Rewriter
from interpreter.passes.rule import rule


def _operands(node: Node, e: Expression, count: int) -> list[Value]:
    e.require(len(node.inputs) == count and None not in node.inputs, "its number of inputs")
    return [operand(node, position) for position in range(count)]


def _inverse_deviation(e: Expression, x: Value, axes: Shape, shape: Shape, epsilon: float) -> Value:
    reduced = tuple(1 if axis in axes else dim for axis, dim in enumerate(shape))
    mean_square = e("MEAN", e("SQUARE", x, shape=shape), axes, shape=reduced, keep_dims=True)
    return e("RSQRT", e("ADD", mean_square, float(epsilon), shape=reduced), shape=reduced)


def _as_vector(e: Expression, parameter: Value, trailing: Shape = ()) -> Value:
    shape = (parameter.type.size, *trailing)
    return parameter if parameter.type.shape == shape else e("RESHAPE", parameter, shape, shape=shape)


@rule("INSTANCE_NORM", exact=True)
def decompose_instance_norm(node: Node, edit: Rewriter) -> bool:
    e = Expression(node, edit)
    x, gamma, beta = _operands(node, e, 3)
    shape = e.signature(x)
    e.require(len(shape) in (3, 4), "its rank")
    axes, trailing = ((1, 2), ()) if len(shape) == 4 else ((2,), (1,))
    reduced = tuple(1 if axis in axes else dim for axis, dim in enumerate(shape))
    centered = e("SUB", x, e("MEAN", x, axes, shape=reduced, keep_dims=True), shape=shape)
    normal = e("MUL", centered, _inverse_deviation(e, centered, axes, shape, node.options["epsilon"]), shape=shape)
    scaled = e("MUL", normal, _as_vector(e, gamma, trailing), shape=shape)
    e.finish("ADD", scaled, _as_vector(e, beta, trailing), **e.activation)
    return True


@rule("RMS_NORM", exact=True)
def decompose_rms_norm(node: Node, edit: Rewriter) -> bool:
    e = Expression(node, edit)
    x, gamma = _operands(node, e, 2)
    shape = e.signature(x)
    inverse = _inverse_deviation(e, x, (len(shape) - 1,), shape, node.options["epsilon"])
    e.finish("MUL", e("MUL", x, inverse, shape=shape), _as_vector(e, gamma))
    return True


def _last_axis_part(e: Expression, x: Value, start: int, size: int) -> Value:
    leading = e.signature(x)[:-1]
    return e("SLICE", x, (*[0] * len(leading), start), (*leading, size), shape=(*leading, size))


@rule("ROPE", exact=True)
def decompose_rope(node: Node, edit: Rewriter) -> bool:
    e = Expression(node, edit)
    x, sin, cos = _operands(node, e, 3)
    shape = e.signature(x)
    e.require(node.options["mode"] == "GPT_NEOX", f"its mode {node.options['mode']}")
    e.require(shape and shape[-1] > 0 and shape[-1] % 2 == 0, "a last axis that is free or odd")
    half = shape[-1] // 2
    low, high = (_last_axis_part(e, x, start, half) for start in (0, half))
    turned = e("CONCATENATION", e("NEG", high, shape=(*shape[:-1], half)), low, shape=shape, axis=len(shape) - 1)
    e.finish("ADD", e("MUL", x, cos, shape=shape), e("MUL", turned, sin, shape=shape))
    return True


@rule("GRU", exact=True)
def unroll_gru(node: Node, edit: Rewriter) -> bool:
    e = Expression(node, edit)
    e.require(edit.facts.bound(node), "sizes that are free or do not fit")
    x, weights, bias, recurrent, recurrent_bias, _ = node.inputs
    shape = e.signature(operand(node, 0))
    units = operand(node, 3).type.shape[1]
    e.require(len(shape) == 3 and 0 not in shape, "its input's shape")
    time_axis = 0 if node.options["time_major"] or operand(node, 5).type.size == shape[1] * units else 1
    steps = shape[time_axis]
    batch = shape[1 - time_axis]
    state = (batch, units)
    gates = (batch, 3 * units)
    step_shape = (1, batch) if time_axis == 0 else (batch, 1)
    activation = "TANH" if node.options[ACTIVATION] == "NONE" else node.options[ACTIVATION]

    drives = e("FULLY_CONNECTED", x, weights, bias, shape=(*shape[:2], 3 * units), keep_num_dims=True)
    hidden = e("RESHAPE", operand(node, 5), state, shape=state)
    history = []
    for step in range(steps):
        corner = (step, 0, 0) if time_axis == 0 else (0, step, 0)
        extent = (*step_shape, 3 * units)
        drive = e("RESHAPE", e("SLICE", drives, corner, extent, shape=extent), gates, shape=gates)
        echo = e("FULLY_CONNECTED", hidden, recurrent, recurrent_bias, shape=gates)
        both = e("LOGISTIC", e("ADD", drive, echo, shape=gates), shape=gates)
        update, reset = (_last_axis_part(e, both, start, units) for start in (0, units))
        new_drive, new_echo = (_last_axis_part(e, part, 2 * units, units) for part in (drive, echo))
        candidate = e(activation, e("ADD", new_drive, e("MUL", reset, new_echo, shape=state), shape=state), shape=state)
        kept = e("MUL", update, e("SUB", hidden, candidate, shape=state), shape=state)
        history.append(hidden := e("ADD", candidate, kept, shape=state))
    returned = history if node.options["return_sequences"] else history[-1:]
    e.finish("PACK", *returned, values_count=len(returned), axis=time_axis)
    return True


@rule("CUSTOM", exact=True)
def decompose_max_pool_with_argmax(node: Node, edit: Rewriter) -> bool:
    if node.label != "MaxPoolWithArgmax" or not has_stock_kernel(node):
        return False
    e = Expression(node, edit)
    op = edit.facts.bound(node)
    e.require(op, "sizes that are free or do not fit")
    assert op is not None
    stored = custom_options(op)
    x = operand(node, 0)
    shape = e.signature(node.outputs[0])
    batch, height, width, channels = op.input(0).shape
    kernel = stored["ksize"][1:3]
    strides = stored["strides"][1:3]
    geometry = {"padding": stored["padding"], "stride_h": strides[0], "stride_w": strides[1]}
    window = Window.of(geometry, (height, width), tuple(kernel))
    amounts = [(0, 0), *zip(window.before, window.after), (0, 0)]
    padded_shape = tuple(dim + sum(pair) for dim, pair in zip(op.input(0).shape, amounts))
    padded = e("PADV2", x, amounts, -math.inf, shape=padded_shape)

    taps = list(itertools.product(*map(range, kernel)))
    reach = [(count - 1) * stride + 1 for count, stride in zip(window.output, strides)]
    bounds = [((0, i, j, 0), (batch, i + reach[0], j + reach[1], channels), (1, *strides, 1)) for i, j in taps]
    views = [e("STRIDED_SLICE", padded, *bound, shape=shape) for bound in bounds]
    stacked = e("PACK", *views, shape=(len(taps), *shape), values_count=len(taps), axis=0)
    winners = e("ARG_MAX", stacked, 0, shape=shape, dtype=DType.INT32, output_type=DType.INT32)
    offsets = e("GATHER", [(i * width + j) * channels for i, j in taps], winners, shape=shape, dtype=DType.INT32)
    image, row, column, channel = np.indices(shape)
    row = row * strides[0] - window.before[0] + image * height * bool(stored.get("include_batch_in_index"))
    corners = (row * width + column * strides[1] - window.before[1]) * channels + channel
    places = e("ADD", offsets, corners, shape=shape, dtype=DType.INT32)
    index_type = node.outputs[1].type.dtype
    casting = {"in_data_type": DType.INT32, "out_data_type": index_type}
    edit.bypass(node.outputs[1], e("CAST", places, shape=shape, dtype=index_type, **casting))
    edit.bypass(node.outputs[0], e("REDUCE_MAX", stacked, [0], shape=shape))
    return True
