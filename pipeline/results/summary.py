"""The files that sum a job up."""

import platform
import sys
from typing import Any

import pipeline
from pipeline.evaluation.evaluation import Conclusion
from pipeline.execution.assignment import Assignment
from pipeline.execution.ledger import Ledger
from pipeline.results.plan import FORMAT, SUMMARY
from pipeline.results.report import write_report
from pipeline.results.store import Store
from pipeline.results.timings import TIMINGS, timings_table
from pipeline.strict_json import dumps, publishable

_LIBRARIES = ("numpy", "pyarrow", "llvmlite", "ray")


def write_status(store: Store, assignment: Assignment, ledger: Ledger, status: str, error: str | None = None) -> None:
    """The summary of a job that is not complete. It has no metrics, which would be taken for the data set's."""
    nothing = Conclusion([{} for _ in assignment.models], [], {"comparisons": []}, {}, [])
    summary = _summary(assignment, ledger, status, nothing)
    _write(store, summary | ({"error": error} if error else {}))


def write_conclusion(store: Store, assignment: Assignment, ledger: Ledger) -> dict[str, Any]:
    """Everything that follows the last shard. The summary comes last, so that `complete` vouches for the rest."""
    store.write_table(TIMINGS, timings_table(ledger.total.get("timings", {})))
    conclusion = assignment.evaluation.conclude(ledger.total.get("evaluation", {}), store)
    for name, table in conclusion.tables.items():
        store.write_table(name, table)
    ledger.end_stage("finish")
    summary = _summary(assignment, ledger, "complete", conclusion)
    write_report(store, summary)
    _write(store, summary)
    return summary


def _summary(assignment: Assignment, ledger: Ledger, status: str, conclusion: Conclusion) -> dict[str, Any]:
    job = assignment.job.model_copy(update={"models": [model.spec for model in assignment.models]})
    bindings = assignment.binding.describe(ledger.total.get("binding", {}))
    versions = {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules}
    summary = {
        "format": FORMAT,
        "status": status,
        "rows": {"total": assignment.dataset.rows, **ledger.total["rows"]},
        "models": [
            {"name": model.name, "sha256": model.sha256, "metrics": own, "inputs": inputs, "simulated": model.simulated}
            for model, own, inputs in zip(assignment.models, conclusion.model_metrics, bindings)
        ]
        + conclusion.stand_ins,
        **conclusion.sections,
        "warnings": assignment.warnings(ledger.total) + conclusion.warnings,
        "execution": {"workers": ledger.workers, "retries": ledger.retries, "resumed_rows": ledger.resumed_rows},
        "seconds": ledger.seconds | {"total": sum(ledger.seconds.values())},
        "worker_seconds": ledger.total.get("seconds", {}),
        "versions": {"circleval": pipeline.__version__, "python": platform.python_version(), **versions},
        "job": job.model_dump(mode="json"),
    }
    return {key: publishable(value) for key, value in summary.items()}


def _write(store: Store, summary: dict[str, Any]) -> None:
    store.write(SUMMARY, dumps(summary).encode() + b"\n")
