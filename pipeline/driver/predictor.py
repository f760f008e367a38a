"""`pipeline.Predictor`: a job's predictions for the rows in hand, in this process and without a folder."""

import os
import uuid
from dataclasses import replace
from typing import Any

import pyarrow as pa

from pipeline.data.opening import open_dataset
from pipeline.errors import JobFailed, JobRefused
from pipeline.execution.pool import WorkItem
from pipeline.execution.worker import Worker
from pipeline.job.data_options import as_data
from pipeline.job.file import as_job
from pipeline.planning.plan import Plan, plan_job
from pipeline.results.plan import Shard
from pipeline.runners.reading import read_model, runtime_of

_KEYS_OF_JOBS = ("data", "out", "models", "address", "workers", "append", "overwrite", "require", "junit", "limit")


class Predictor:
    """Call it with paths, pictures, an array of rows, a dictionary of columns or a table.

    It returns a pyarrow table with the result columns of a job. `row` counts the rows of that call. The model stays
    loaded between calls. The class can be given to Ray Data's `map_batches`. Use one for each thread.

    Args:
        model: A path, a file's bytes, a `Module` or a function.
        keys: Those of a job, such as `resize`, `top_k` or `keep`.

    Raises:
        JobRefused: For keys or a model that cannot be used, and in a call for rows that do not suit the model.
        JobFailed: In a call with more bad rows than `max_errors`. Up to that many are left out.
    """

    def __init__(self, model: Any, **keys: Any) -> None:
        for key in sorted(keys.keys() & _KEYS_OF_JOBS):
            raise JobRefused(f"a Predictor has no key {key}; that is for pipeline.run")
        self._job = as_job({"model": model, **keys, "data": "", "out": f"/{uuid.uuid4()}", "workers": 0})
        self._arguments = model, keys
        self._job.plugins().load()
        self._stating = [read_model(spec) for spec in self._job.resolved_models() if runtime_of(spec)[0].states_inputs]
        self._worker = Worker(self._job)
        self._plan: Plan | None = None
        self._no_results = pa.table({"row": pa.array([], pa.int64())})

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (type(self), *self._arguments)

    def __call__(self, rows: Any) -> pa.Table:
        is_one_row = isinstance(rows, str | os.PathLike) or hasattr(rows, "getbands")
        if not is_one_row and _is_empty(rows):
            return self._no_results
        try:
            job = self._job.model_copy(update={"data": as_data([rows] if is_one_row else rows)})
        except ValueError as error:
            raise JobRefused(str(error)) from None
        dataset = open_dataset(job, self._stating, job.out)
        if self._plan is None or not self._plan.sweep.dataset.is_read_like(dataset):
            plan = plan_job(job, dataset)
            if plan.choices.open_questions:
                raise JobRefused(*plan.choices.open_questions)
            self._plan = plan
            self._worker.join(plan.sweep, warms_up=False)
        self._worker.sweep = replace(self._plan.sweep, dataset=dataset)
        output = self._worker.process(WorkItem(Shard(0, 0, dataset.rows)))
        if output.errors is not None and output.errors.num_rows > job.max_errors:
            first = output.errors.slice(0, 1).to_pylist()[0]
            raise JobFailed(
                f"row {first['row']}: {first['reason']}",
                f"{output.errors.num_rows:,} of the {dataset.rows:,} rows failed; max_errors=N leaves up to N out",
            )
        if output.results is None:
            return self._no_results
        self._no_results = output.results.schema.empty_table()
        return output.results


def _is_empty(rows: Any) -> bool:
    column = next(iter(rows.values()), ()) if isinstance(rows, dict) else rows
    return hasattr(column, "__len__") and len(column) == 0


def _unpickled(kind: type[Predictor], model: Any, keys: dict[str, Any]) -> Predictor:
    return kind(model, **keys)
