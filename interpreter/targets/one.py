"""Samsung ONE: its luci-interpreter, and its runtime onert for the nodes that only that has a kernel for."""

from interpreter.ops.contract.context import Op
from interpreter.ops.contract.numerics import Numerics, Rounding
from interpreter.ops.contract.registry import I8, I16, U8
from interpreter.targets.base import Target, is_over_pixels


class One(Target):
    name = "one"
    runtime = "ONE"
    kernels = "ONE's luci-interpreter, and onert 0.1.0 for what only that has"

    def lacks(self, op: Op) -> str | None:
        return None

    def numerics(self, op: Op) -> Numerics:
        name, dtype = op.node.op, op.output.dtype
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
