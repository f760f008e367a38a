"""How much an integer kernel magnifies its numbers on the way to the result's codes."""

import math

from interpreter.ops.contract.context import Op
from interpreter.ops.contract.registry import Trait, has_trait

WRAPPING_GAIN = 2.0**30
"""From this gain on, a multiplier's shift overflows.

That happens in dead layers, since their result's scale is almost zero.
"""


def gain(op: Op) -> float:
    """0 where the operands or the result are not codes."""
    result = op.output.quantization if op.outputs else None
    coded = (x for at, x in enumerate(op.operands) if x and (not at or x.dtype.numpy.itemsize <= 2))  # no bias
    factors = [x.quantization for x in coded if x.quantization]
    if result is None or not result.per_tensor or not result.scale or not factors:
        return 0
    scales = [float(abs(quantization.scale).max(initial=0)) for quantization in factors]
    multiplies = has_trait(op.node, Trait.PRODUCT) or op.node.op == "MUL"
    return (math.prod(scales) if multiplies else max(scales)) / float(result.scale)
