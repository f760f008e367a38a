"""A node's form: its operator, types and scales, which decide whether a runtime has a kernel for it."""

from collections.abc import Hashable

from interpreter.ir.graph import Node, Value


def form_of(node: Node, weight_mode: str) -> Hashable:
    # Passes give a dense layer a bias, which it may have or lack.
    inputs = node.inputs[:2] if node.op == "FULLY_CONNECTED" else node.inputs
    return (
        node.label,
        weight_mode == "weight-only",  # the other modes are what LiteRT makes of one file, with two sets of kernels
        *(tuple(value and _encoding(value) for value in side) for side in (inputs, node.outputs)),
    )


def _encoding(value: Value) -> Hashable:
    dtype = value.type.dtype
    quantization = value.type.quantization
    if quantization is None:
        return dtype
    if quantization.per_tensor:
        return dtype, float(quantization.scale), int(quantization.zero_point)
    return (
        dtype,
        quantization.axis,
        quantization.block_size,
        quantization.block_shape,
        bool(quantization.zero_point.any()),
    )
