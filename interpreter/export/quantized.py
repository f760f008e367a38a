"""Rewrites quantized tensors that LiteRT would refuse, or would read differently than circleval does."""

import numpy as np

from interpreter.errors import ModelError
from interpreter.ir.graph import Node, Value
from interpreter.ir.types import DType, Quantization, TensorType
from interpreter.ops.contract.binding import infer
from interpreter.ops.contract.context import NeedsValue, Op, Tensor
from interpreter.ops.contract.registry import Trait, is_pure, operators_with
from interpreter.ops.numerics.xnnpack import rounds_for_blocks
from interpreter.passes.operators import is_float, optional
from interpreter.passes.rewriter import Rewriter, reshaped
from interpreter.passes.rule import rule
from interpreter.targets.litert_refusals import activations_of, has_odd_logistic_scale, reads_block_shape

LINEAR = operators_with(Trait.PRODUCT)
_LOOKUPS = ("EMBEDDING_LOOKUP", "EMBEDDING_LOOKUP_SPARSE", "HASHTABLE_LOOKUP")
_SIGNED = (DType.INT8, DType.INT4, DType.INT2)


def _dequantizes_in_litert(kind: TensorType) -> bool:
    quantization = kind.quantization
    if quantization is None or quantization.block_size:
        return bool(quantization and quantization.block_shape)
    if kind.dtype is DType.INT16:
        return quantization.per_tensor and not quantization.zero_point
    return kind.dtype in (DType.UINT8, *_SIGNED)


def _as_float(value: Value, reader: Node, edit: Rewriter) -> Value:
    """The real numbers in `value`. A constant stays in codes wherever LiteRT's DEQUANTIZE can be made to read them."""
    kind = value.type
    quantization = value.type.quantization
    data = value.data
    real = reshaped(value, kind.signature, DType.FLOAT32)
    if data is None or quantization is None or (_dequantizes_in_litert(kind) and value.sparsity is None):
        return edit.emit(reader, "DEQUANTIZE", [value], real, like=value)
    if kind.dtype.numpy.itemsize > 1 or quantization.offset is not None:
        return edit.constant(value, quantization.dequantize(data, data.ndim))
    # Each block becomes a channel of its own, and unsigned nibbles become signed ones.
    nibbles = kind.dtype in (DType.UINT4, DType.GGML_Q4_0)
    dtype, shift = (DType.INT4, 8) if nibbles else (kind.dtype if kind.dtype in _SIGNED else DType.of(data.dtype), 0)
    codes = data - np.int16(shift)
    scale = quantization.scale
    zero_point = quantization.zero_point - shift
    if not quantization.block_size:
        recoded = edit.constant(value, codes, dtype, Quantization(scale, zero_point, quantization.axis))
        return edit.emit(reader, "DEQUANTIZE", [recoded], real, like=value)
    blocks = edit.constant(value, codes.reshape(scale.size, -1), dtype, Quantization(scale.ravel(), zero_point.ravel()))
    flat = edit.emit(reader, "DEQUANTIZE", [blocks], real.with_shape(blocks.type.shape), like=value)
    return edit.emit(reader, "RESHAPE", [flat, edit.ints(value, kind.shape)], real, like=value)


def _as_stated(node: Node, edit: Rewriter) -> Op:
    operands = [None if value is None else Tensor.of(value, value.type.shape, value.stored) for value in node.inputs]
    return Op(node, operands, [Tensor.of(value, None) for value in node.outputs], edit.module.weight_mode)


def _is_simulated(node: Node, edit: Rewriter) -> bool:
    """Types decide this, so the stated shapes will do."""
    try:
        return infer(edit.facts.bound(node) or _as_stated(node, edit)).simulated
    except (ModelError, NeedsValue):
        return False


@rule(exact=True)
def spell_out_simulation(node: Node, edit: Rewriter) -> bool:
    """An operator with no integer definition runs between DEQUANTIZE and QUANTIZE, as it does here."""
    if not any(value.type.is_quantized for value in filter(None, (*node.inputs, *node.outputs))):
        return False
    if node.op in ("QUANTIZE", "DEQUANTIZE") or not is_pure(node):
        return False
    if not (_is_simulated(node, edit) or has_odd_logistic_scale(node)):
        return False
    inputs = [_as_float(value, node, edit) if value and value.type.is_quantized else value for value in node.inputs]
    results = [
        edit.temporary(value, node.op, reshaped(value, value.type.signature, dtype))
        for value in node.outputs
        for dtype in [DType.FLOAT32 if value.type.is_quantized else None]
    ]
    options = {name: option for name, option in node.options.items() if name != "quantized_bias_type"}
    edit.insert(node, Node(node.op, inputs, results, options), [node])
    for value, result in zip(node.outputs, results):
        edit.bypass(value, edit.emit(node, "QUANTIZE", [result], value.type) if value.type.is_quantized else result)
    return True


@rule(exact=True)
def dequantize_weights(node: Node, edit: Rewriter) -> bool:
    """LiteRT quantizes the activations that meet integer weights, so weights that are meant alone get a DEQUANTIZE."""
    if not is_float(node.outputs[0]) or node.op in ("CUSTOM", "CAST") or node.subgraphs:
        return False
    lowered = [value for value in filter(None, node.inputs) if _means_floats(value, node, edit)]
    if not lowered:
        return False
    floats = {value: _as_float(value, node, edit) for value in dict.fromkeys(lowered)}
    if node.op == "DEQUANTIZE":
        edit.replace(node, "RESHAPE", [floats[lowered[0]], edit.ints(lowered[0], lowered[0].type.shape)])
    else:
        edit.replace(node, node.op, [value and floats.get(value, value) for value in node.inputs], node.options)
    return True


def _means_floats(value: Value, node: Node, edit: Rewriter) -> bool:
    kind = value.type
    quantization = value.type.quantization
    if quantization is None or not kind.is_quantized:
        return False
    if node.options.get("quant_spec"):
        return False
    if reads_block_shape(node):
        return node.op == "FULLY_CONNECTED" and edit.module.weight_mode == "weight-only"
    if node.op == "DEQUANTIZE":
        return value.is_constant and not _dequantizes_in_litert(kind)
    symmetric = kind.dtype in (DType.UINT8, *_SIGNED) and not quantization.zero_point.any()
    if node.op in _LOOKUPS:
        return not symmetric or kind.dtype is DType.UINT8 or bool(quantization.block_size)
    if node.op in ("GATHER", "CONV_3D", "CONV_3D_TRANSPOSE", "GRU", "INSTANCE_NORM", "RMS_NORM"):
        return True
    if node.op in LINEAR and not is_float(activations_of(node) or value):
        return False
    if value is optional(node, 1) and rounds_for_blocks(_as_stated(node, edit)):
        return False
    is_bias = kind.dtype.numpy.itemsize > 2
    return edit.module.weight_mode == "weight-only" or bool(quantization.block_size) or is_bias


@rule(*LINEAR, exact=True)
def center_weights(node: Node, edit: Rewriter) -> bool:
    """Weights of int8 and int16 layers must be signed and symmetric, which 4-bit ones can always be made."""
    x = activations_of(node)
    weights = optional(node, 1)
    if x is None or weights is None or weights.data is None or x.type.dtype not in (DType.INT8, DType.INT16):
        return False
    quantization = weights.type.quantization
    if quantization is None or quantization.block_size or weights.type.dtype not in (DType.UINT4, DType.UINT8):
        return False
    centered = quantization.centered(weights.data, weights.data.ndim)
    if np.abs(centered).max(initial=0) > 127:
        return False
    signed = edit.constant(weights, centered, DType.INT8, Quantization(quantization.scale, 0, quantization.axis))
    edit.replace(node, node.op, [node.inputs[0], signed, *node.inputs[2:]], node.options)
    return True


@rule("CONV_2D", exact=True)
def scale_each_channel(node: Node, edit: Rewriter) -> bool:
    """LiteRT's grouped dynamic-range convolution wants a scale for each channel, even if all are equal."""
    x, weights = optional(node, 0), optional(node, 1)
    if x is None or weights is None or weights.data is None or not is_float(x):
        return False
    quantization = weights.type.quantization
    shape = weights.type.shape
    if quantization is None or not quantization.per_tensor or x.type.shape[-1:] == shape[-1:] or shape[0] < 2:
        return False
    repeated = Quantization(np.full(shape[0], quantization.scale), quantization.zero_point)
    inputs = [x, edit.constant(weights, weights.data, weights.type.dtype, repeated), *node.inputs[2:]]
    edit.replace(node, node.op, inputs, node.options)
    return True
