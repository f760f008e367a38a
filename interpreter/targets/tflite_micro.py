"""TFLite Micro's portable kernels, as its Python wheel has them."""

from interpreter.ops.contract.context import Op
from interpreter.ops.contract.numerics import Numerics, Rounding
from interpreter.ops.contract.registry import I8, I16, I32
from interpreter.targets.base import Target


class TfliteMicro(Target):
    name = "tflite-micro"
    runtime = "TFLite Micro"
    kernels = "TFLite Micro's reference kernels"

    def lacks(self, op: Op) -> str | None:
        return None

    def numerics(self, op: Op) -> Numerics:
        name, x = op.node.op, op.input(0)
        if name in ("FULLY_CONNECTED", "CONV_2D") and x.is_quantized:
            bias = op.optional(2)
            has_narrow_sums = x.dtype is not I16 or (bias.dtype if bias else op.options["quantized_bias_type"]) is I32
            has_one_scale = bool((scales := op.input(1).quantization) and scales.per_tensor)
            in_float32 = name == "FULLY_CONNECTED" and has_one_scale
            return Numerics(Rounding.TWICE if has_narrow_sums else Rounding.SHORT, float32_scales=in_float32)
        if name == "TRANSPOSE_CONV" and op.output.dtype is I16:
            return Numerics(Rounding.SHORT)
        if (name, x.dtype) in (("LOGISTIC", I8), ("TANH", I8), ("RSQRT", I16)):
            return Numerics(Rounding.SERIES)
        if (name, x.dtype) == ("SQUARED_DIFFERENCE", I16):
            return Numerics(left_shift=0)
        return Numerics(float32_scales=(name, x.dtype) == ("SOFTMAX", I16))
