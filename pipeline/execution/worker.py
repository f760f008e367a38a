"""The work on one shard. The same class runs in an actor and in the driver's own process."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from interpreter import RowError
from pipeline.data.binding import Binding
from pipeline.data.dataset import DataSet
from pipeline.evaluation.evaluation import Evaluation
from pipeline.execution.shards import Shard
from pipeline.job.spec import Job
from pipeline.models import Model, load_plugins
from pipeline.results.store import ERROR_SCHEMA, ShardOutput
from pipeline.tally import Tally, add_into


@dataclass(frozen=True)
class Assignment:
    """All that a worker needs."""

    job: Job
    models: Sequence[Model]
    dataset: DataSet
    binding: Binding
    evaluation: Evaluation

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.binding.columns, *self.evaluation.columns, *self.job.keep]))


class Worker:
    def __init__(self, assignment: Assignment, name: str) -> None:
        self.assignment, self.name = assignment, name
        load_plugins(assignment.job)
        captures = assignment.evaluation.captures
        self.interpreters = [model.open(captures(index)) for index, model in enumerate(assignment.models)]

    def process(self, shard: Shard, batches: Iterable[pa.RecordBatch]) -> ShardOutput:
        results, failures, tally, start = [], dict[int, str](), Tally(), shard.start
        for batch in batches:
            rows = np.arange(start, start := start + batch.num_rows)
            # Any stage may turn rows down; the batch then starts over without them.
            while rows.size:
                try:
                    table, counted = self._process_batch(batch, rows)
                except RowError as error:
                    failures |= error.renumbered(rows.tolist()).reasons
                    good = np.delete(np.arange(rows.size), error.rows)
                    batch, rows = batch.take(good), rows[good]
                else:
                    results.append(table)
                    add_into(tally, counted)
                    break
        source_of = self.assignment.dataset.source_of
        errors = [{"row": row, "source": source_of(row), "reason": why} for row, why in sorted(failures.items())]
        add_into(tally, {"rows": {"ok": shard.stop - shard.start - len(errors), "failed": len(errors)}})
        return ShardOutput(shard.index, results, pa.Table.from_pylist(errors, ERROR_SCHEMA), tally)

    def _process_batch(self, batch: pa.RecordBatch, rows: np.ndarray) -> tuple[pa.Table, Tally]:
        inputs, fed = self.assignment.binding.inputs(batch)
        for interpreter in self.interpreters:
            interpreter.reset_timings()
        outputs = [interpreter.run(arrays) for interpreter, arrays in zip(self.interpreters, inputs)]
        timings = self._timings()
        columns, measured = self.assignment.evaluation.evaluate(batch, rows, self.interpreters, inputs, outputs)
        kept = {name: batch[name] for name in self.assignment.job.keep}
        return pa.table({"row": rows, **kept, **columns}), {"binding": fed, "evaluation": measured, "timings": timings}

    def _timings(self) -> Tally:
        return {
            json.dumps([model.name, t.subgraph, t.node, t.origins, t.op, t.name, t.backend, self.name]): {
                "calls": t.calls,
                "rows": t.rows,
                "seconds": t.seconds,
                "macs": t.macs,
            }
            for model, interpreter in zip(self.assignment.models, self.interpreters)
            for t in interpreter.timings()
        }
