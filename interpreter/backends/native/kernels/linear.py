"""Lowers a `Linear` in its arithmetic. The operator supplies only how activations and filters are multiplied."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from enum import IntEnum
from typing import TypeAlias

from interpreter.backends.native.kernels.blockwise import multiply_in_blocks, scaled_sums
from interpreter.backends.native.kernels.dynamic_range import Scaling
from interpreter.backends.native.kernels.filters import Filters, coded_weights
from interpreter.backends.native.kernels.multiplying import multiply_vectors
from interpreter.backends.native.lowering import Lowered
from interpreter.backends.native.memory import Border, View, is_byte_coded
from interpreter.backends.native.program import Program
from interpreter.backends.native.targets import Target
from interpreter.backends.native.types import FLOAT32, INT32
from interpreter.ir.types import Shape
from interpreter.ops.numerics.linear import Arithmetic, Linear
from interpreter.ops.numerics.xnnpack import is_delegated

Contract: TypeAlias = Callable[[Program, Filters, View, View], None]
"""Appends the steps from the activations to the result."""


class Bytes(IntEnum):
    """Which 8-bit codes an operator wants as bytes, and not as int16."""

    NONE = 0
    INPUTS = 1
    INPUTS_AND_RESULTS = 2


def on_images(
    linear: Linear, border: Border, contract: Contract, wants_bytes: Callable[[Target, Filters], Bytes]
) -> Lowered | None:
    """`contract` gets NHWC activations that have `border`."""
    x = linear.x
    _, height, width, _ = linear.x.shape
    output = linear.op.output
    dwarfed = border.top + border.bottom > 3 * height + 64 or border.left + border.right > 3 * width + 64
    if dwarfed or (filters := Filters.of(linear)) is None:
        return None
    scaling = Scaling.of(linear) if linear.arithmetic is Arithmetic.DYNAMIC_RANGE else None

    def build(program: Program) -> None:
        wanted = wants_bytes(program.target, filters) if scaling or is_byte_coded(x) else Bytes.NONE
        if scaling:
            codes, ranges = scaling.quantize(program, program.image(x, border), border, in_bytes=bool(wanted))
            contract(program, filters, codes, sums := program.temporary(INT32, output.shape))
            scaling.restore(program, sums, ranges, filters.weights.sums if wanted else None, program.result(output))
        elif wanted is Bytes.NONE:
            contract(program, filters, program.image(x, border), program.result(output))
        else:
            codes = program.in_bytes(x, border)
            gives_bytes = wanted is Bytes.INPUTS_AND_RESULTS
            with program.byte_result(output) if gives_bytes else nullcontext(program.result(output)) as result:
                contract(program, replace(filters, zero=program.zero_byte(x)), codes, result)

    return Lowered(build, {x: border})


def on_vectors(linear: Linear, shape: Shape, oriented: Callable[[View], View] = lambda view: view) -> Lowered | None:
    """The activations, once `oriented`, are a matrix of this shape, each line of which meets all the filters."""
    if (filters := Filters.of(linear)) is None:
        return None
    scaling = Scaling.of(linear) if linear.arithmetic is Arithmetic.DYNAMIC_RANGE else None

    def build(program: Program) -> None:
        in_bytes = bool(scaling or is_byte_coded(linear.x)) and filters.suit_bytes(program.target, shape[1])
        view = program.in_bytes(linear.x) if in_bytes and not scaling else program.view(linear.x)
        x = program.compact(oriented(view)).reshaped(shape)
        result = program.result(linear.op.output, dense=True).reshaped((shape[0], linear.channels))
        if scaling:
            codes, ranges = scaling.quantize(program, x, in_bytes=in_bytes)
            multiply_vectors(program, filters, codes, sums := program.temporary(INT32, result.shape))
            scaling.restore(program, sums, ranges, filters.weights.sums if in_bytes else None, result)
        else:
            multiply_vectors(
                program, replace(filters, zero=program.zero_byte(linear.x)) if in_bytes else filters, x, result
            )

    return Lowered(build)


def in_blocks(linear: Linear, shape: Shape) -> Lowered | None:
    """Like `on_vectors`, for `Arithmetic.BLOCKWISE` with XNNPACK's scales."""
    if not is_delegated(linear.op) or (coded := coded_weights(linear)) is None:
        return None
    scaling = Scaling.of(linear)

    def build(program: Program) -> None:
        in_bytes = program.target.byte_dot is not None
        x = program.dense(linear.x).reshaped(shape)
        result = program.result(linear.op.output, dense=True).reshaped((shape[0], linear.channels))
        codes, ranges = scaling.quantize(program, x, in_bytes=in_bytes)
        multiply_in_blocks(program, coded, codes, sums := program.temporary(FLOAT32, result.shape))
        scaling.restore(program, sums, ranges, scaled_sums(coded) if in_bytes else None, result)

    return Lowered(build)
