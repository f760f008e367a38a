"""Embeddings: each row looks for its nearest neighbours among the others, and should find its own label there."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from interpreter import RowError
from pipeline.data.arrow.schemas import describe
from pipeline.errors import JobRefused
from pipeline.evaluation.embeddings import is_embedding
from pipeline.evaluation.refusals import listed, require_output
from pipeline.evaluation.rows import as_floats, sample_shape
from pipeline.evaluation.setup import TaskSetup
from pipeline.evaluation.task import Predicted, Task, task
from pipeline.measures.accumulators import Columns
from pipeline.measures.metrics import Metric
from pipeline.measures.neighbours import MOST_QUERIES, NeighbourPool
from pipeline.measures.statistics import wilson_interval

_QUERIES_FOR_A_DOUBT = 20


@task("retrieval")
@dataclass(frozen=True)
class Retrieval(Task):
    declared = (
        Metric("recall_at_10", "recall at 10", "rate", interval="bootstrap", headline=True),
        Metric("recall_at_1", "recall at 1", "rate", interval="bootstrap", guards=True),
        *(Metric(f"chance_at_{k}", f"recall at {k} of random neighbours", "rate", shown=False) for k in (10, 1)),
        Metric("queries", "rows that looked for their label", "count"),
    )
    compared = (Metric("neighbour_overlap", "overlap of the ten nearest neighbours", "rate"),)
    quoted = ("cosine", "neighbour_overlap")
    keys = ("label_output",)
    pool = NeighbourPool

    @classmethod
    def fits(cls, setup: TaskSetup) -> bool:
        if setup.column:
            return setup.is_for_an_embedding
        return len(setup.predictors) > 1 and len(_embeddings(setup)) == 1 and not setup.options.raw

    @classmethod
    def plan(cls, setup: TaskSetup) -> Self:
        outputs, chosen = setup.predictors[0].outputs, setup.options.label_output
        vectors = [key for key, output in outputs.items() if output.is_numeric and len(sample_shape(output.spec)) == 1]
        keys = [require_output(chosen, list(outputs), "--label-output")] if chosen else _embeddings(setup) or vectors
        if len(keys) > 1:
            raise JobRefused(f"say which output is the embedding with --label-output; there are {listed(keys)}")
        if not keys or keys[0] not in vectors or -1 in sample_shape(outputs[keys[0]].spec):
            shapes = ", ".join(f"{key!r} {list(output.spec.shape_signature)}" for key, output in outputs.items())
            raise JobRefused(
                f"retrieval needs one vector for each row, and there is {shapes}; export it with its pooling"
            )
        for each in (each for each in setup.predictors if keys[0] not in each.outputs):
            raise JobRefused(f"{each.name} lacks the embedding {keys[0]!r}")
        if setup.column and pa.types.is_nested((field := setup.dataset.schema.field(str(setup.options.label))).type):
            raise JobRefused(f"retrieval needs one number or name as each row's label, not {describe(field)}")
        if setup.dataset.rows > MOST_QUERIES:
            setup.notes.append(f"a sample of {MOST_QUERIES:,} rows looks for its neighbours among all rows")
        return cls(keys[0], setup.column)

    def truth(self, records: pa.RecordBatch, placements: object = None) -> pa.Array | None:
        if self.column and (missing := np.flatnonzero(records[self.column].is_null(nan_is_null=True))).size:
            raise RowError(dict.fromkeys(missing.tolist(), "the label is null"))
        return records[self.column] if self.column else None

    def truth_columns(self, truth: pa.Array | None) -> Columns:
        return {} if truth is None else {"label": truth}

    def score(self, predicted: Predicted, truth: object) -> Columns:
        vectors = as_floats(np.asarray(predicted.outputs[self.output]))
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        units = (vectors / np.where(lengths == 0, 1, lengths)).astype(np.float32)
        return {"embedding": pa.FixedSizeListArray.from_arrays(units.ravel(), units.shape[1])}

    def doubt(self, tally: Any, figures: Mapping[str, float]) -> str | None:
        if math.isnan(figures["recall_at_10"]):
            return "has nothing to retrieve, as no two rows share a label"
        if figures["chance_at_1"] == 1:
            return "cannot miss a label, as all rows have the same"
        queries = int(figures["queries"])
        least = {k: wilson_interval(round(figures[f"recall_at_{k}"] * queries), queries)[0] for k in (1, 10)}
        if queries >= _QUERIES_FOR_A_DOUBT and all(least[k] <= figures[f"chance_at_{k}"] for k in least):
            return "finds a row's label no more often than random neighbours would; check its preprocessing"
        return None


def _embeddings(setup: TaskSetup) -> list[str]:
    return [key for key, output in setup.predictors[0].outputs.items() if is_embedding(output, setup.model_of(0))]
