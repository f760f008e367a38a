"""Samsung ONE: its luci-interpreter, and its runtime onert for the nodes that only that has a kernel for."""

from collections.abc import Iterator

from interpreter.ir.types import DType
from interpreter.ops.contract.context import Op
from interpreter.ops.contract.numerics import Numerics, Rounding
from interpreter.ops.contract.registry import F32, I8, I16, U8, Trait, has_trait
from interpreter.targets.base import Fault, Faults, Target, computed_operand, has_several_scales, is_over_pixels
from interpreter.targets.kernel_table import ANY_TYPE, KernelTable, data_type
from interpreter.targets.litert_faults import REFERENCE_FAULTS

LUCI_KERNELS = KernelTable(
    {
        "float32": """
            ABS BATCH_MATMUL COS ELU EXP FLOOR FLOOR_DIV GATHER GELU GRU HARD_SWISH INSTANCE_NORM L2_POOL_2D
            LOCAL_RESPONSE_NORMALIZATION LOG NEG REDUCE_PROD RMS_NORM ROPE RSQRT SELECT SIN SQRT SQUARE
            SQUARED_DIFFERENCE SUM TILE UNIDIRECTIONAL_SEQUENCE_LSTM
        """,
        "float32 uint8": """
            ARG_MAX BATCH_TO_SPACE_ND DEPTH_TO_SPACE L2_NORMALIZATION LEAKY_RELU LOGISTIC LOG_SOFTMAX MAXIMUM MINIMUM
            MIRROR_PAD PADV2 RELU_0_TO_1 RELU6 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SPACE_TO_BATCH_ND
            SPACE_TO_DEPTH SPLIT TANH UNPACK
        """,
        "float32 uint8 int8": "FULLY_CONNECTED PAD SLICE SOFTMAX",
        "float32 uint8 int16": "MAX_POOL_2D MEAN ONE_HOT PRELU RELU SPLIT_V TRANSPOSE_CONV",
        "float32 uint8 int8 int16": "AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D QUANTIZE",
        "uint8 int8 int16": "DEQUANTIZE",
        "float32 int8": "SVDF",
        "float32 int32": "POW",
        "float32 int32 int64": "CUMSUM SELECT_V2",
        "float32 int32 int64 uint8": "DIV EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL SUB",
        "float32 int32 int64 uint8 bool": "NOT_EQUAL STRIDED_SLICE",
        "float32 int32 int64 uint8 int8": "CONCATENATION",
        "float32 int32 int64 uint8 int16": "ADD",
        "float32 int32 int64 int16": "MUL",
        "float32 int32 int64 int8 int16": "FILL FLOOR_MOD",
        "float32 int32 int64 uint8 int8 int16": "PACK",
        "float32 int64 uint8": "TRANSPOSE",
        "float32 bool": "BROADCAST_TO REDUCE_MAX",
        "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR",
        "float32 bool int8 uint8 int16 uint16 int32 uint32 int64 uint64": "CAST",
        ANY_TYPE: "EXPAND_DIMS IF RESHAPE SHAPE SQUEEZE WHILE",
    }
)
ONERT_KERNELS = KernelTable(
    {
        "float32": "ATTENTION BATCH_MATMUL ROUND",
        "float32 int32": "ADD_N BROADCAST_TO FLOOR_DIV RANGE REDUCE_MAX REDUCE_PROD UNPACK ZEROS_LIKE",
        "float32 int32 int64": "NEG",
        "float32 uint8": "FULLY_CONNECTED",
        "float32 int32 uint8": "GATHER MINIMUM SUM TRANSPOSE",
        "float32 uint8 int8": "CONV_2D DEPTHWISE_CONV_2D PADV2 RESIZE_BILINEAR",
        "float32 int32 uint8 int8": "ARG_MAX ARG_MIN",
        "float32 int32 int64 uint8": "SPLIT SPLIT_V",
        "float32 int32 int64 uint8 int8": "ADD DEPTH_TO_SPACE MUL SUB",
        "float32 int32 int64 uint8 bool": "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL",
        "bool": "REDUCE_ALL REDUCE_ANY",
        ANY_TYPE: "RANK",
    }
)
"""onert's kernels, for the operators in which it has a type that luci-interpreter lacks."""
_ONERT_STORED_OPERANDS = {
    **dict.fromkeys(("SUM", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_PROD"), (1,)),
    **dict.fromkeys(("PADV2", "RESIZE_BILINEAR", "TRANSPOSE"), (1,)),
    "RANGE": (0, 1, 2),
    "SPLIT": (0,),
    "SPLIT_V": (1, 2),
}
_UINT8_ONLY_IN_LUCI = ("LEAKY_RELU", "PACK", "RELU", "RELU6", "REVERSE_V2", "STRIDED_SLICE", "UNPACK")
"""onert has these for floats."""
_FOUR_BITS = (DType.INT4, DType.UINT4)


def luci_lacks(op: Op) -> str | None:
    if lacking := LUCI_KERNELS.lacks(op):
        return lacking
    name = op.node.op
    activations = data_type(op)
    if has_trait(op.node, Trait.PRODUCT):
        weights = op.input(1)
        is_four_bit_dense = (name, activations) == ("FULLY_CONNECTED", F32) and weights.dtype in _FOUR_BITS
        if weights.dtype is not activations and not is_four_bit_dense:
            return f"{activations} activations with {weights.dtype} weights"
        if weights.quantization and (weights.quantization.block_size or weights.quantization.block_shape):
            return "blockwise weights"
        if name == "FULLY_CONNECTED" and activations is not F32 and has_several_scales(weights):
            return f"a dense layer on {activations} with a scale for each channel"
    if name == "CONV_2D" and op.input(0).shape[-1:] != op.input(1).shape[-1:]:
        return "a grouped convolution"
    if name in ("DEQUANTIZE", "PRELU") and activations is not I16 and any(map(has_several_scales, op.operands)):
        return f"{name} with a scale for each channel"
    if name == "MEAN" and activations is I16 and not is_over_pixels(op):
        return "an int16 MEAN over other axes than height and width"
    return None


def _runs_on_onert(op: Op) -> bool:
    if ONERT_KERNELS.lacks(op) or computed_operand(op, _ONERT_STORED_OPERANDS):
        return False
    if not has_trait(op.node, Trait.PRODUCT):
        return True
    weights = op.input(1)
    activations = data_type(op)
    if weights.quantization and (weights.quantization.block_size or weights.quantization.block_shape):
        return False
    if activations is F32 and weights.dtype is I8 and op.node.op != "FULLY_CONNECTED":
        return op.node.op != "BATCH_MATMUL" and has_several_scales(weights)
    return weights.dtype is activations or (activations, weights.dtype) == (F32, I8)


def _only_on_onert(op: Op) -> bool:
    return luci_lacks(op) is not None and _runs_on_onert(op)


FAULTS = Faults(REFERENCE_FAULTS.named("plain_narrow_integers"))


@FAULTS.where("FULLY_CONNECTED", there="reads one scale and ignores the others, in onert", here="they count")
def dense_with_one_scale(op: Op) -> object:
    return _only_on_onert(op) and has_several_scales(op.input(1))


@FAULTS.where("ARG_MAX", "ARG_MIN", there="reads int8 as uint8, in onert", here="it is read as it is")
def signed_codes(op: Op) -> object:
    return op.input(0).dtype is I8


@FAULTS.where("CONV_2D", there="takes groups for one, in onert", here="they count")
def grouped(op: Op) -> object:
    return op.input(0).shape[-1:] != op.input(1).shape[-1:]


@FAULTS.where("GATHER", there="ignores batch_dims, in onert", here="it counts")
def gather_in_batches(op: Op) -> object:
    return _only_on_onert(op) and op.options["batch_dims"]


@FAULTS.where("RESIZE_BILINEAR", there="is wrong at the edges of int8 pictures, in onert", here="it is as defined")
def resized_edges(op: Op) -> object:
    return _only_on_onert(op) and op.options["half_pixel_centers"]


@FAULTS.where("SUM", there="lets uint8 sums wrap around, in onert", here="they saturate")
def wrapped_sums(op: Op) -> object:
    return op.output.dtype is U8


@FAULTS.where("SPLIT_V", there="gives wrong parts of int32 and int64, in onert", here="they are right")
def split_integers(op: Op) -> object:
    return _only_on_onert(op)


@FAULTS.where("ROPE", there="reads only the first row of the tables", here="they are broadcast")
def rope_tables(op: Op) -> object:
    table = op.input(1)
    return table.size > table.shape[-1]


@FAULTS.where("GRU", there="ignores the options", here="they count")
def gru_options(op: Op) -> object:
    return op.options["return_sequences"] or op.options["fused_activation_function"] not in ("NONE", "TANH")


class One(Target):
    name = "one"
    runtime = "ONE"
    kernels = "ONE's luci-interpreter, and onert 0.1.0 for what only that has"
    faults = FAULTS

    def lacks(self, op: Op) -> str | None:
        return None if _runs_on_onert(op) else luci_lacks(op)

    def faults_in(self, op: Op) -> Iterator[Fault]:
        return iter(()) if self.lacks(op) else super().faults_in(op)

    def is_unsafe_to_write(self, op: Op) -> bool:
        """Devices run onert. It lacks some uint8 kernels, and crashes on a batch in a convolution of mixed types."""
        if data_type(op) is U8:
            return op.node.op in _UINT8_ONLY_IN_LUCI
        return "CONV" in op.node.op and data_type(op) is F32 and op.input(0).shape[0] > 1

    def numerics(self, op: Op) -> Numerics:
        name = op.node.op
        dtype = op.output.dtype
        if name == "FULLY_CONNECTED" and dtype in (I8, U8):
            return Numerics(Rounding.TWICE, float32_scales=True, spares_lowest_code=True)
        if name in ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV") and (scales := op.input(1).quantization):
            in_float32 = name == "TRANSPOSE_CONV" or dtype is not U8 or not scales.per_tensor
            return Numerics(float32_scales=in_float32, spares_lowest_code=True)
        if name == "ADD" and dtype is I16:
            return Numerics(left_shift=12, spares_lowest_code=True)
        if name == "MEAN" and dtype is I16:
            return Numerics(Rounding.THEN_DIVIDED, spares_lowest_code=True)
        if name == "MEAN" and dtype is U8:
            if is_over_pixels(op):
                return Numerics(Rounding.TWICE)
            keeps_codes = op.input(0).quantization == op.output.quantization
            return Numerics(Rounding.THEN_DIVIDED if keeps_codes else Rounding.FLOAT32_AWAY)
        if name == "QUANTIZE" or (name == "PRELU" and dtype is U8):
            return Numerics(float32_scales=True)
        has_clamp = name == "AVERAGE_POOL_2D" or (name in ("MAX_POOL_2D", "MUL") and dtype is I16)
        return Numerics(spares_lowest_code=has_clamp)
