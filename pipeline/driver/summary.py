"""The files that sum a job up."""

import platform
import sys
from typing import Any

from pipeline.driver.ledger import Ledger
from pipeline.driver.preparation import Prepared
from pipeline.evaluation.conclusion import Conclusion, conclude
from pipeline.report.page import write_report
from pipeline.results.layout import FORMAT, SUMMARY, TIMINGS
from pipeline.results.timings import timings_table
from pipeline.storage.store import Store
from pipeline.storage.strict_json import dumps, publishable
from pipeline.version import __version__

_LIBRARIES = ("numpy", "pyarrow", "llvmlite", "ray")


def write_status(store: Store, prepared: Prepared, ledger: Ledger, status: str, error: str | None = None) -> None:
    """The summary of a job that is not complete. It has no metrics, which would be taken for the data set's."""
    summary = _summary(prepared, ledger, status, Conclusion())
    _write(store, summary | ({"error": error} if error else {}))


def write_conclusion(store: Store, prepared: Prepared, ledger: Ledger) -> dict[str, Any]:
    """Everything that follows the last shard. The summary comes last, so that `complete` vouches for the rest."""
    store.write_table(TIMINGS, timings_table(ledger.total.timings.stored()))
    conclusion = conclude(prepared.evaluation, ledger.total.consumed, store)
    for name, table in conclusion.tables.items():
        store.write_table(name, table)
    ledger.end_stage("finish")
    summary = _summary(prepared, ledger, "complete", conclusion)
    write_report(store, summary)
    _write(store, summary)
    return summary


def _summary(prepared: Prepared, ledger: Ledger, status: str, conclusion: Conclusion) -> dict[str, Any]:
    sweep = prepared.sweep
    job = prepared.job.model_copy(update={"models": [model.spec for model in sweep.models]})
    versions = {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules}
    summary = {
        "format": FORMAT,
        "status": status,
        "rows": {"total": sweep.dataset.rows, "ok": ledger.rows - ledger.failed_rows, "failed": ledger.failed_rows},
        "models": [
            {"name": model.name, "sha256": model.file.sha256, "metrics": conclusion.models.get(model.name, {})}
            | {"inputs": inputs, "simulated": model.simulated}
            for model, inputs in zip(sweep.models, sweep.binding.describe(ledger.total.binding))
        ]
        + [
            {"name": each.name, "sha256": None, "metrics": conclusion.models[each.name], "columns": dict(each.columns)}
            for each in prepared.evaluation.lineup.predictors
            if each.columns and conclusion.models
        ],
        **conclusion.sections,
        "warnings": prepared.warnings(ledger.total) + conclusion.warnings,
        "execution": {"workers": ledger.workers, "retries": ledger.retries, "resumed_rows": ledger.resumed_rows},
        "seconds": ledger.seconds | {"total": sum(ledger.seconds.values())},
        "worker_seconds": ledger.total.seconds.stored(),
        "versions": {"circleval": __version__, "python": platform.python_version(), **versions},
        "job": job.model_dump(mode="json"),
    }
    return {key: publishable(value) for key, value in summary.items()}


def _write(store: Store, summary: dict[str, Any]) -> None:
    store.write(SUMMARY, dumps(summary).encode() + b"\n")
