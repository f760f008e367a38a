"""RNN and its sequence forms: state = activation(weights @ input + recurrent @ state + bias)."""

from collections.abc import Sequence

from interpreter.ir.types import Array
from interpreter.ops.contract.context import Execute, Op, Tensor, require
from interpreter.ops.contract.registry import F32, Trait, operator
from interpreter.ops.families.recurrent.real import Affine, activation, check_real, product
from interpreter.ops.families.recurrent.sequence import (
    Layer,
    Timeline,
    both_ways,
    check_shape,
    matrix_shape,
    one_way,
    two_way_inputs,
)


class RnnCell:
    def __init__(self, op: Op, weights: Sequence[Tensor], recurrent: Tensor, bias: Tensor) -> None:
        self._inputs = Affine.of(op, weights, bias)
        self._recurrent = product(op, recurrent)
        self._activation = activation(op)

    def drive(self, inputs: Sequence[Array]) -> Array:
        return self._inputs(inputs)

    def step(self, drive: Array, state: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        drive += self._recurrent(state[0])
        hidden = self._activation(drive)
        return hidden, [hidden]


def _layer(
    op: Op, timeline: Timeline, first: int = 1, inputs: tuple[int, ...] = (0,), auxiliary: Tensor | None = None
) -> Layer:
    """The layer whose weights, recurrent weights, bias and state start at position `first`."""
    main, recurrent, bias, state = map(op.input, range(first, first + 4))
    weights = [main, auxiliary] if auxiliary else [main]
    units, _ = matrix_shape(main)
    for position, matrix in zip(inputs, weights, strict=True):
        check_shape(matrix, units, timeline.depth(op.input(position)))
    check_shape(recurrent, units, units)
    check_shape(bias, units)
    timeline.check_state(state, units)
    check_real(op, [*inputs, first + 3], [*weights, recurrent, bias])
    macs = recurrent.size + sum(matrix.size for matrix in weights)
    return Layer(inputs, {first + 3: units}, units, macs, lambda: RnnCell(op, weights, recurrent, bias))


@operator("RNN", dtypes=(F32,), updates=(4,), traits=Trait.WEIGHS)
def rnn(op: Op) -> Execute:
    timeline = Timeline.single_step(op.input(0))
    return one_way(op, timeline, _layer(op, timeline))


@operator("UNIDIRECTIONAL_SEQUENCE_RNN", dtypes=(F32,), updates=(4,), traits=Trait.WEIGHS)
def sequence_rnn(op: Op) -> Execute:
    timeline = Timeline.of(op.input(0), op.options["time_major"])
    return one_way(op, timeline, _layer(op, timeline))


@operator("BIDIRECTIONAL_SEQUENCE_RNN", dtypes=(F32,), updates=(4, 8), traits=Trait.WEIGHS)
def bidirectional_rnn(op: Op) -> Execute:
    timeline = Timeline.of(op.input(0), op.options["time_major"])
    ahead, back = op.optional(10), op.optional(11)
    require((ahead is None) == (back is None), "only one direction has weights for the auxiliary input")
    forward, backward = two_way_inputs(op, auxiliary=9, weighted=ahead is not None)
    return both_ways(op, timeline, _layer(op, timeline, 1, forward, ahead), _layer(op, timeline, 5, backward, back))
