"""Circle's GRU, which is Keras's with `reset_after`. Its state operand is only read."""

from collections.abc import Sequence

from interpreter.ir.types import Array
from interpreter.ops.contract.context import Execute, Op
from interpreter.ops.contract.registry import F32, Trait, operator
from interpreter.ops.families.recurrent.real import Affine, activation, check_real
from interpreter.ops.families.recurrent.sequence import Layer, Timeline, check_shape, matrix_shape, unroll
from interpreter.ops.families.sigmoid import logistic

# The schema's names mislead: `hidden_hidden` acts on the input, and `hidden_input` on the state.
_WEIGHTS, _BIAS, _RECURRENT, _RECURRENT_BIAS, _STATE = range(1, 6)


class GruCell:
    def __init__(self, op: Op) -> None:
        self._inputs = Affine.of(op, [op.input(_WEIGHTS)], op.optional(_BIAS))
        self._recurrent = Affine.of(op, [op.input(_RECURRENT)], op.optional(_RECURRENT_BIAS))
        # ONE writes NONE, and computes tanh.
        self._activation = activation(op, "TANH" if op.options["fused_activation_function"] == "NONE" else None)

    def drive(self, inputs: Sequence[Array]) -> Array:
        return self._inputs(inputs)

    def step(self, drive: Array, state: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        previous = state[0]
        recurrent = self._recurrent(state)
        units = len(previous)
        gates = logistic(drive[: 2 * units] + recurrent[: 2 * units])
        update = gates[:units]
        reset = gates[units:]
        candidate = self._activation(drive[2 * units :] + reset * recurrent[2 * units :])
        hidden = candidate + update * (previous - candidate)
        return hidden, [hidden]


def _timeline(op: Op, units: int) -> Timeline:
    """ONE puts time first even where `time_major` is off, so the batch leads only if the state fits no other way."""
    timeline = Timeline.of(op.input(0), time_major=True)
    if op.options["time_major"] or op.input(_STATE).size == timeline.batch * units:
        return timeline
    return Timeline.of(op.input(0), time_major=False)


@operator("GRU", dtypes=(F32,), note="Circle only", traits=Trait.WEIGHS)
def gru(op: Op) -> Execute:
    weights = op.input(_WEIGHTS)
    recurrent = op.input(_RECURRENT)
    biases = map(op.optional, (_BIAS, _RECURRENT_BIAS))
    _, units = matrix_shape(recurrent)
    timeline = _timeline(op, units)
    check_shape(weights, 3 * units, timeline.depth(op.input(0)))
    check_shape(recurrent, 3 * units, units)
    for bias in biases:
        check_shape(bias, 3 * units)
    timeline.check_state(op.input(_STATE), units)
    check_real(op, (0, _STATE), op.operands[_WEIGHTS:_STATE])
    layer = Layer((0,), {_STATE: units}, units, weights.size + recurrent.size, lambda: GruCell(op))

    sequences = op.options["return_sequences"]
    last_step = (1, timeline.batch) if timeline.time_major else (timeline.batch, 1)
    shape = (*(timeline.leading if sequences else last_step), units)
    op.returns(shape, macs=timeline.steps * timeline.batch * layer.macs)
    run = unroll(op, timeline, layer)

    def execute(*operands: Array) -> Array:
        outputs, last = run(*operands)
        return outputs if sequences else last.reshape(len(last), *shape)

    return execute
