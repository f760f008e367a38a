"""SVDF: a dense layer into the end of each filter's memory, and a product with one group for each unit."""

import numpy as np

from interpreter.backends.native.kernels.epilogue import general_ending
from interpreter.backends.native.kernels.filters import Filters
from interpreter.backends.native.kernels.multiplying import multiply, multiply_vectors
from interpreter.backends.native.kernels.recurrent import float_filters, integer_filters, saturating_requantizer
from interpreter.backends.native.kernels.weights import Weights
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import can_hold
from interpreter.backends.native.program import Program
from interpreter.ir.types import DType
from interpreter.ops.contract.context import Op
from interpreter.ops.families.recurrent.svdf import BIAS, FEATURE_WEIGHTS, STATE, TIME_WEIGHTS, IntegerSvdf
from interpreter.ops.numerics.epilogue import Clamp


def _filters(op: Op) -> tuple[Filters, Filters] | None:
    """Over the features, and over time."""
    units = op.output.shape[1]
    bias = op.optional(BIAS)
    over_time = op.input(TIME_WEIGHTS).constant().reshape(units, -1)
    biases = np.zeros(units, np.float32) if bias is None else bias.constant()
    if op.output.is_quantized:
        cell = IntegerSvdf(op, units)
        ending = general_ending(saturating_requantizer(cell.to_output, op.output.zero_point, DType.INT8), biases)
        features = integer_filters(cell.features, op.input(0), saturating=True)
        return None if features is None else (features, Filters(Weights.of(over_time), *ending))
    all_float = all(operand.dtype is DType.FLOAT32 for operand in op.operands if operand)
    if not all_float or op.options["fused_activation_function"] in ("TANH", "SIGN_BIT"):
        return None
    return float_filters(op.input(FEATURE_WEIGHTS).constant()), float_filters(over_time, biases, Clamp.of(op))


@lowering("SVDF")
def svdf(op: Op) -> Lowered | None:
    if not (can_hold(op.input(0)) and can_hold(op.input(STATE))) or (both := _filters(op)) is None:
        return None
    batch, units = op.output.shape
    filters, size = op.input(TIME_WEIGHTS).shape

    def build(program: Program) -> None:
        old = program.dense(op.input(STATE)).reshaped((batch, filters, size))
        features = program.temporary(old.element, (batch, filters))
        multiply_vectors(program, both[0], program.dense(op.input(0)), features)
        new = program.result(op.outputs[1], dense=True).reshaped(old.shape)
        if size > 1:
            # In one run, each filter's newest place gets its neighbour's oldest value, which is replaced below.
            source, destination = (view.reshaped((batch, filters * size)) for view in (old, new))
            program.copy(source.sliced(1, 1, filters * size), destination.sliced(1, 0, filters * size - 1))
        program.copy(features.reshaped((batch, filters, 1)), new.sliced(2, size - 1, size))
        result = program.result(op.output, dense=True).reshaped((batch, units, 1))
        multiply(program, both[1], new.reshaped((batch, units, filters // units * size)), result)

    return Lowered(build)
