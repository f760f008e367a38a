"""The plain LSTM over a sequence: four gates, tanh, and no peepholes, norms or projection.

One product computes what the inputs of all time steps add to the gates. Each time step is then a product and three
elementwise steps, on all the rows of a slice.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from interpreter.backends.native import floatmath, simd
from interpreter.backends.native.code import Expr, Pointer
from interpreter.backends.native.kernels.epilogue import multiplier_parts, round_twice, rounding_shift
from interpreter.backends.native.kernels.filters import Filters
from interpreter.backends.native.kernels.multiplying import multiply_vectors
from interpreter.backends.native.kernels.recurrent import float_filters, integer_filters
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import View, can_hold
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Formula
from interpreter.backends.native.types import INT16, INT32
from interpreter.ir.types import Array, DType
from interpreter.ops.contract.context import Op
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.families.recurrent.integer import EVERY_INT16, logistic16, tanh16
from interpreter.ops.families.recurrent.lstm_composed import ComposedLstm
from interpreter.ops.families.recurrent.lstm_integer import IntegerLstm
from interpreter.ops.families.recurrent.lstm_operands import Lstm, Positions
from interpreter.ops.families.recurrent.sequence import Timeline
from interpreter.ops.numerics.fixedpoint import Multiplier

_MAX_STEPS = 2048
"""Time is unrolled into the program."""


@dataclass(frozen=True)
class FloatGates(Formula):
    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        return Expr.__add__


@dataclass(frozen=True)
class FloatState(Formula):
    clip: float

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        def compute(admit: Expr, forget: Expr, candidate: Expr, cell: Expr) -> Expr:
            cell = floatmath.logistic(forget) * cell + floatmath.logistic(admit) * floatmath.tanh(candidate)
            return cell.at_most(self.clip).at_least(-self.clip) if self.clip > 0 else cell

        return compute


@dataclass(frozen=True)
class FloatOutput(Formula):
    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        return lambda gate, cell: floatmath.logistic(gate) * floatmath.tanh(cell)


def _activated(tables: Pointer, which: int, x: Expr) -> Expr:
    """The tables of `_tables` are 0 for the logistic function, 1 for a gate's tanh and 2 for the state's."""
    return (tables.cast(INT16) + ((which << 16) + (1 << 15))).lookup(x).to(INT32)


@cache
def _tables(exponent: int) -> Array:
    return np.stack([table(EVERY_INT16) for table in (logistic16(), tanh16(), tanh16(15 + exponent))]).astype(np.int16)


@dataclass(frozen=True)
class IntegerGates(Formula):
    reach: int
    """The recurrent share saturates below this."""

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        def compute(drive: Expr, sums: Expr, *multiplier: Expr) -> Expr:
            recurrent = round_twice(sums, *multiplier).at_least(-self.reach).at_most(self.reach - 1)
            return simd.saturated_int16(drive.to(INT32) + recurrent)

        return compute


@dataclass(frozen=True)
class IntegerState(Formula):
    exponent: int
    clip: int

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        def compute(admit: Expr, forget: Expr, candidate: Expr, cell: Expr) -> Expr:
            added = rounding_shift(
                _activated(constants, 0, admit) * _activated(constants, 1, candidate), 30 + self.exponent
            )
            kept = rounding_shift(_activated(constants, 0, forget) * cell.to(INT32), 15)
            cell = simd.saturated_int16(kept + added.to(INT16).to(INT32))
            return cell.at_most(self.clip).at_least(-self.clip) if self.clip > 0 else cell

        return compute


@dataclass(frozen=True)
class ComposedState(Formula):
    to_kept: tuple[int, ...]
    to_added: tuple[int, ...]
    clip: int

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        def rescaled(product: Expr, multiplier: tuple[int, ...]) -> Expr:
            return simd.saturated_int16(round_twice(product, *map(product.like, multiplier))).to(INT32)

        def compute(admit: Expr, forget: Expr, candidate: Expr, cell: Expr) -> Expr:
            added = rescaled(_activated(constants, 0, admit) * _activated(constants, 1, candidate), self.to_added)
            kept = rescaled(_activated(constants, 0, forget) * cell.to(INT32), self.to_kept)
            cell = simd.saturated_int16(kept + added)
            return cell.at_most(self.clip).at_least(-self.clip) if self.clip > 0 else cell

        return compute


@dataclass(frozen=True)
class IntegerOutput(Formula):
    multiplier: tuple[int, ...]
    hidden_zero_point: int
    zero_point: int

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        def compute(gate: Expr, cell: Expr) -> Expr:
            product = _activated(constants, 0, gate) * _activated(constants, 2, cell)
            steps = round_twice(product, *map(product.like, self.multiplier))
            code = steps.at_least(-128 - self.hidden_zero_point).at_most(127 - self.hidden_zero_point)
            return (code + (self.hidden_zero_point - self.zero_point)).to(INT16)

        return compute


@dataclass(frozen=True)
class Cell:
    input: Filters
    recurrent: Filters
    gates: Formula
    """Computes the gates from the two products and `per_gate`."""
    per_gate: Sequence[Array]
    state: Formula
    output: Formula
    constants: Array
    """The constants of the formulas `state` and `output`."""


def _float_cell(lstm: Lstm) -> Cell | None:
    options = lstm.op.options
    if (
        any(x.dtype is not DType.FLOAT32 for x in lstm.op.operands if x)
        or options["fused_activation_function"] != "TANH"
    ):
        return None
    stacks = zip(*((gate.weights[0], gate.bias, gate.recurrent) for gate in lstm.gates))
    weights, bias, recurrent = (np.concatenate([tensor.constant() for tensor in stack]) for stack in stacks)
    products = float_filters(weights, bias), float_filters(recurrent)
    return Cell(*products, FloatGates(), [], FloatState(options["cell_clip"]), FloatOutput(), np.zeros(1))


def _integer_cell(lstm: Lstm) -> Cell | None:
    zero_point = lstm.op.output.zero_point
    if lstm.output_state.zero_point != zero_point:
        return None
    form: ComposedLstm | IntegerLstm
    state: Formula
    if lstm.op.rounding is Rounding.TWICE:
        form = ComposedLstm(lstm)
        gates = IntegerGates(1 << 15)
        tables = form.tables
        state = ComposedState(_parts(form.to_kept), _parts(form.to_added), form.cell_clip)
    elif len(lstm.op.node.intermediates) == IntegerLstm.INTERMEDIATES:
        form = IntegerLstm(lstm)
        if form.exponent < -15:
            return None
        gates = IntegerGates(1 << 16)
        tables = _tables(form.exponent)
        state = IntegerState(form.exponent, form.cell_clip)
    else:
        return None
    inputs = integer_filters(form.input, lstm.inputs[0], saturating=True)
    recurrent = integer_filters(form.recurrent, lstm.output_state, saturating=False)
    if inputs is None or recurrent is None or abs(form.hidden_zero) > 128:
        return None
    per_gate = [part.ravel() for part in multiplier_parts(form.recurrent.multiplier)]
    output = IntegerOutput(_parts(form.to_hidden), form.hidden_zero, zero_point)
    return Cell(inputs, recurrent, gates, per_gate, state, output, tables)


def _parts(multiplier: Multiplier) -> tuple[int, ...]:
    return tuple(map(int, multiplier_parts(multiplier)))


@lowering("UNIDIRECTIONAL_SEQUENCE_LSTM")
def sequence_lstm(op: Op) -> Lowered | None:
    timeline = Timeline.of(op.input(0), op.options["time_major"])
    lstm = Lstm.of(op, timeline, Positions())
    if not lstm.is_plain or timeline.steps > _MAX_STEPS or not all(map(can_hold, (op.input(0), lstm.output_state))):
        return None
    cell = _integer_cell(lstm) if op.output.is_quantized else _float_cell(lstm)
    return None if cell is None else Lowered(lambda program: _unroll(program, lstm, cell))


def _unroll(program: Program, lstm: Lstm, cell: Cell) -> None:
    op = lstm.op
    timeline = lstm.timeline
    cells = lstm.cells

    def by_time(view: View) -> View:
        return view if timeline.time_major else view.transposed(1, 0, 2)

    x = by_time(program.dense(op.input(0)))
    outputs = by_time(program.result(op.output, dense=True))
    drives = program.temporary(x.element, (timeline.steps, timeline.batch, 4 * cells))
    multiply_vectors(program, cell.input, x, drives)
    shape = (1, timeline.batch, cells)
    first_output, state = (program.dense(tensor).reshaped(shape) for tensor in (lstm.output_state, lstm.cell_state))
    last_output, last_state = (program.result(tensor, dense=True).reshaped(shape) for tensor in op.outputs[1:])
    sums = program.temporary(cell.recurrent.epilogue.result, (1, timeline.batch, 4 * cells))
    gates = program.temporary(x.element, sums.shape)
    *early_gates, output_gate = (gates.sliced(2, at * cells, (at + 1) * cells) for at in range(4))
    per_gate = list(map(View.of_constant, cell.per_gate))
    constants = View.of_constant(cell.constants)
    repeat = None
    multiply_vectors(program, cell.recurrent, first_output, sums)
    for time in range(timeline.steps):
        if time == 1:
            repeat = multiply_vectors(program, cell.recurrent, outputs.sliced(0, 0, 1), sums)
        elif repeat:
            repeat(outputs.sliced(0, time - 1, time), sums)
        program.map(cell.gates, [drives.sliced(0, time, time + 1), sums, *per_gate], gates)
        program.map(cell.state, [*early_gates, last_state if time else state], last_state, constants)
        program.map(cell.output, [output_gate, last_state], outputs.sliced(0, time, time + 1), constants)
    program.copy(outputs.sliced(0, timeline.steps - 1, timeline.steps), last_output)
