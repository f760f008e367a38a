"""The two targets for LiteRT 2.4.1 on x86-64: with its default kernels, and with only its reference kernels.

By default, LiteRT hands every node that XNNPACK accepts to XNNPACK, and runs the others on its optimized kernels.
"""

from interpreter.ir.graph import Node
from interpreter.ir.module import Module, WeightMode
from interpreter.ir.types import DType
from interpreter.ops.contract.context import Op
from interpreter.ops.contract.numerics import Numerics, Rounding
from interpreter.ops.contract.registry import F32, I8, I16, I32, I64, U8, Trait, has_trait
from interpreter.ops.families.mediapipe import MEDIAPIPE_OPERATORS
from interpreter.ops.numerics.fixedpoint import power_of_two
from interpreter.targets.base import Target, computed_operand, is_over_pixels
from interpreter.targets.kernel_table import data_type
from interpreter.targets.litert_faults import DEFAULT_FAULTS, REFERENCE_FAULTS
from interpreter.targets.litert_refusals import activations_of, litert_lacks, reference_lacks
from interpreter.targets.litert_releases import oldest_release
from interpreter.targets.xnnpack import XNNPACK_ROUNDINGS, computes_codes, why_slower_than_float, xnnpack_lacks

_MOST_GAIN = 256
"""The largest gain from a product's sum to its result.

XNNPACK accepts a node beyond it, and then fails to prepare it.
"""
_XNNPACK_ON_FLOAT16 = {
    **dict.fromkeys(("ABS", "CEIL", "DEPTH_TO_SPACE", "DIV", "ELU", "EXP", "HARD_SWISH", "LEAKY_RELU", "LOG"), ()),
    **dict.fromkeys(("RELU", "RELU6", "RELU_N1_TO_1", "RSQRT", "SQRT", "SQUARE", "SQUARED_DIFFERENCE", "SUB"), ()),
    **dict.fromkeys(("MEAN", "PRELU", "REDUCE_MAX", "REDUCE_MIN", "SUM"), (1,)),
    "SPLIT": (0,),
}
"""The operators that only XNNPACK runs on float16, each with the operands that must be constants."""
_REDUCTIONS = ("REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM")
_WITH_STORED_PARAMETERS = (
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "MEAN", "SUM", "RESIZE_BILINEAR"),
)


class LitertReference(Target):
    name = "litert-reference"
    runtime = "LiteRT's reference"
    kernels = "LiteRT 2.4.1 BUILTIN_REF"
    faults = REFERENCE_FAULTS
    has_signatures = True

    def lacks(self, op: Op) -> str | None:
        return reference_lacks(op) or litert_lacks(op.node)

    def oldest_release(self, module: Module) -> str:
        return oldest_release(module)


class Litert(Target):
    name = "litert"
    runtime = "LiteRT"
    kernels = "LiteRT 2.4.1 with XNNPACK, on x86-64"
    faults = DEFAULT_FAULTS
    has_signatures = True
    fast_path = "XNNPACK"

    def why_slow(self, op: Op) -> str | None:
        return xnnpack_lacks(op)

    def why_slower_than_float(self, op: Op) -> str | None:
        return why_slower_than_float(op)

    def oldest_release(self, module: Module) -> str:
        return oldest_release(module)

    def lacks(self, op: Op) -> str | None:
        if has_trait(op.node, Trait.PRODUCT) and computes_codes(op) and _largest_gain(op) >= _MOST_GAIN:
            return f"a product that is scaled up by {_MOST_GAIN} or more"
        if op.node.op in _REDUCTIONS and data_type(op) is DType.BOOL:
            return f"{op.node.op} on bool"
        return (
            litert_lacks(op.node) if _has_no_need_of_the_reference(op) else reference_lacks(op) or litert_lacks(op.node)
        )

    def minds_storage(self, node: Node, position: int) -> bool:
        is_parameter = node.inputs[position] is not activations_of(node)
        return is_parameter and node.op in _WITH_STORED_PARAMETERS and node.outputs[0].type.dtype in (I8, U8)

    def weight_mode(self, stored: WeightMode) -> WeightMode:
        return "xnnpack" if stored == "dynamic-range" else stored

    def numerics(self, op: Op) -> Numerics:
        if not computes_codes(op):
            return _optimized_product(op) if has_trait(op.node, Trait.PRODUCT) else _optimized(op)
        is_from_floats = op.input(0).dtype is F32
        return Numerics(Rounding.FLOAT32 if is_from_floats else XNNPACK_ROUNDINGS[op.node.op], clamps_to_even=True)


def _has_no_need_of_the_reference(op: Op) -> bool:
    """Whether XNNPACK, or the list of custom operators, has a kernel that the reference may lack."""
    if op.node.label in ("aeq.hadamard_rotation", *MEDIAPIPE_OPERATORS):
        return True
    if op.node.op == "LOGISTIC":
        return computes_codes(op)
    is_listed = data_type(op) is DType.FLOAT16 and op.node.op in _XNNPACK_ON_FLOAT16
    return is_listed and not computed_operand(op, _XNNPACK_ON_FLOAT16)


def _largest_gain(op: Op) -> float:
    x = op.input(2 if op.node.op == "TRANSPOSE_CONV" else 0)
    scales = op.input(1).quantization
    return float(x.scale * scales.scale.max() / op.output.scale) if scales else 0


def _optimized_product(op: Op) -> Numerics:
    """Most go through the matrix library ruy. What it has no form for runs on a reference kernel."""
    name = op.node.op
    weights = op.node.inputs[1]
    x = op.input(2 if name == "TRANSPOSE_CONV" else 0)
    if not x.is_quantized or weights is None or weights.type.dtype is I16 or name == "BATCH_MATMUL":
        return Numerics()
    if name == "FULLY_CONNECTED":
        bias = op.optional(2)
        has_wide_sums = (bias is not None and bias.dtype is I64) or op.options["quantized_bias_type"] is I64
        is_special = weights.sparsity is not None or op.options["weights_format"] != "DEFAULT"
        return Numerics() if is_special or (x.dtype is I16 and has_wide_sums) else Numerics(Rounding.TWICE_UP)
    if x.dtype is I16 and op.options.get("quantized_bias_type") is not I32:
        return Numerics()
    if name == "CONV_2D":
        is_grouped = (value := op.node.inputs[0]) is not None and value.type.shape[-1:] != weights.type.shape[-1:]
        return Numerics() if is_grouped else Numerics(Rounding.TWICE_UP)
    if x.dtype is U8:
        return Numerics(Rounding.TWICE_UP) if name == "TRANSPOSE_CONV" else Numerics()
    return Numerics(Rounding.TWICE_UP, lanes=8) if name in ("TRANSPOSE_CONV", "DEPTHWISE_CONV_2D") else Numerics()


def _optimized(op: Op) -> Numerics:
    name = op.node.op
    x = op.input(0)
    output = op.output
    if name == "QUANTIZE" and output.quantization and output.quantization.per_tensor:
        if x.dtype is F32 and output.dtype in (I8, U8, I16):
            return Numerics(Rounding.FLOAT32, lanes=8)
        if {x.dtype, output.dtype} <= {I8, U8}:
            return Numerics(Rounding.TWICE_UP, lanes=16)
    if x.dtype in (I8, U8) and name in ("SOFTMAX", "LOG_SOFTMAX"):
        return Numerics(Rounding.FLOAT32_AWAY if name == "SOFTMAX" else Rounding.FLOAT32)
    if name == "MEAN" and x.dtype in (I8, U8):
        return Numerics(Rounding.TWICE) if is_over_pixels(op) else Numerics()
    if name == "ADD" and x.dtype is I16:
        return Numerics(lanes=16, shifts_first=True)
    if name == "SUM":
        return Numerics(Rounding.FLOAT32_AWAY)
    if x.dtype is I16 and x.is_quantized and name in ("LOGISTIC", "TANH"):
        has_power_of_two = power_of_two(x.scale) in ((-12,) if name == "LOGISTIC" else (-12, -11))
        return Numerics(Rounding.SERIES) if has_power_of_two else Numerics()
    return Numerics()
