"""The files that sum a job up."""

import json
from typing import Any

import pyarrow as pa

from pipeline.execution.worker import Assignment
from pipeline.results.store import Store
from pipeline.tally import Tally

FORMAT = 1
_KERNEL_COLUMNS = {
    "model": pa.string(),
    "subgraph": pa.int32(),
    "node": pa.int32(),
    "origins": pa.list_(pa.int32()),
    "op": pa.string(),
    "name": pa.string(),
    "backend": pa.string(),
    "worker": pa.string(),
}
_TIMINGS = pa.schema(
    _KERNEL_COLUMNS | {"calls": pa.int64(), "rows": pa.int64(), "seconds": pa.float64(), "macs": pa.int64()}
)


def write_summary(store: Store, assignment: Assignment, total: Tally) -> dict[str, Any]:
    kernels = [dict(zip(_KERNEL_COLUMNS, json.loads(key))) | sums for key, sums in total.get("timings", {}).items()]
    store.write_table("timings.parquet", pa.Table.from_pylist(kernels, _TIMINGS))
    conclusion = assignment.evaluation.conclude(total.get("evaluation", {}))
    for name, table in conclusion.tables.items():
        store.write_table(name, table)
    bindings = assignment.binding.describe(total.get("binding", {}))
    summary = {
        "format": FORMAT,
        "status": "complete",
        "rows": {"total": assignment.dataset.rows, **total["rows"]},
        "models": [
            {
                "name": model.name,
                "sha256": model.sha256,
                "metrics": metrics,
                "inputs": inputs,
                "simulated": model.simulated,
            }
            for model, metrics, inputs in zip(assignment.models, conclusion.model_metrics, bindings)
        ],
        **conclusion.sections,
        "warnings": assignment.binding.warnings(total.get("binding", {})),
        "job": assignment.job.model_dump(mode="json"),
    }
    store.write("summary.json", json.dumps(summary, indent=2).encode())
    return summary
