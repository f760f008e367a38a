"""One candidate's layers against the baseline's.

A study runs the models again, in interpreters of its own. So it changes neither the job's outputs nor its timings,
and can take a few rows at a time however large the job's batches are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from interpreter.ir import Module, Value
from pipeline.errors import JobRefused
from pipeline.evaluation.layers.biases import stale_biases
from pipeline.evaluation.layers.layer import LayerTally
from pipeline.evaluation.layers.pairing import Pair, pair_tensors
from pipeline.evaluation.layers.probe import Probe
from pipeline.evaluation.layers.stream_probe import StreamProbe
from pipeline.evaluation.predictors import Predictor
from pipeline.evaluation.streams.stepping import Stepping, Way
from pipeline.execution.inference import Inference
from pipeline.execution.sweep import Batch, Consumer
from pipeline.job.evaluation_options import EvaluationOptions
from pipeline.measures.accumulators import Columns, Keyed
from pipeline.models.model import Model


@dataclass(frozen=True)
class Study:
    baseline: Model
    candidate: Model
    position: int
    """The candidate's, among the job's models."""
    outputs: Sequence[tuple[int, int]]
    """The positions of the outputs that are compared."""
    ways: Sequence[Way] = ()
    """Of the two, where rows are sequences."""

    def pairing(self, baseline: Module, candidate: Module) -> tuple[list[Pair], list[Value], list[Value]]:
        """The same in every process, so that a tally can name a pair by its place."""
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
            StreamProbe(self.ways, modules, pairs)
            if self.ways
            else Probe((self.baseline, self.candidate), modules, pairs)
        )


class _Studies(Keyed[Keyed[LayerTally]]):
    def add(self, columns: Columns) -> None:
        """A probe adds up its own slices, so that it holds only one slice's tensors."""
        self.merge(columns)


@dataclass(frozen=True)
class Probing(Consumer):
    studies: Sequence[Study]

    def start(self) -> _Studies:
        return _Studies(lambda candidate: Keyed(LayerTally))

    def consume(self, batch: Batch) -> Columns:
        inputs = batch.bound.inputs
        return {
            each.candidate.name: each.probe.measure(inputs[0], inputs[each.position]).stored() for each in self.studies
        }


def plan_studies(job: EvaluationOptions, inference: Inference, predictors: Sequence[Predictor]) -> list[Study]:
    if not job.layers:
        return []
    models = [inference.entries(index)[0] for index in range(len(inference.models))]
    if len(models) < 2 or job.saved_role == "baseline":
        raise JobRefused("--layers needs a model for a baseline and another for a candidate; use `compare`")
    baseline, studies = models[0], []
    for position, (model, predictor) in enumerate(zip(models[1:], predictors[1:]), 1):
        ours, theirs = ([spec.name for spec in each.outputs] for each in (baseline, model))
        outputs = [
            (ours.index(key), theirs.index(output.spec.name))
            for key, output in predictor.outputs.items()
            if key in predictor.compared
        ]
        ways = [inference.ways[0], inference.ways[position]] if isinstance(inference, Stepping) else []
        if len({(bool(way.stepped), way.whole.spec.stream, way.whole.spec.hop) for way in ways}) > 1:
            raise JobRefused(f"--layers needs the same --stream and --hop for {baseline.name} and {model.name}")
        studies.append(Study(baseline, model, position, outputs, [way for way in ways if way.stepped]))
    return studies
