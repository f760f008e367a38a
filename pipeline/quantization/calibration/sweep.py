"""The sweep that calibrates, and its outcome by the float model's own values and nodes."""

from dataclasses import dataclass, field, replace

from interpreter.ir import Graph, Module, Node, Value
from interpreter.ops.contract.registry import Trait, has_trait
from pipeline.execution.inference import Inference
from pipeline.execution.sweep import Sweep
from pipeline.quantization.calibration.accumulators import Gram, Peaks, Spread
from pipeline.quantization.calibration.observer import Observed, Observer, Statistics
from pipeline.quantization.calibration.sampling import Patches
from pipeline.quantization.layers import Layers, can_be_balanced, is_real, pads_for_maximum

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
        inner = plain.inference or Inference(plain.models)
        model = inner.entries(0)[0]
        self.entry = entry = module.entry_point(model.spec.signature)
        products = (node for node in entry.graph if node in layers.weights and has_trait(node, Trait.PRODUCT))
        self._patches = {node: Patches.of(node) for node in products}
        read = {patches.tensor for patches in self._patches.values()}
        ends = dict(zip([*entry.graph.outputs, *entry.graph.inputs], [*entry.output_names, *entry.input_names]))
        self._watched = [
            value
            for value in entry.graph.values()
            if is_real(value) and not value.is_variable
            if value in entry.graph.inputs or (value.producer and (needs_ranges or value.name in read))
        ]
        tensors = {value.name: ends.get(value, value.name) for value in self._watched}
        patches = {node.name: own for node, own in self._patches.items() if own.tensor in tensors}
        ids = model.tokens.names.get("ids") if model.tokens and model.tokens.vocabulary else None
        by_channel = frozenset(value.name for value in self._watched if can_be_balanced(value, layers))
        observer = Observer(tensors, by_channel, patches, ids, plain.dataset.rows, _gram_width(list(patches.values())))
        captured = model.open([value.name for value in self._watched if value not in ends], "numpy").captured
        self.sweep = replace(
            plain,
            consumers={"calibration": observer},
            captured={model.name: captured},
            keep=(),
            stored=(),
            inference=Observed(plain.models, inner, observer, row_bytes=inner.row_bytes),
        )

    def outcome(self, statistics: Statistics) -> Calibration:
        spreads, peaks, grams = statistics.spreads.parts, statistics.peaks.parts, statistics.grams.parts
        for node in filter(pads_for_maximum, self.entry.graph):
            if (x := node.inputs[0]) and x.name in spreads:
                spreads[node.name] = spreads[x.name]
        return Calibration(
            self.entry.graph,
            {value: spreads[value.name] for value in self._watched if value.name in spreads},
            {value: peaks[value.name] for value in self._watched if value.name in peaks},
            {node: grams[node.name] for node in self._patches if node.name in grams and grams[node.name].is_usable},
        )


def _gram_width(layers: list[Patches]) -> int:
    """The widest spans in which all the layers' matrices fit the budget."""
    fitting = (
        width for width in _GRAM_WIDTHS if sum(8 * own.size * min(own.size, width) for own in layers) <= GRAM_BYTES
    )
    return next(fitting, _GRAM_WIDTHS[-1])
