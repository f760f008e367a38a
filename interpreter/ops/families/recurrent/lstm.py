"""LSTM and its sequence forms: where each keeps its operands, and which cell their types select."""

from functools import partial

from interpreter.ir.graph import Node
from interpreter.ops.contract.context import Execute, NoIntegerKernel, Op, require
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.contract.registry import F32, I8, U8, Trait, operator
from interpreter.ops.families.recurrent.lstm_basic import BASIC_STATE, basic_lstm
from interpreter.ops.families.recurrent.lstm_composed import ComposedLstm
from interpreter.ops.families.recurrent.lstm_integer import IntegerLstm
from interpreter.ops.families.recurrent.lstm_narrow import NarrowLstm
from interpreter.ops.families.recurrent.lstm_operands import FORGET, Lstm, Positions
from interpreter.ops.families.recurrent.lstm_real import RealLstm
from interpreter.ops.families.recurrent.real import check_real
from interpreter.ops.families.recurrent.sequence import Layer, Timeline, both_ways, one_way, two_way_inputs

_ONE_WAY = Positions()
_STATE = (_ONE_WAY.state, _ONE_WAY.state + 1)


def _cell_type(lstm: Lstm) -> type[RealLstm | IntegerLstm | NarrowLstm | ComposedLstm]:
    op = lstm.op
    at = lstm.at
    if op.input(0).dtype is F32:
        check_real(op, [*at.inputs, at.state, at.state + 1], [*lstm.matrices, *lstm.gains, *lstm.biases])
        return RealLstm
    if op.rounding is Rounding.TWICE and lstm.is_plain:
        ComposedLstm.check(lstm)
        return ComposedLstm
    for cell_type in (IntegerLstm, NarrowLstm):
        if len(op.node.intermediates) == cell_type.INTERMEDIATES:
            cell_type.check(lstm)
            return cell_type
    raise NoIntegerKernel


def _layer(op: Op, timeline: Timeline, at: Positions = _ONE_WAY) -> Layer:
    lstm = Lstm.of(op, timeline, at)
    state = {at.state: lstm.width, at.state + 1: lstm.cells}
    macs = sum(matrix.size for matrix in lstm.matrices)
    return Layer(at.inputs, state, lstm.width, macs, partial(_cell_type(lstm), lstm))


def _is_basic(node: Node) -> bool:
    return bool(node.options["kernel_type"] == "BASIC")


@operator(
    "LSTM", dtypes=(F32, I8, U8), updates=lambda node: BASIC_STATE if _is_basic(node) else _STATE, traits=Trait.WEIGHS
)
def lstm(op: Op) -> Execute:
    if _is_basic(op.node):
        return basic_lstm(op)
    timeline = Timeline.single_step(op.input(0))
    return one_way(op, timeline, _layer(op, timeline))


@operator("UNIDIRECTIONAL_SEQUENCE_LSTM", dtypes=(F32, I8), updates=_STATE, traits=Trait.WEIGHS)
def sequence_lstm(op: Op) -> Execute:
    timeline = Timeline.of(op.input(0), op.options["time_major"])
    return one_way(op, timeline, _layer(op, timeline))


@operator("BIDIRECTIONAL_SEQUENCE_LSTM", dtypes=(F32,), updates=(35, 36, 37, 38), traits=Trait.WEIGHS)
def bidirectional_lstm(op: Op) -> Execute:
    timeline = Timeline.of(op.input(0), op.options["time_major"])
    weighted = op.optional(40 + FORGET) is not None
    require(weighted or op.optional(44 + FORGET) is None, "only one direction has weights for the auxiliary input")
    ahead, back = two_way_inputs(op, auxiliary=39, weighted=weighted)
    forward = Positions(weights=1, state=35, norms=None, auxiliary_weights=40 if weighted else None, inputs=ahead)
    backward = Positions(weights=18, state=37, norms=None, auxiliary_weights=44 if weighted else None, inputs=back)
    return both_ways(op, timeline, _layer(op, timeline, forward), _layer(op, timeline, backward))
