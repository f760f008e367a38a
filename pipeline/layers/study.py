"""Plans the comparison of one candidate's layers with the baseline's.

A study runs the models again, in interpreters of its own. So it changes neither the job's outputs nor its timings,
and can take a few rows at a time however large the job's batches are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from interpreter.ir import Module, Value
from pipeline.layers.biases import stale_biases
from pipeline.layers.pairing import Pair, pair_tensors
from pipeline.layers.probe import Probe
from pipeline.layers.stream_probe import StreamProbe
from pipeline.predictors.steps import StepInvoker
from pipeline.runners.model import Model


@dataclass(frozen=True)
class Study:
    baseline: Model
    candidate: Model
    outputs: Sequence[tuple[int, int]]
    """The positions of the outputs that are compared."""
    invokers: Sequence[StepInvoker] = ()
    """The two models' invokers, if rows are sequences."""

    def pairing(self, baseline: Module, candidate: Module) -> tuple[list[Pair], list[Value], list[Value]]:
        """Pairs the models' tensors.

        The order is the same in every process, so a tally can name a pair by its position.
        """
        a = baseline.entry_point(self.baseline.spec.signature).graph
        b = candidate.entry_point(self.candidate.spec.signature).graph
        return pair_tensors(baseline, candidate, (a, b), [(a.outputs[i], b.outputs[j]) for i, j in self.outputs])

    def warnings(self) -> list[str]:
        graph = self.candidate.module().entry_point(self.candidate.spec.signature).graph
        return [
            f"{self.candidate.name}: the bias of operator {node.origins[0]} has {factor:.3g} times the scale that its "
            "input and weights call for; was a range changed afterwards? The accumulated error shows what that costs, "
            "and the layer's own error does not"
            for node, _, factor in stale_biases(graph)
        ]

    @cached_property
    def probe(self) -> Probe:
        modules = self.baseline.module(), self.candidate.module()
        pairs = self.pairing(*modules)[0]
        return (
            StreamProbe(self.invokers, modules, pairs)
            if self.invokers
            else Probe((self.baseline, self.candidate), modules, pairs)
        )
