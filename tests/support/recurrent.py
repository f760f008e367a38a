"""Recurrent layers with random weights, in every arithmetic."""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

from tests.support.builder import Builder
from tests.support.oracle import assert_same_outputs, litert_rows, random_rows, run

REAL_KINDS = ("float", "symmetric", "asymmetric")

generators = st.integers(0, 2**32).map(np.random.default_rng)


@dataclass(frozen=True)
class LstmForm:
    cells: int = 4
    projection: int | None = None
    """The number of outputs, if they are projected."""
    projection_bias: bool = True
    coupled: bool = False
    peephole: bool = False
    norm: bool = False
    diagonal: tuple[int, ...] = ()
    """The gates whose recurrent weights are diagonal."""

    @property
    def width(self):
        return self.projection or self.cells


def lay_out(steps, batch, time_major):
    """The leading axes of an input or output; `steps` is None for a single-step operator."""
    return (batch,) if steps is None else (steps, batch) if time_major else (batch, steps)


class Layers(Builder):
    """`kind` is one of `REAL_KINDS`, or "integer". With `fed`, weights are inputs of the graph."""

    def __init__(self, rng, kind="float", fed=False, name="main"):
        super().__init__(name)
        self.rng, self.kind, self.fed = rng, kind, fed
        self.hybrid = {"asymmetric_quantize_inputs": kind == "asymmetric"}

    def check(self, *outputs, rows=3):
        """Finish the model and compare it with LiteRT on random rows."""
        module = self.finish(*outputs)
        inputs = random_rows(module, rows, self.rng)
        got, want = run(module, inputs), litert_rows(module, inputs)
        if self.kind not in ("symmetric", "asymmetric"):
            assert_same_outputs(got, want)
            return
        # The last bit of a tanh, which differs by library and CPU, now and then moves a code of the requantized
        # state. So one row may be off by a code's worth, and the others may not.
        assert_same_outputs(got, want, tolerance=2 / 127)
        off = np.argmax(sum(np.abs(a - b).reshape(rows, -1).max(axis=1) for a, b in zip(got, want)))
        assert_same_outputs(*([np.delete(output, off, axis=0) for output in side] for side in (got, want)))

    def floats(self, *shape, spread=0.5):
        return self.input(shape) if self.fed else self.constant(self.rng.normal(0, spread, shape), "float32")

    def codes(self, shape, dtype, reach, spread):
        """Symmetric codes of up to `reach`, which stands for about `spread`."""
        scale = spread * self.rng.uniform(0.5, 1.5) / reach
        return self.constant(self.rng.integers(-reach, reach, shape, endpoint=True), dtype, scale=scale)

    def weights(self, *shape):
        spread = shape[-1] ** -0.5
        return self.floats(*shape, spread=spread) if self.kind == "float" else self.codes(shape, "int8", 127, spread)

    def int8(self, spread):
        """The details of an activation that spans about this much to either side."""
        scale, zero_point = spread * self.rng.uniform(0.7, 1.3) / 127, int(self.rng.integers(-30, 30))
        return {"dtype": "int8", "scale": scale, "zero_point": zero_point}

    def signal(self, *shape):
        return self.input(shape, **self.int8(3)) if self.kind == "integer" else self.input(shape)

    def rnn_operands(self, batch, depth, units):
        return [
            self.weights(units, depth),
            self.weights(units, units),
            self.floats(units),
            self.variable((batch, units)),
        ]

    def gates(self, form, make):
        return [None if gate == 0 and form.coupled else make(gate) for gate in range(4)]

    def lstm_weights(self, form, depth):
        """Operands 1 to 17."""
        cells, integer = form.cells, self.kind == "integer"

        def recurrent(gate):
            return self.floats(cells) if gate in form.diagonal else self.weights(cells, form.width)

        def peephole(_):
            if form.peephole:
                return self.codes(cells, "int16", 32767, 0.5) if integer else self.weights(cells)
            return None

        def bias(size, reach):
            return self.codes(size, "int32", reach, 1) if integer else self.floats(size)

        peepholes = self.gates(form, peephole)
        return [
            *self.gates(form, lambda _: self.weights(cells, depth)),
            *self.gates(form, recurrent),
            *peepholes[:2],
            peepholes[3],
            *self.gates(form, lambda _: bias(cells, 10**7 if form.norm else 5000)),
            self.weights(form.width, cells) if form.projection else None,
            bias(form.width, 3000) if form.projection and form.projection_bias else None,
        ]

    def lstm_operands(self, form, batch, depth, cell_exponent=-12):
        """Operands 1 to 23."""
        integer = self.kind == "integer"
        output, cell = (self.int8(0.7), {"dtype": "int16", "scale": 2.0**cell_exponent}) if integer else ({}, {})

        def norm(_):
            return self.codes(form.cells, "int16", 32767, 1.5) if integer else self.floats(form.cells)

        return [
            *self.lstm_weights(form, depth),
            self.variable((batch, form.width), **output),
            self.variable((batch, form.cells), **cell),
            *(self.gates(form, norm) if form.norm else []),
        ]

    def lstm(self, x, operands, narrow=False, **options):
        """LSTM for an input of rank 2, and else its sequence form."""
        out, intermediates, state = self.tensor(()), [], operands[17].type
        out.type = state.with_shape((*x.type.shape[:-1], state.shape[-1]))
        if self.kind == "integer":
            gates = [self.tensor((0,), "int16", scale=self.rng.uniform(1, 4) / 8192) for _ in range(4)]
            if narrow:
                intermediates = [
                    t for gate in gates for t in (gate, *(self.tensor((0,), **self.int8(2)) for _ in "xh"))
                ]
            else:
                intermediates = [*gates, self.tensor((0,), **self.int8(0.7))]
                if operands[15] is None:
                    intermediates[-1].type = state.with_shape((0,))
        name = "LSTM" if len(x.type.shape) == 2 else "UNIDIRECTIONAL_SEQUENCE_LSTM"
        options = {"fused_activation_function": "TANH", **self.hybrid, **options}
        return self.op(name, x, *operands, out=out, intermediates=intermediates, **options)

    def basic_lstm(self, x, previous, cell):
        (batch, depth), cells = x.type.shape, cell.type.shape[1]
        shape = (4 * cells, depth + cells)
        if self.kind == "integer":
            scale = self.rng.uniform(0.002, 0.01)
            zero_point = int(self.rng.integers(100, 156))
            weights = self.constant(self.rng.integers(0, 256, shape), "uint8", scale=scale, zero_point=zero_point)
            bias = self.constant(self.rng.integers(-20000, 20000, 4 * cells), "int32", scale=scale / 128)
        else:
            weights, bias = self.weights(*shape), self.floats(4 * cells)
        out = [self.tensor(()) for _ in range(4)]
        for value, like, width in zip(out, (previous, cell, x, cell), (cells, cells, depth + cells, 4 * cells)):
            value.type = like.type.with_shape((batch, width))
        options = {"kernel_type": "BASIC", "fused_activation_function": "TANH"}
        return self.op("LSTM", x, previous, weights, bias, cell, out=out, version=2, **options)

    def both_ways(self, name, x, operands, widths, merge_outputs, **options):
        out = [self.tensor((*x.type.shape[:2], width)) for width in ([sum(widths)] if merge_outputs else widths)]
        options = {"fused_activation_function": "TANH", "merge_outputs": merge_outputs, **self.hybrid, **options}
        return self.op(name, x, *operands, out=out, **options)

    def bidirectional_rnn(self, x, batch, units, auxiliary=None, weighted=False, **options):
        layers = [operand for width in units for operand in self.rnn_operands(batch, x.type.shape[2], width)]
        extra = [self.weights(width, auxiliary.type.shape[2]) if weighted else None for width in units]
        return self.both_ways("BIDIRECTIONAL_SEQUENCE_RNN", x, [*layers, auxiliary, *extra], units, **options)

    def bidirectional_lstm(self, x, batch, forms, auxiliary=None, weighted=False, **options):
        operands = [operand for form in forms for operand in self.lstm_weights(form, x.type.shape[2])]
        operands += [self.variable((batch, width)) for form in forms for width in (form.width, form.cells)]
        operands.append(auxiliary)
        for form in forms:
            shape = (form.cells, auxiliary.type.shape[2]) if weighted else None
            operands += self.gates(form, lambda _, shape=shape: shape and self.weights(*shape))
        return self.both_ways("BIDIRECTIONAL_SEQUENCE_LSTM", x, operands, [form.width for form in forms], **options)

    def svdf_operands(self, batch, depth, units, rank, memory, bias=True):
        filters, shape = units * rank, (batch, units * rank * memory)
        if self.kind != "integer":
            bias = self.floats(units) if bias else None
            return [self.weights(filters, depth), self.weights(filters, memory), bias, self.variable(shape)]
        return [
            self.weights(filters, depth),
            self.codes((filters, memory), "int16", 2000, 1),
            self.codes(units, "int32", 10**6, 1) if bias else None,
            self.variable(shape, "int16", scale=self.rng.uniform(1, 4) / 32767),
        ]

    def svdf(self, x, operands, rank, activation="RELU"):
        shape = (x.type.shape[0], operands[0].type.shape[0] // rank)
        out = self.tensor(shape, **(self.int8(3) if self.kind == "integer" else {}))
        return self.op("SVDF", x, *operands, out=out, rank=rank, fused_activation_function=activation, **self.hybrid)

    def gru(self, x, state, out, biases=True, **options):
        units = state.type.shape[1]
        of_input, of_state = (self.floats(3 * units) if biases else None for _ in range(2))
        operands = [self.weights(3 * units, x.type.shape[2]), of_input, self.weights(3 * units, units), of_state]
        return self.op("GRU", x, *operands, state, out=self.tensor(out), **options)
