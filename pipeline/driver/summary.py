"""The files that sum a job up."""

import json
import platform
import sys
from collections import Counter
from dataclasses import asdict
from functools import partial
from typing import Any

from interpreter.trace.departures import REFERENCE
from pipeline.driver.ledger import Ledger
from pipeline.driver.preparation import Prepared
from pipeline.driver.slow_reading import on_slow_reading
from pipeline.evaluation.conclusion import Conclusion, conclude
from pipeline.evaluation.rescoring import rescore
from pipeline.evaluation.stored import Mapper, StoredScores
from pipeline.measures.statistics import ratio
from pipeline.models.model import Model
from pipeline.report.page import write_report
from pipeline.results.columns import column_name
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


def write_conclusion(store: Store, prepared: Prepared, ledger: Ledger, among_workers: Mapper) -> dict[str, Any]:
    """Everything that follows the last shard. The summary comes last, so that `complete` vouches for the rest."""
    store.write_table(TIMINGS, timings_table(ledger.total.timings.stored()))
    rescoring = partial(rescore, prepared.evaluation, store) if prepared.as_format_1 else None
    stored = StoredScores(store, prepared.sweep.keep, rescoring, among_workers)
    conclusion = conclude(prepared.evaluation, ledger.total.consumed, stored, ledger.rows - ledger.failed_rows)
    write_files(store, conclusion)
    ledger.end_stage("finish")
    return write_summary(store, _summary(prepared, ledger, "complete", conclusion))


def write_files(store: Store, conclusion: Conclusion) -> None:
    for name, table in conclusion.tables.items():
        store.write_table(name, table)
    for name, pieces in conclusion.files.items():
        store.write_pieces(name, pieces)


def write_summary(store: Store, summary: dict[str, Any]) -> dict[str, Any]:
    write_report(store, summary)
    _write(store, summary)
    return summary


def _summary(prepared: Prepared, ledger: Ledger, status: str, conclusion: Conclusion) -> dict[str, Any]:
    sweep = prepared.sweep
    job = prepared.job.model_copy(update={"models": [model.spec for model in sweep.models]})
    good, seconds = ledger.rows - ledger.failed_rows, Counter[str]()
    for kernels in ledger.total.timings.parts.values():
        for key, sums in kernels.parts.items():
            seconds[json.loads(key)[0]] += sums.counts["seconds"]
    versions = {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules}
    summary = {
        "format": FORMAT,
        "status": status,
        "rows": {"total": sweep.dataset.rows, "ok": good, "failed": ledger.failed_rows},
        "models": [
            {"name": model.name, "sha256": model.file.sha256, "metrics": conclusion.models.get(model.name, {})}
            | {
                "inputs": inputs,
                "outputs": _outputs(prepared, model),
                "simulated": model.simulated,
                "departures": model.departures,
            }
            | {
                "runtime": model.spec.runtime,
                "runtime_version": model.runtime_version or __version__,
                "arithmetic": _arithmetic(model),
                "bytes": model.file.size,
                "seconds_per_row": ratio(seconds[model.name], good),
            }
            for model, inputs in zip(sweep.models, sweep.binding.describe(ledger.total.binding))
        ]
        + [
            {"name": each.name, "sha256": None, "metrics": conclusion.models[each.name], "columns": dict(each.columns)}
            for each in prepared.evaluation.lineup.predictors
            if each.columns and conclusion.models
        ],
        "kept": list(sweep.keep),
        "comparisons": [each.entry() for each in conclusion.comparisons],
        **conclusion.sections,
        "notes": [*prepared.notes(), *on_slow_reading(sweep, ledger.total.seconds.stored())],
        "warnings": prepared.warnings(ledger.total) + conclusion.warnings,
        "execution": {"workers": ledger.workers, "retries": ledger.retries, "resumed_rows": ledger.resumed_rows},
        "seconds": ledger.seconds | {"total": sum(ledger.seconds.values())},
        "worker_seconds": ledger.total.seconds.stored(),
        "versions": {"circleval": __version__, "python": platform.python_version(), **versions},
        "job": job.model_dump(mode="json"),
    }
    return {key: publishable(value) for key, value in summary.items()}


def _outputs(prepared: Prepared, model: Model) -> list[dict[str, Any]]:
    """What `diff` must know of them without the model."""
    evaluation, index = prepared.evaluation, prepared.evaluation.lineup.names.index(model.name)
    predictors, stored = evaluation.lineup.predictors, evaluation.outputs.stored(index)
    described = []
    for key, output in predictors[index].outputs.items():
        column = column_name("output", key if len(predictors[0].outputs) > 1 else None, model.name if index else None)
        how = evaluation.differences_of_baseline.get(key)
        described.append(
            {
                "name": output.spec.name,
                "column": column if key in stored else None,
                "shape": output.spec.shape_signature,
            }
            | ({"head": how.head and asdict(how.head), "has_amounts": how.has_amounts} if how else {})
        )
    return described


def _arithmetic(model: Model) -> str:
    if model.spec.is_hosted:
        return model.hosted_on
    if model.spec.fake_quantize:
        return "float32, rounded to the codes after each operator, as ONE's fake quantization"
    if model.weight_mode == "xnnpack":
        return f"{REFERENCE}, but integer weights under float activations are as on its default kernels (xnnpack)"
    return f"{REFERENCE}; integer weights under float activations are {model.weight_mode}"


def _write(store: Store, summary: dict[str, Any]) -> None:
    store.write(SUMMARY, dumps(summary).encode() + b"\n")
