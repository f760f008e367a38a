"""Embeddings: each row looks for its nearest neighbours among the others, and should find its own label there."""

import math

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array
from pipeline.data.arrow.schemas import describe
from pipeline.errors import JobRefused
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.intervals import wilson_interval
from pipeline.metrics.metric import Figures, Metric
from pipeline.metrics.neighbours import MOST_QUERIES, NeighbourStatistics
from pipeline.metrics.totals import MetricSet, Totals
from pipeline.predictors.numbers import Embeddings
from pipeline.predictors.predictor import Predicted
from pipeline.runners.outputs import Output
from pipeline.tasks.embeddings import why_an_embedding, why_labels_name_groups
from pipeline.tasks.scorer import Scorer, Scores
from pipeline.tasks.setup import TaskSetup, is_vector
from pipeline.tasks.task import Parts, Presentation, Task, register

_QUERIES_FOR_A_SANITY_CHECK = 20
_METRICS = (
    Metric("recall_at_10", "recall at 10", "rate", interval="bootstrap", headline=True),
    Metric("recall_at_1", "recall at 1", "rate", interval="bootstrap", guards=True),
    *(Metric(f"chance_at_{k}", f"recall at {k} of random neighbours", "rate", shown=False) for k in (10, 1)),
    Metric("queries", "rows that looked for their label", "count"),
    Metric("neighbour_overlap", "overlap of the ten nearest neighbours", "rate", relative=True),
)


class GroupScorer(Scorer[Array, pa.Array | None]):
    """A row has no score by itself, so it only stores the labels for the search that follows."""

    def truth(self, records: pa.RecordBatch, baseline: object) -> pa.Array | None:
        if self.label and (missing := np.flatnonzero(records[self.label].is_null(nan_is_null=True))).size:
            raise RowError(dict.fromkeys(missing.tolist(), "the label is null"))
        return records[self.label] if self.label else None

    def truth_columns(self, truth: pa.Array | None) -> Columns:
        return {} if truth is None else {"label": truth}

    def score(self, predicted: Predicted[Array], truth: object) -> Scores:
        return Scores({})


class RetrievalTotals(Totals):
    def sanity_failure(self, figures: Figures) -> str | None:
        if math.isnan(figures["recall_at_10"]):
            return "has nothing to retrieve, as no two rows share a label"
        if figures["chance_at_1"] == 1:
            return "cannot miss a label, as all rows have the same"
        queries = int(figures["queries"])
        least = {k: wilson_interval(round(figures[f"recall_at_{k}"] * queries), queries)[0] for k in (1, 10)}
        if queries >= _QUERIES_FOR_A_SANITY_CHECK and all(least[k] <= figures[f"chance_at_{k}"] for k in least):
            return "finds a row's label no more often than random neighbours would; check its preprocessing"
        return None


def _embeddings(setup: TaskSetup) -> list[Output]:
    return setup.outputs_that(lambda output: bool(why_an_embedding(output, setup.baseline.model)))


def _recognize(setup: TaskSetup) -> str | None:
    if setup.label:
        return why_labels_name_groups(setup)
    embeddings = _embeddings(setup)
    return (
        why_an_embedding(embeddings[0], setup.baseline.model)
        if len(embeddings) == 1 and not setup.options.raw
        else None
    )


def _plan(setup: TaskSetup) -> Parts:
    if not setup.outputs_that(is_vector):
        shapes = ", ".join(f"{key!r} {list(output.spec.shape_signature)}" for key, output in setup.outputs.items())
        raise JobRefused(f"retrieval needs one vector for each row, and there is {shapes}; export it with its pooling")
    embeddings = [output.name for output in _embeddings(setup)]
    output = setup.choose_output("is the embedding", is_vector, lambda output: output.name in embeddings)
    setup.require_of_all(output)
    if setup.options.label and pa.types.is_nested((field := setup.dataset.schema.field(setup.options.label)).type):
        raise JobRefused(f"retrieval needs one number or name as each row's label, not {describe(field)}")
    if setup.dataset.rows > MOST_QUERIES and (setup.label or len(setup.participants) > 1):
        value = f"a sample of {MOST_QUERIES:,} rows looks for its neighbours among all rows"
        setup.choices.add("queries", value, "all rows would take too long", announce=True)
    return Parts(Embeddings(output.name), GroupScorer(setup.label))


register(
    Task(
        "retrieval",
        _plan,
        MetricSet(_METRICS, RetrievalTotals, NeighbourStatistics),
        keys=["label_output"],
        recognize=_recognize,
        suits=lambda setup: bool(setup.outputs_that(is_vector)),
        presentation=Presentation(quoted=["cosine", "neighbour_overlap"]),
    )
)
