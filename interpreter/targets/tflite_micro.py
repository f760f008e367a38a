"""TFLite Micro's portable kernels, as its Python wheel has them."""

import math
from collections.abc import Iterator

from interpreter.formats.dialect import TFLITE
from interpreter.ir.types import DType
from interpreter.ops.contract.binding import infer
from interpreter.ops.contract.context import NeedsValue, Op
from interpreter.ops.contract.numerics import Numerics, Rounding
from interpreter.ops.contract.registry import F32, I8, I16, I32, I64, U8, Trait, has_trait, is_pure
from interpreter.targets.base import Fault, Faults, Target, computed_operand, has_several_scales, rank_of
from interpreter.targets.kernel_table import ANY_TYPE, KernelTable, data_type
from interpreter.targets.litert_faults import REFERENCE_FAULTS
from interpreter.targets.litert_refusals import common_obstacle, has_odd_logistic_scale

KERNELS = KernelTable(
    {
        "float32": """
            CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE
            TFLite_Detection_PostProcess
        """,
        "float32 int8": """
            ADD_N ARG_MAX ARG_MIN BATCH_TO_SPACE_ND CUMSUM DEPTH_TO_SPACE ELU EMBEDDING_LOOKUP GATHER GATHER_ND
            HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX MIRROR_PAD REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR
            SPACE_TO_BATCH_ND SPACE_TO_DEPTH SVDF
        """,
        "float32 int8 int16": """
            ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS FULLY_CONNECTED LEAKY_RELU LOGISTIC
            MAX_POOL_2D MEAN PRELU RELU RELU6 RESIZE_NEAREST_NEIGHBOR RSQRT SELECT_V2 SOFTMAX SUM TANH TRANSPOSE
            TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM
        """,
        "float32 int8 int32": "FILL",
        "float32 int8 int16 int32": """
            ADD DIV DYNAMIC_UPDATE_SLICE MUL PAD PADV2 SPLIT SPLIT_V SQUARED_DIFFERENCE SUB UNPACK
        """,
        "float32 int8 int16 int32 bool": "SLICE STRIDED_SLICE",
        "float32 int8 int16 int32 uint32 bool": "CAST",
        "float32 int8 int16 int32 int64": "MAXIMUM MINIMUM PACK",
        "float32 int8 int32 int64": "GREATER GREATER_EQUAL LESS LESS_EQUAL ZEROS_LIKE",
        "float32 int8 int32 int64 bool": "EQUAL NOT_EQUAL",
        "float32 int8 int16 int32 int64 bool": "CONCATENATION",
        "float32 int8 uint8 int16 int32": "QUANTIZE",
        "float32 int8 uint8 int16 int32 int64 bool": "REVERSE_V2",
        "int8 uint8 int16": "DEQUANTIZE",
        "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL",
        ANY_TYPE: """
            ASSIGN_VARIABLE BROADCAST_ARGS BROADCAST_TO CALL_ONCE IF READ_VARIABLE RESHAPE SHAPE SQUEEZE VAR_HANDLE
            WHILE SignalDelay SignalEnergy SignalFftAutoScale SignalFilterBank SignalFilterBankLog
            SignalFilterBankSpectralSubtraction SignalFilterBankSquareRoot SignalFramer SignalIrfft SignalOverlapAdd
            SignalPCAN SignalRfft SignalStacker SignalWindow
        """,
    }
)
_CMSIS_NN_KERNELS = KernelTable(
    {
        "int8 int16": """
            ADD AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED MAX_POOL_2D MUL SOFTMAX
            UNIDIRECTIONAL_SEQUENCE_LSTM
        """,
        "int8": "MAXIMUM MINIMUM PAD PADV2 SVDF TRANSPOSE TRANSPOSE_CONV",
    }
)
"""The kernels that a build for a Cortex-M processor replaces."""
_STORED_OPERANDS = {
    **dict.fromkeys(("BROADCAST_TO", "EXPAND_DIMS", "PAD", "PADV2", "REVERSE_V2", "TRANSPOSE"), (1,)),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), (1,)),
    **dict.fromkeys(("FILL", "SPLIT"), (0,)),
    "SPLIT_V": (2,),
    "STRIDED_SLICE": (1, 2, 3),
}
_INT32_OPERANDS = {
    **dict.fromkeys(("GATHER", "GATHER_ND", "PAD", "PADV2", "ARG_MAX", "ARG_MIN", "CUMSUM", "EXPAND_DIMS"), 1),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_ALL", "REDUCE_MAX", "REDUCE_MIN", "STRIDED_SLICE", "TRANSPOSE"), 1),
    "EMBEDDING_LOOKUP": 0,
}
_MOST_AXES = {"STRIDED_SLICE": 4, **dict.fromkeys(("BATCH_MATMUL", "BROADCAST_TO", "PAD", "PADV2", "TRANSPOSE"), 5)}
_MOST_JOINED = 10
_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
_LSTM_EXTRAS = (9, 10, 11, 16, 17, 20, 21, 22, 23)
"""The operands of its peepholes, projection and norms."""
_RESULTS = {"ARG_MAX": (I32,), "ARG_MIN": (I32,), "CAST": (F32, I8, I16, I32, DType.UINT32, DType.BOOL)}
_CONVERSIONS = {F32: (I8, I16), I8: (I8, U8, I16, I32), U8: (I8,), I16: (I8, I16, I32), I32: (I8, I16)}
"""The types to which QUANTIZE can convert each type."""
_ODD_RESOLVER_NAMES = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    _LSTM: "UnidirectionalSequenceLSTM",
}

FAULTS = Faults(
    REFERENCE_FAULTS.named(
        *("matmul_by_channel", "mixed_product", "quantized_quotient", "coarse_comparison", "plain_narrow_integers"),
        *("missing_scale", "overflow", "long_softmax", "shrunk_backwards", "recurrent_weights"),
        *("gather_to_floats", "stray_zero_point", "vanishing_scale"),
    )
)


@FAULTS.where("DEQUANTIZE", "EMBEDDING_LOOKUP", there="reads one scale and ignores the others", here="they count")
def one_scale(op: Op) -> object:
    return op.output.dtype is F32 and any(map(has_several_scales, op.operands))


@FAULTS.where("SPACE_TO_BATCH_ND", there="pads with the code 0", here="it pads with the zero point")
def padding_code(op: Op) -> object:
    paddings = op.input(2).data
    return op.output.is_quantized and op.output.zero_point and (paddings is None or paddings.any())


@FAULTS.where("RELU6", there="keeps the input's scale", here="the result's own counts")
def unscaled_relu6(op: Op) -> object:
    return op.input(0).quantization != op.output.quantization


@FAULTS.where(
    "TRANSPOSE_CONV", there="reads an int32 bias as int64 under int16 activations", here="it is read as it is"
)
def narrow_bias(op: Op) -> object:
    return op.input(2).dtype is I16 and (bias := op.optional(3)) and bias.dtype is I32


@FAULTS.where("ADD", there="ignores a fused activation on int32", here="it counts")
def integer_activation(op: Op) -> object:
    return op.output.dtype is I32 and op.options["fused_activation_function"] != "NONE"


@FAULTS.where("LOGISTIC", there="takes an int8 result's scale for 1/256, or refuses it", here="it counts")
def odd_logistic_scale(op: Op) -> object:
    return op.output.dtype is I8 and has_odd_logistic_scale(op.node)


@FAULTS.where(
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "FULLY_CONNECTED",
    there="ignores or refuses the weights' zero points",
    here="they count",
)
def offset_weights(op: Op) -> object:
    return op.input(0).is_quantized and (scales := op.input(1).quantization) and scales.zero_point.any()


class TfliteMicro(Target):
    name = "tflite-micro"
    runtime = "TFLite Micro"
    kernels = "TFLite Micro's reference kernels"
    faults = FAULTS
    fast_path = "CMSIS-NN"

    def why_slow(self, op: Op) -> str | None:
        return _CMSIS_NN_KERNELS.lacks(op) if op.node.label in _CMSIS_NN_KERNELS else f"the operator {op.node.label}"

    def lacks(self, op: Op) -> str | None:
        for value in filter(None, (*op.node.inputs, *op.node.outputs)):
            if value.type.dtype not in TFLITE.type_codes:
                return f"the type {value.type.dtype}"
            if value.sparsity is not None:
                return "sparse weights"
        if lacking := KERNELS.lacks(op) or computed_operand(op, _STORED_OPERANDS) or _lacks_form(op):
            return lacking
        if has_trait(op.node, Trait.PRODUCT) and (lacking := _lacks_product(op)):
            return lacking
        return common_obstacle(op) or _lacks_sizes(op)

    def faults_in(self, op: Op) -> Iterator[Fault]:
        return iter(()) if self.lacks(op) else super().faults_in(op)

    def numerics(self, op: Op) -> Numerics:
        name = op.node.op
        x = op.input(0)
        if name in ("FULLY_CONNECTED", "CONV_2D") and x.is_quantized:
            bias = op.optional(2)
            has_narrow_sums = x.dtype is not I16 or (bias.dtype if bias else op.options["quantized_bias_type"]) is I32
            return Numerics(Rounding.TWICE if has_narrow_sums else Rounding.SHORT)
        if name == "TRANSPOSE_CONV" and op.output.dtype is I16:
            return Numerics(Rounding.SHORT)
        if name == "LOGISTIC" and odd_logistic_scale(op):
            return Numerics()
        if (name, x.dtype) in (("LOGISTIC", I8), ("TANH", I8), ("RSQRT", I16)):
            return Numerics(Rounding.SERIES)
        if (name, x.dtype) == ("SQUARED_DIFFERENCE", I16):
            return Numerics(left_shift=0)
        if name == _LSTM:
            return Numerics(Rounding.TWICE)
        return Numerics(float32_scales=name == "SVDF" or (name, x.dtype) == ("SOFTMAX", I16))


def resolver_call(operator: str) -> str:
    """The method of `MicroMutableOpResolver` that registers it."""
    if operator in _ODD_RESOLVER_NAMES:
        return f"Add{_ODD_RESOLVER_NAMES[operator]}()"
    if operator.startswith("Signal"):
        return f"Add{operator.removeprefix('Signal')}()"
    return f"Add{operator.title().replace('_', '')}()" if operator in KERNELS else f'AddCustom("{operator}", ...)'


def _lacks_product(op: Op) -> str | None:
    name = op.node.op
    activations = data_type(op)
    weights = op.input(1)
    if name == "BATCH_MATMUL" or activations is F32:
        fits = weights.dtype is activations
    else:
        fits = weights.dtype is I8 or (weights.dtype is DType.INT4 and activations is I8 and name != "TRANSPOSE_CONV")
    if not fits:
        return f"{activations} activations with {weights.dtype} weights"
    if weights.quantization and (weights.quantization.block_size or weights.quantization.block_shape):
        return "blockwise weights"
    if name == "FULLY_CONNECTED" and weights.dtype is DType.INT4 and has_several_scales(weights):
        return "an int4 dense layer with a scale for each channel"
    return None


def _lacks_form(op: Op) -> str | None:
    name = op.node.op
    if (index := op.optional(_INT32_OPERANDS.get(name, len(op.operands)))) and index.dtype is I64:
        return "int64 indices or sizes"
    if name in _MOST_AXES and rank_of(op, 0) > _MOST_AXES[name]:
        return f"{name} on more than {_MOST_AXES[name]} axes"
    if op.outputs and op.output.dtype not in _RESULTS.get(name, DType):
        return f"{name} to {op.output.dtype}"
    if name == "QUANTIZE" and (op.output.dtype not in _CONVERSIONS[op.input(0).dtype] or has_several_scales(op.output)):
        return f"this QUANTIZE from {op.input(0).dtype} to {op.output.dtype}"
    if name == "CONCATENATION" and len(op.operands) > _MOST_JOINED:
        return f"CONCATENATION of more than {_MOST_JOINED} tensors"
    if name in ("SVDF", _LSTM) and data_type(op) is F32 and any(x and x.is_quantized for x in op.operands):
        return "float activations with integer weights"
    if name == _LSTM and (not op.optional(1) or any(map(op.optional, _LSTM_EXTRAS))):
        return "an LSTM with coupled gates, peepholes, norms or a projection"
    if name == _LSTM and len(op.operands) != _LSTM_EXTRAS[-1] + 1:
        return "an LSTM in its older form with 20 operands"
    if name == "PRELU" and op.input(1).dtype is I16:
        return "an int16 alpha"
    if name == "STRIDED_SLICE" and op.input(1).size != rank_of(op, 0):
        return "a STRIDED_SLICE that does not name each axis"
    if name == "CONCATENATION" and op.options["fused_activation_function"] != "NONE":
        return "a fused activation"
    return None


def _lacks_sizes(op: Op) -> str | None:
    """Why TFLite Micro cannot plan the node's memory. It does that before any data, from the sizes in the file."""
    if not is_pure(op.node) or op.node.op == "CUMSUM":  # whose axis does not decide a size
        return None
    try:
        shapes = infer(op).shapes
    except NeedsValue:
        return "sizes that depend on the data"
    stated = [value.type.size for value in op.node.outputs]
    agree = all(math.prod(shape) == size for shape, size in zip(shapes, stated))
    return None if agree else "a result of another size than the file states"
