"""Lowers a `Linear` in its arithmetic. The operator supplies only how activations and filters are multiplied."""

from collections.abc import Callable
from typing import TypeAlias

from interpreter.backends.native.kernels.dynamic_range import Scaling
from interpreter.backends.native.kernels.filters import Filters
from interpreter.backends.native.kernels.product import multiply_vectors
from interpreter.backends.native.lowering import Lowered
from interpreter.backends.native.memory import Border, View
from interpreter.backends.native.program import Program
from interpreter.backends.native.types import INT16, INT32
from interpreter.ops.numerics.linear import Arithmetic, Linear

Contract: TypeAlias = Callable[[Program, Filters, View, View], None]
"""Appends the steps from the activations to the result."""


def on_images(linear: Linear, border: Border, contract: Contract) -> Lowered | None:
    """`contract` gets NHWC activations that have `border`."""
    x, (_, height, width, _) = linear.x, linear.x.shape
    dwarfed = border.top + border.bottom > 3 * height + 64 or border.left + border.right > 3 * width + 64
    if dwarfed or (filters := Filters.of(linear)) is None:
        return None
    if linear.arithmetic is not Arithmetic.DYNAMIC_RANGE:
        return Lowered(lambda p: contract(p, filters, p.image(x, border), p.result(linear.op.output)), {x: border})
    scaling = Scaling.of(linear)

    def build(program: Program) -> None:
        codes, sums = program.temporary(INT16, x.shape, border), program.temporary(INT32, linear.op.output.shape)
        scales = scaling.quantize(program, program.dense(x), codes)
        contract(program, filters, codes, sums)
        scaling.restore(program, sums, scales, program.result(linear.op.output))

    return Lowered(build)


def on_vectors(linear: Linear, vectors: Callable[[Program], View]) -> Lowered | None:
    """`vectors` gives the activations as a dense matrix, each line of which meets all the filters."""
    if (filters := Filters.of(linear)) is None:
        return None
    scaling = Scaling.of(linear) if linear.arithmetic is Arithmetic.DYNAMIC_RANGE else None

    def build(program: Program) -> None:
        x = vectors(program)
        result = program.result(linear.op.output, dense=True).reshaped((x.shape[0], linear.channels))
        if scaling is None:
            multiply_vectors(program, filters, x, result)
            return
        codes, sums = program.temporary(INT16, x.shape), program.temporary(INT32, result.shape)
        scales = scaling.quantize(program, x, codes)
        multiply_vectors(program, filters, codes, sums)
        scaling.restore(program, sums, scales, result)

    return Lowered(build)
