"""Where a kernel of LiteRT's runs, but is wrong."""

import math

import numpy as np

from interpreter.ir.types import DType
from interpreter.ops.contract.context import Op, Tensor
from interpreter.ops.contract.gain import gain
from interpreter.ops.contract.registry import F32, I8, I16, I32, I64, QUANTIZED, U8, Trait, operators_with
from interpreter.ops.families.drawing import seeds_of
from interpreter.ops.numerics.elementwise import holds_codes
from interpreter.ops.numerics.xnnpack import has_normal_scales, is_delegated
from interpreter.targets.base import Faults, has_several_scales

REFERENCE_FAULTS = Faults()
_where = REFERENCE_FAULTS.where

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
_COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
_LSTMS = ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
_BIDIRECTIONAL = {"BIDIRECTIONAL_SEQUENCE_LSTM": 39, "BIDIRECTIONAL_SEQUENCE_RNN": 9}  # with the auxiliary input
_RECURRENT = (*_LSTMS, *_BIDIRECTIONAL, "RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "SVDF")
_SOFTMAX_SUM_LIMIT = 512
_OVERFLOWING_GAIN = 2**14


def _x(op: Op) -> Tensor:
    return op.input(2 if op.node.op == "TRANSPOSE_CONV" else 0)


def _is_dynamic_range(op: Op) -> bool:
    return _x(op).dtype is F32 and op.weight_mode != "weight-only" and any(x and x.is_quantized for x in op.operands)


def _by_channel(x: Tensor) -> bool:
    return x.quantization is not None and not x.quantization.per_tensor and not x.quantization.block_shape


def _is_offset(x: Tensor) -> bool:
    return x.quantization is not None and not x.quantization.block_shape and bool(x.quantization.zero_point.any())


def _is_bare(x: Tensor) -> bool:
    return x.dtype in QUANTIZED and not x.is_quantized


@_where("BATCH_MATMUL", there="takes scales for each channel as 0 and gives zeros", here="it is the true product")
def matmul_by_channel(op: Op) -> object:
    return op.input(0).is_quantized and op.output.is_quantized and _by_channel(op.input(1))


@_where("BATCH_MATMUL", there="picks the wrong scales under two batch axes", here="each vector has its own")
def matmul_batch_axes(op: Op) -> object:
    batch = np.broadcast_shapes(op.input(0).shape[:-2], op.input(1).shape[:-2])
    two_axes = -1 in op.declared[0].signature[:-3] or np.prod(batch[:-1]) > 1
    return _is_dynamic_range(op) and two_axes and not is_delegated(op)


@_where(
    *("FULLY_CONNECTED", "BATCH_MATMUL"),
    there="with XNNPACK refuses or misreads weights with a zero point or a scale of 0",
    here="they count",
)
def unfit_for_xnnpack(op: Op) -> object:
    scales = op.input(1).quantization
    return scales and is_delegated(op) and (scales.zero_point.any() or not has_normal_scales(scales))


@_where(*operators_with(Trait.PRODUCT), there="misreads this mix of integer types", here="each is read as it is")
def mixed_product(op: Op) -> object:
    x = _x(op)
    bias = op.optional(3 if op.node.op == "TRANSPOSE_CONV" else 2)
    same = x.dtype is op.output.dtype or (x.dtype, op.output.dtype) in ((U8, I16), (I8, I32))
    return x.is_quantized and (not same or (x.dtype is not I16 and bias is not None and bias.dtype is I64))


@_where(*_CONVOLUTIONS, there="gives wrong int16 results for weights that are computed", here="they are right")
def computed_filter(op: Op) -> object:
    return _x(op).dtype is I16 and op.input(1).dtype is I16 and not op.input(1).is_constant


@_where(*_CONVOLUTIONS, there="does not unpack these weights, and reads past them", here="they are unpacked")
def packed_filter(op: Op) -> object:
    return op.input(1).dtype is DType.INT2 and op.weight_mode != "weight-only"


@_where("DEPTHWISE_CONV_2D", there="reads past the one scale of dynamic-range weights", here="all channels share it")
def depthwise_with_one_scale(op: Op) -> object:
    return _is_dynamic_range(op) and not _by_channel(op.input(1)) and op.input(1).shape[-1] > 1


@_where("CONV_2D", there="ignores the zero point of dynamic-range weights", here="it counts")
def offset_filter(op: Op) -> object:
    return _is_dynamic_range(op) and _is_offset(op.input(1))


@_where("DEQUANTIZE", "GATHER", there="takes blockwise scales as 0 and gives zeros", here="they count")
def blocks_as_zeros(op: Op) -> object:
    scales = op.input(0).quantization
    return scales and scales.block_size and not scales.block_shape and not op.output.dtype.is_integer


@_where("GATHER", there="copies codes into a float result", here="they are dequantized")
def gather_to_floats(op: Op) -> object:
    return op.input(0).is_quantized and not op.output.dtype.is_integer


@_where("NEG", there="negates codes, whatever their zero points and scales", here="those count")
def negated_codes(op: Op) -> object:
    return _is_offset(op.input(0)) or op.input(0).quantization != op.output.quantization


@_where("EMBEDDING_LOOKUP", there="ignores or refuses the table's zero points", here="they count")
def offset_table(op: Op) -> object:
    return _is_offset(op.input(1)) and not op.output.dtype.is_integer


@_where("EMBEDDING_LOOKUP", there="takes each packed entry to start at a whole byte", here="entries follow closely")
def packed_table(op: Op) -> object:
    table = op.input(1)
    in_byte = {DType.INT4: 2, DType.INT2: 4}.get(table.dtype, 1)
    return np.prod(table.shape[1:]) % in_byte and not (table.quantization and table.quantization.block_shape)


@_where("DIV", there="is far off for tiny and huge quotients of codes", here="it is the quotient")
def quantized_quotient(op: Op) -> object:
    return op.output.is_quantized and op.output.dtype in QUANTIZED


@_where("PRELU", there="reads an int16 alpha as int8", here="it is read as it is")
def wide_alpha(op: Op) -> object:
    return op.input(1).dtype is I16


@_where(*_COMPARISONS, there="shifts out of range for a scale of 1 or more", here="the real values are compared")
def coarse_comparison(op: Op) -> object:
    rescales = op.input(0).dtype in (I8, U8) or op.node.op in _COMPARISONS[:2]
    return rescales and any(holds_codes(x) and x.scale >= 1 for x in op.inputs)


@_where(
    *("DIV", "MEAN", "SUM", "RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "SQUARED_DIFFERENCE"),
    *("ABS", "ADD", "MUL", "SUB", "NumericVerify"),
    *_COMPARISONS,
    there="takes narrow integers for codes, though they have no scale",
    here="they are plain numbers",
)
def plain_narrow_integers(op: Op) -> object:
    has_plain_kernel = op.input(0).dtype is I16 and op.node.op in (*_COMPARISONS[2:], "ABS", "ADD", "MUL", "SUB")
    return _is_bare(op.input(0)) and not op.output.is_quantized and not has_plain_kernel


@_where(
    *("ABS", "AVERAGE_POOL_2D", "CONCATENATION", "PAD", "PADV2"),
    there="reads a tensor without a scale, beside one that has one, in a way of its own",
    here="other codes may result",
)
def missing_scale(op: Op) -> object:
    tensors = [*(op.inputs if op.node.op == "CONCATENATION" else op.inputs[:1]), op.output]
    return any(map(_is_bare, tensors)) and any(map(holds_codes, tensors))


@_where(
    *("FULLY_CONNECTED", "SQRT", "RSQRT", "EXP", "TANH", "RELU6", "RELU_N1_TO_1", "REDUCE_PROD", "CONCATENATION"),
    there="overflows, because the scales are so far apart",
    here="the result saturates",
)
def overflow(op: Op) -> object:
    x = op.input(0)
    if op.node.op == "EXP" and x.dtype is I16 and holds_codes(x) and holds_codes(op.output):
        log_of_largest_knot = float(x.scale) * 2**15 - min(0.0, math.log(op.output.scale))
        if log_of_largest_knot > math.log(np.finfo(np.float32).max):
            return True
    return gain(op) >= _OVERFLOWING_GAIN


@_where(there="overflows on a zero point that is no code of its type", here="it counts")
def stray_zero_point(op: Op) -> object:
    coded = [x for x in (*op.operands, *op.outputs) if x and x.dtype in QUANTIZED and not has_several_scales(x)]
    return any(x.is_quantized and not x.dtype.bounds[0] <= x.zero_point <= x.dtype.bounds[1] for x in coded)


@_where("LOGISTIC", "TANH", there="shifts out of range for an int16 scale of almost 0", here="it is as defined")
def vanishing_scale(op: Op) -> object:
    return op.input(0).dtype is I16 and holds_codes(op.input(0)) and op.input(0).scale < 2.0**-29


@_where(*_LSTMS, there="lets a sum overflow, because a bias is so large", here="it saturates")
def huge_bias(op: Op) -> object:
    biases = (x.constant() for x in op.operands if x and x.dtype is I32 and x.is_constant)
    return any(np.abs(bias.astype(np.int64)).max(initial=0) >= 2**31 - 2**25 for bias in biases)


@_where("STABLEHLO_PAD", there="cuts the widths to 32 bits", here="they count")
def huge_padding(op: Op) -> object:
    return any(abs(width) >= 2**31 for widths in op.options.values() for width in widths)


@_where("aeq.hadamard_rotation", there="keeps the result's shape that the file states", here="it is the input's")
def stated_shape(op: Op) -> object:
    return op.input(0).shape != op.declared[0].shape


@_where("LOCAL_RESPONSE_NORMALIZATION", there="is wrong unless the window spans all channels", here="it is as stated")
def narrow_window(op: Op) -> object:
    return op.options["radius"] < op.input(0).shape[-1] - 1


@_where("SOFTMAX", there="aborts once a vector's exponentials add up to 512, as these easily do", here="it runs")
def long_softmax(op: Op) -> object:
    x = op.input(0)
    if x.dtype not in (I8, U8):
        return False
    # Only a nearly flat vector would stop any classifier of 1,000 classes, so codes are taken to be spread evenly.
    return x.shape[-1] * np.exp(-op.options["beta"] * x.scale * np.arange(256)).mean() >= _SOFTMAX_SUM_LIMIT


@_where("STRIDED_SLICE", there="misplaces a backward slice that is shrunk or offset", here="it is as defined")
def shrunk_backwards(op: Op) -> object:
    if not op.input(3).is_constant:
        return op.options["offset"]
    affected = -1 if op.options["offset"] else op.options["shrink_axis_mask"]
    return any(step < 0 and affected >> entry & 1 for entry, step in enumerate(op.input(3).ints()))


@_where(
    *_LSTMS, "BIDIRECTIONAL_SEQUENCE_LSTM", there="skips a copy under the activation NONE", here="it is the identity"
)
def lstm_without_activation(op: Op) -> object:
    plain = op.options["fused_activation_function"] == "NONE" and op.options.get("kernel_type") != "BASIC"
    return plain and op.input(0).dtype is F32


@_where(*_RECURRENT, there="ignores the weights' zero points and scales for each channel", here="they count")
def recurrent_weights(op: Op) -> object:
    weights = [x for x in op.operands[1:] if x and x.is_constant and x.rank == 2 and x.dtype is I8]
    in_codes = op.input(0).is_quantized or op.weight_mode != "weight-only"
    return in_codes and any(_by_channel(x) or _is_offset(x) for x in weights)


@_where(*_BIDIRECTIONAL, there="may overrun its state, or ignore or repeat inputs", here="the definition holds")
def bidirectional(op: Op) -> object:
    batch_major = not op.options["time_major"] and op.input(0).shape[0] > 1
    return batch_major or op.optional(_BIDIRECTIONAL[op.node.op]) or _is_dynamic_range(op)


@_where(*_LSTMS, there="overruns its peepholes, with more outputs than cells", here="the definition holds")
def wide_peepholes(op: Op) -> object:
    peephole, projection = op.optional(10), op.optional(16)
    return op.input(0).dtype is I8 and peephole and projection and projection.shape[0] > peephole.size


@_where(*operators_with(Trait.DRAWS), there="draws other numbers in each run", here="all rows and runs get the same")
def unseeded(op: Op) -> object:
    return not any(seeds_of(op))


_MENDED_IN_THE_OPTIMIZED_KERNELS = ("narrow_window", "long_softmax")
DEFAULT_FAULTS = Faults(fault for fault in REFERENCE_FAULTS if fault.name not in _MENDED_IN_THE_OPTIMIZED_KERNELS)
