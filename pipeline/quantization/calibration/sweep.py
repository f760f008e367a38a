"""Runs the calibration, and returns its statistics for each value and node of the float model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from interpreter.ir import Graph, Module, Node, Value
from interpreter.ops.contract.registry import Trait, has_trait
from pipeline.execution.sweep import Sweep
from pipeline.metrics.accumulators import A
from pipeline.quantization.calibration.accumulators import Gram, Peaks, Spread
from pipeline.quantization.calibration.observer import INPUT, RESULT, Observer, Observing, Statistics
from pipeline.quantization.calibration.sampling import Patches
from pipeline.quantization.layers import Layers, activations_at, can_be_balanced, is_real, pads_for_maximum

GRAM_BYTES = 512 << 20
_GRAM_WIDTHS = (4096, 2048, 1024, 512, 256, 128, 64, 32)


@dataclass(frozen=True)
class Calibration:
    """Empty without data."""

    graph: Graph | None = None
    spreads: dict[Value, Spread] = field(default_factory=dict)
    peaks: dict[Value, Peaks] = field(default_factory=dict)
    grams: dict[Node, Gram] = field(default_factory=dict)


class Calibrator:
    def __init__(self, module: Module, layers: Layers, plain: Sweep, *, needs_ranges: bool) -> None:
        """`plain` runs the module's file alone, on the calibration rows."""
        (participant,) = plain.participants
        model = participant.model
        self.entry = entry = module.entry_point(model.spec.signature)
        graph = entry.graph
        # Inputs and outputs go by their signature's names, which one of each may share.
        self._keys = {value: RESULT + value.name for value in graph.values() if value.producer}
        self._keys |= {value: RESULT + name for value, name in zip(graph.outputs, entry.output_names) if value.producer}
        self._keys |= {value: INPUT + name for value, name in zip(graph.inputs, entry.input_names)}
        products = (node for node in graph if node in layers.weights and has_trait(node, Trait.PRODUCT))
        self._read = {node: x for node in products if (x := node.inputs[activations_at(node)]) and x in self._keys}
        needed = {*graph.inputs, *self._read.values()}
        watched = [x for x in self._keys if is_real(x) and not x.is_variable and (needs_ranges or x in needed)]
        patches = {
            self._keys[node.outputs[0]]: Patches.of(node, self._keys[x])
            for node, x in self._read.items()
            if not x.is_variable
        }
        observer = Observer(
            [self._keys[value] for value in watched],
            frozenset(self._keys[value] for value in watched if can_be_balanced(value, layers)),
            patches,
            model.tokens.names.get("ids") if model.tokens and model.tokens.vocabulary else None,
            plain.dataset.rows,
            _gram_width(list(patches.values())),
        )
        inner_names = [value.name for value in watched if value.producer and value not in graph.outputs]
        invoker = participant.invoker.as_exported()
        watching = replace(participant, invoker=invoker, captured=model.runtime.inner_tensors(model, inner_names))
        predictor = Observing(plain.predictor.output, observer)
        self.sweep = replace(plain, participants=[watching], predictor=predictor, consumer=observer, keep=(), stored=())

    def outcome(self, statistics: Statistics) -> Calibration:
        def by_value(parts: Mapping[str, A]) -> dict[Value, A]:
            return {value: parts[key] for value, key in self._keys.items() if key in parts}

        spreads = by_value(statistics.spreads.parts)
        grams = by_value(statistics.grams.parts)
        for node in filter(pads_for_maximum, self.entry.graph):
            if (x := node.inputs[0]) and x in spreads:
                spreads[node.outputs[0]] = spreads[x]
        usable = {node: gram for node in self._read if (gram := grams.get(node.outputs[0])) and gram.is_usable}
        return Calibration(self.entry.graph, spreads, by_value(statistics.peaks.parts), usable)


def _gram_width(layers: list[Patches]) -> int:
    """The widest spans in which all the layers' matrices fit the budget."""
    fitting = (
        width
        for width in _GRAM_WIDTHS
        if sum(8 * layer.size * min(layer.size, width) for layer in layers) <= GRAM_BYTES
    )
    return next(fitting, _GRAM_WIDTHS[-1])
