"""For `diff`: scores the stored columns of two finished runs as if their models had run side by side."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.conclusion.stored import StoredScores
from pipeline.data.arrow.columns import arrays_of, element_dtype
from pipeline.data.arrow.tensor_columns import rows_at
from pipeline.driver.finished_run import FinishedRun, shard_tallies
from pipeline.errors import JobRefused
from pipeline.measuring.differences import Difference
from pipeline.measuring.scoring import ScoreTally
from pipeline.measuring.tally import Measured, Measures, Tally
from pipeline.metrics.accumulators import NULL_GROUP, Columns
from pipeline.metrics.confusion import NO_CLASS
from pipeline.metrics.metric import Figures
from pipeline.metrics.sketch import Sketch
from pipeline.metrics.totals import Totals
from pipeline.metrics.whole_set import SetStatistics
from pipeline.results.columns import DIGEST, KEPT
from pipeline.results.layout import CLASSES, CONFUSION, CURVE, GROUPS
from pipeline.tasks.task import Presentation
from pipeline.tensors import Rows, flat


@dataclass(frozen=True)
class PairedScores(StoredScores):
    """The rows that both runs have."""

    runs: Sequence[FinishedRun]

    def chunks(self, columns: Sequence[str]) -> Iterator[Mapping[str, Columns]]:
        return self.with_outputs(columns, [{}, {}])

    def with_outputs(
        self, columns: Sequence[str], outputs: Sequence[Mapping[str, str]]
    ) -> Iterator[dict[str, Columns]]:
        """A copy that reads further columns too.

        `outputs` has a mapping for each run, from the key that a column is to get to its stored name.
        """
        names = [run.names_of(["row", *columns]) | dict(more) for run, more in zip(self.runs, outputs)]
        for batches in _aligned(*(run.batches(list(run_names.values())) for run, run_names in zip(self.runs, names))):
            sides = [{key: batch[name] for key, name in run_names.items()} for batch, run_names in zip(batches, names)]
            shared = {
                key: column for side in sides for key, column in side.items() if key.startswith(KEPT) or key == DIGEST
            }
            yield {run.name: shared | side for run, side in zip(self.runs, sides)}


def _aligned(
    first: Iterator[pa.RecordBatch], second: Iterator[pa.RecordBatch]
) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
    """The rows that both have, side by side. Each comes in the order of `row`."""
    a, b = next(first, None), next(second, None)
    while a is not None and b is not None:
        last = min(a["row"][-1].as_py(), b["row"][-1].as_py())
        both, in_a, in_b = np.intersect1d(a["row"], b["row"], assume_unique=True, return_indices=True)
        if both.size:
            yield rows_at(a, in_a), rows_at(b, in_b)
        a, b = (batch.slice(np.searchsorted(batch["row"], last, "right")) for batch in (a, b))
        a = a if a.num_rows else next(first, None)
        b = b if b.num_rows else next(second, None)


def replay(
    scores: PairedScores, measures: Measures, output_columns: Mapping[Difference, tuple[str, str]], shown: Presentation
) -> Tally:
    """Fills a tally as a comparison's workers would have. `output_columns` are each difference's, in the two runs."""
    tally = Tally(measures)
    _, candidate = measures.models
    metrics = (*measures.task_metrics.metrics, *measures.user_metrics.metrics)
    columns = ["label", "prediction", *filter(None, (metric.column for metric in metrics))]
    columns += [*filter(None, [shown.row_score, shown.drawn_column]), *(KEPT + name for name in measures.group_by)]
    outputs = [{f"output {names[0]}": names[side] for names in output_columns.values()} for side in (0, 1)]
    for chunk in scores.with_outputs(columns, outputs):
        first, second = chunk.values()
        if "label" in first and "label" in second and not first["label"].equals(second["label"]):
            raise JobRefused(
                "the two runs read their labels as different classes; give both the same labels file and offset"
            )
        rows = np.asarray(first["row"])
        differences = {}
        labels = {}
        for difference, names in output_columns.items():
            sides = zip(scores.runs, chunk.values(), names)
            values = [_real_values(side[f"output {names[0]}"], run.schema.field(name)) for run, side, name in sides]
            is_judged = measures.task is not None and difference.output == measures.task.output
            with np.errstate(all="ignore"):
                classes = [
                    _classes(difference, side_values, side if is_judged else {})
                    for side_values, side in zip(values, (first, second))
                ]
                differences[difference] = difference.measure(
                    values[0], values[1], [c for c in classes if c is not None]
                )[1]
            if is_judged and difference.meaning.head and "label" in first:
                labels[difference.output] = np.asarray(first["label"])
        scored = {
            name: {key: model_columns[key] for key in model_columns if not key.startswith("output ")}
            for name, model_columns in chunk.items()
        }
        measured = Measured(rows, scored, scored, differences)
        tally.add_batch(measured, {name: first[KEPT + name] for name in measures.group_by}, labels)
        if (score := shown.row_score) and score in first and score in second:
            loss = np.asarray(first[score], np.float64) - np.asarray(second[score], np.float64)
            tally.task[candidate].behind.offer(rows, loss, loss > 0, draw=partial(_draw, shown, [first, second]))
    return tally


def _draw(shown: Presentation, sides: Sequence[Columns], position: int) -> list[Sketch]:
    if not shown.redraw or not all(shown.drawn_column in side for side in sides):
        return []
    return [shown.redraw(side, position) for side in sides]


def _classes(difference: Difference, values: Rows, columns: Columns) -> Array | None:
    if (head := difference.meaning.head) is None:
        return None
    if "prediction" in columns:
        return np.asarray(columns["prediction"].fill_null(NO_CLASS))
    return head.predict(flat(np.asarray(values)))


def _real_values(column: pa.Array, field: pa.Field) -> Rows:
    if element_dtype(field) is None:
        return np.array([repr(cell) for cell in column.to_pylist()], object)
    rows = arrays_of(pa.record_batch([column], schema=pa.schema([field])), field.name)
    stated = field.metadata or {}
    if b"scale" not in stated or b"axis" in stated:
        return rows
    scale = np.float32(json.loads(stated[b"scale"]))
    zero = json.loads(stated[b"zero_point"])
    real = [(row.astype(np.float32) - zero) * scale for row in (rows if isinstance(rows, list) else [rows])]
    return real if isinstance(rows, list) else real[0]


class _RecordedTotals(Totals):
    """Stands in for a task's totals, with the findings that a finished run has recorded."""

    def __init__(self, figures: Figures, failure: str | None = None, tables: Mapping[str, pa.Table] = {}) -> None:
        self._figures = figures
        self._failure = failure
        self._tables = tables

    def figures(self) -> Figures:
        return self._figures

    def sanity_failure(self, figures: Figures) -> str | None:
        return self._failure

    def tables(self, statistics: SetStatistics | None) -> dict[str, pa.Table]:
        return dict(self._tables)


def recorded_tally(run: FinishedRun, measures: Measures) -> Tally:
    """Raises `JobRefused` if its parts are damaged."""
    recorded = Tally(measures)
    for shard in shard_tallies(run.store, run.summary):
        recorded.merge(shard["consumed"])
    return recorded


def add_what_was_recorded(
    tally: Tally, run: FinishedRun, recorded: Tally, measures: Measures, *, same_rows: bool
) -> None:
    """Adds what cannot be computed from the stored columns, taking it from the run's own tally and summary.

    The run's figures are only valid if the comparison is on the `same_rows` as the run.
    """
    name = run.model.name
    tally.values.parts[run.name] = recorded.values[name]
    tally.predictions.parts[run.name] = recorded.predictions[name]
    tally.task[run.name].mistakes = recorded.task[name].mistakes
    tables = {file: table for file in (CLASSES, CONFUSION, CURVE) if (table := run.table(file)) is not None}
    figures = run.model.metrics if same_rows else {}
    tally.task[run.name].totals = _RecordedTotals(figures, run.summary.doubts.get(name), tables)
    if not same_rows:
        return
    _take_unstored_means(tally.task[run.name], recorded.task[name])
    for row in groups.to_pylist() if (groups := run.table(GROUPS)) else ():
        column = row["column"]
        value = NULL_GROUP if row["value"] is None else row["value"]
        if column in measures.group_by:
            scores = tally.groups[column][value].task[run.name]
            keys = (metric.key for metric in measures.task_metrics.metrics if not metric.relative)
            scores.totals = _RecordedTotals({key: row[key] for key in keys if row.get(key) is not None})
            _take_unstored_means(scores, recorded.groups[column][value].task[name])


def _take_unstored_means(scores: ScoreTally, recorded: ScoreTally) -> None:
    scores.means.parts = recorded.means.parts | scores.means.parts
