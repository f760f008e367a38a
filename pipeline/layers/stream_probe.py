"""Layers along sequences. Each step counts as a row, and both models keep their state from step to step."""

from collections.abc import Mapping, Sequence

import numpy as np

from interpreter import Interpreter, RowError
from interpreter.ir import Module, Value
from interpreter.ir.types import Array
from interpreter.runtime.streams import Streams
from pipeline.layers.layer import Layer, LayerTally, Trial
from pipeline.layers.pairing import Pair
from pipeline.layers.pieces import Side
from pipeline.layers.probe import Probe
from pipeline.metrics.accumulators import Keyed
from pipeline.predictors.steps import StepInvoker
from pipeline.runners.model import limits_of
from pipeline.tensors import Tensors


class _Tapped:
    """A whole model that also gives some of its tensors."""

    def __init__(self, side: Side, invoker: StepInvoker, wanted: Sequence[Value]) -> None:
        graph = side.graph
        spec = side.model.spec
        self._invoker = invoker
        for at, value in enumerate(graph.values()):  # this module is the study's own, and names need not be unique
            value.name = f"\0{at}"
        entry = side.module.entry_point(spec.signature)
        outputs = dict(zip(graph.outputs, entry.output_names))
        self._names = {value: outputs.get(value, value.name) for value in wanted}
        self._inputs = dict(zip((port.name for port in side.model.inputs), entry.input_names))
        returned = dict(zip((port.name for port in side.model.outputs), entry.output_names))
        self._carry = {returned[output]: self._inputs[taker] for output, taker in invoker.carry.items()}
        self._interpreter = Interpreter(
            side.module,
            side.backends,
            spec.passes,
            spec.signature,
            capture=self._names.values(),
            limits=limits_of(spec),
        )
        self._stream: Streams | None = None

    def begin_sequence(self) -> None:
        self._stream = self._interpreter.streams(1, self._carry) if self._invoker.model.spec.stream else None

    def advance(self, chunk: Tensors) -> dict[Value, Array]:
        inputs = {self._inputs[name]: rows for name, rows in chunk.items()}
        if self._stream:
            found = {
                name: row_steps[0]
                for name, row_steps in self._stream.advance(inputs, set(self._names.values())).items()
            }
        else:
            found = {
                name: np.asarray(result)
                for name, result in self._interpreter.run({n: rows[0] for n, rows in inputs.items()}).items()
            }
        return {value: found[name] for value, name in self._names.items()}


class StreamProbe(Probe):
    def __init__(self, invokers: Sequence[StepInvoker], modules: Sequence[Module], pairs: Sequence[Pair]) -> None:
        self._invokers = invokers
        self._keeps_state = invokers[0].model.spec.stream
        ours, theirs = map(_carried_inputs, invokers, modules)
        names = sorted(ours.keys() & theirs.keys())
        states = [(ours[name], theirs[name]) for name in names] or zip(ours.values(), theirs.values())
        alike = [Pair(a, b, "input") for a, b in states if a.type.shape == b.type.shape]
        super().__init__([invoker.model for invoker in invokers], modules, pairs, alike)

    def _trial(self, pair: Pair, partner: Mapping[Value, Value]) -> Trial | None:
        """The trial that measures a layer's own error.

        A layer that reads a resource variable has none, since another part of the model writes that.
        """
        trial = super()._trial(pair, partner)
        return None if trial and self._keeps_state and any(piece.reads_resources for piece in trial.pieces) else trial

    def _arrange(self, layers: Sequence[Layer]) -> None:
        reads = list(dict.fromkeys(value for layer in layers for value in layer.reads))
        wanted = [[value for value in reads if value in side.specs] for side in self._sides]
        self._layers, self._tapped = layers, list(map(_Tapped, self._sides, self._invokers, wanted))
        self._specs = [side.specs[value] for side, side_names in zip(self._sides, wanted) for value in side_names]

    def measure(self, baseline: Tensors, candidate: Tensors) -> Keyed[LayerTally]:
        tally = Keyed(LayerTally)
        for row in range(len(next(iter(baseline.values()))) if self._layers else 0):
            try:
                self._add_row(
                    tally,
                    [{name: rows[row : row + 1] for name, rows in side.items()} for side in (baseline, candidate)],
                )
            except RowError as error:
                raise RowError({row: error.reasons[error.rows[0]]}) from error
        return tally

    def _add_row(self, tally: Keyed[LayerTally], inputs: Sequence[Tensors]) -> None:
        for tapped in self._tapped:
            tapped.begin_sequence()
        for piece in (
            piece for layer in self._layers if layer.trial and self._keeps_state for piece in layer.trial.pieces
        ):
            piece.begin_sequence()
        for chunks in zip(
            *(invoker.chunks(model_inputs, self._specs) for invoker, model_inputs in zip(self._invokers, inputs))
        ):
            tensors = self._tapped[0].advance(chunks[0]) | self._tapped[1].advance(chunks[1])
            if len(set(map(len, tensors.values()))) > 1:
                raise RowError(
                    {0: "the models take it in different numbers of steps, so their layers cannot be compared"}
                )
            found = {layer.pair.candidate: layer.measure(tensors) for layer in self._layers}
            self._added(tally, {value: [columns] for value, columns in found.items() if columns})


def _carried_inputs(invoker: StepInvoker, module: Module) -> dict[str, Value]:
    entry = module.entry_point(invoker.model.spec.signature)
    return {name: value for name, value in zip(entry.input_names, entry.graph.inputs) if name in invoker.carry.values()}
