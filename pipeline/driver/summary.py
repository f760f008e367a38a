"""Writes the summary, the report and the other files that describe a whole job."""

import json
import platform
import sys
from collections import Counter
from dataclasses import asdict
from functools import partial

from pipeline.conclusion.conclusion import Conclusion, Evidence, conclude
from pipeline.conclusion.examples import DataDetails
from pipeline.conclusion.stored import FolderScores, Mapper
from pipeline.driver.advice import notes_on_cost, warnings_of
from pipeline.driver.ledger import Ledger
from pipeline.metrics.intervals import SIGNIFICANCE, ratio
from pipeline.planning.plan import Plan
from pipeline.predictors.predictor import Participant
from pipeline.predictors.saved import SavedInvoker
from pipeline.profiling.job_times import with_operator_times
from pipeline.report.page import write_report
from pipeline.report.wording import counted
from pipeline.results.columns import column_name
from pipeline.results.layout import SUMMARY, TIMINGS
from pipeline.results.summary import Execution, HeadSummary, ModelSummary, OutputSummary, RowCounts, Status, Summary
from pipeline.results.timings import timings_table
from pipeline.storage.store import Store
from pipeline.storage.strict_json import dumps
from pipeline.version import __version__

_LIBRARIES = ("numpy", "pyarrow", "llvmlite", "ray")


def write_status(store: Store, plan: Plan, ledger: Ledger, status: Status, error: str | None = None) -> None:
    """The summary of a job that is not complete. It has no metrics, which would be taken for the data set's."""
    summary = _outline(plan, ledger, status)
    summary.error = error or None
    store.write(SUMMARY, _as_file(summary))


def _stored_scores(store: Store, plan: Plan) -> FolderScores:
    return FolderScores(store, plan.sweep.keep, plan.evaluation.measures.models, store.parts("results"))


def evidence_of(store: Store, plan: Plan, ledger: Ledger, among_workers: Mapper) -> Evidence:
    sweep = plan.sweep
    evaluation = plan.evaluation
    texts = [name for reader in sweep.binding.tokenized.values() for name in reader.columns]
    details = DataDetails(
        sweep.dataset, next(iter(sweep.binding.image_columns), None), list(dict.fromkeys([*sweep.keep, *texts]))
    )
    followed = evaluation.follower.output if evaluation.follower else None
    return Evidence(
        evaluation.measures,
        ledger.total.consumed,
        _stored_scores(store, plan),
        details,
        evaluation.studies,
        followed,
        among_workers,
        plan.costs,
        ledger.stopped_with or SIGNIFICANCE,
    )


def conclude_job(store: Store, plan: Plan, ledger: Ledger, among_workers: Mapper) -> Conclusion:
    """Everything that follows the last shard. It writes only the files that are too large to hold."""
    sweep = plan.sweep
    evidence = evidence_of(store, plan, ledger, among_workers)
    stored = _stored_scores(store, plan)
    summary, tables = conclude(_outline(plan, ledger, "complete"), evidence, plan.job.require)
    for participant in sweep.participants:
        predictions = evidence.tally.predictions[participant.name]
        names = sweep.predictor.class_names(participant)
        summary.model_named(participant.name).predicted = predictions.summary(sweep.predictor.counted, names)
        for name, pieces in sweep.predictor.files(participant, partial(stored.of_model, participant.suffix)).items():
            store.write_pieces(name, pieces)
    entries = [entry for invoker in sweep.invokers for entry in invoker.entries]
    timings = with_operator_times(timings_table(ledger.total.timings.stored()), entries)
    ledger.end_stage("finish")
    summary.seconds = _seconds(ledger)
    return Conclusion(summary, tables | {TIMINGS: timings})


def write_conclusion(store: Store, conclusion: Conclusion) -> Summary:
    """The summary comes last, so that `complete` vouches for the rest. Returns it as the file has it."""
    summary = conclusion.summary.published()
    for name, table in conclusion.tables.items():
        store.write_table(name, table)
    write_report(store, summary)
    store.write(SUMMARY, _as_file(summary))
    return summary


def _as_file(summary: Summary) -> bytes:
    return dumps(summary.to_json()).encode() + b"\n"


def _outline(plan: Plan, ledger: Ledger, status: Status) -> Summary:
    """A summary that says which models ran on which data, and has no figures yet."""
    sweep = plan.sweep
    job = plan.job.model_copy(update={"models": [model.spec for model in sweep.models]})
    saved_last = sorted(sweep.participants, key=lambda participant: not participant.invoker.entries)
    versions = {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules}
    rows = RowCounts(total=sweep.dataset.rows, ok=ledger.good_rows, failed=ledger.failed_rows)
    if plan.job.until_decided and status == "complete":
        rows.total, rows.available = ledger.rows, sweep.dataset.rows
    return Summary(
        status=status,
        rows=rows,
        models=[_model(plan, ledger, participant) for participant in saved_last],
        kept=list(sweep.keep),
        notes=[*plan.choices.notes, *notes_on_cost(sweep, ledger.total.seconds.stored())],
        warnings=warnings_of(plan, ledger.total),
        execution=Execution(workers=ledger.workers, retries=ledger.retries, resumed_rows=ledger.resumed_rows),
        seconds=_seconds(ledger),
        worker_seconds=dict(ledger.total.seconds.stored()),
        versions={"circleval": __version__, "python": platform.python_version(), **versions},
        job=job.model_dump(mode="json"),
    )


def _seconds(ledger: Ledger) -> dict[str, float]:
    return ledger.seconds | {"total": sum(ledger.seconds.values())}


def _model(plan: Plan, ledger: Ledger, participant: Participant) -> ModelSummary:
    if isinstance(participant.invoker, SavedInvoker):
        return ModelSummary(name=participant.name, sha256=None, columns=dict(participant.invoker.column_of))
    model = participant.model
    seconds = Counter[str]()
    for kernels in ledger.total.timings.parts.values():
        for key, sums in kernels.parts.items():
            seconds[json.loads(key)[0]] += sums.counts["seconds"]
    return ModelSummary(
        name=model.name,
        sha256=model.file.sha256,
        inputs=plan.sweep.binding.describe(model.name, ledger.total.binding),
        outputs=[_output(plan, participant, key) for key in participant.outputs],
        simulated=list(model.simulated),
        target=model.target,
        departures=list(model.departures),
        broken=_fault_of(plan, ledger, participant),
        runtime=model.runtime.name,
        runtime_version=model.runtime_version or __version__,
        arithmetic=model.arithmetic,
        bytes=model.file.size,
        seconds_per_row=ratio(seconds[model.name], ledger.good_rows),
    )


def _fault_of(plan: Plan, ledger: Ledger, participant: Participant) -> str | None:
    if misfeeding := plan.sweep.binding.misfeeding(participant.name, ledger.total.binding):
        return misfeeding
    if rows := ledger.total.blamed.counts[participant.name]:
        return f"fails {counted(rows, 'row')} that the baseline runs; see errors/"
    wanted = plan.evaluation.outputs.wanted or plan.sweep.participants[0].outputs
    lacking = [key for key in plan.sweep.participants[0].outputs if key in wanted and key not in participant.outputs]
    if lacking and not plan.evaluation.measures.compares_predictions:
        return f"lacks the baseline's output {lacking[0]!r}; if that is meant, name the others with --outputs"
    return None


def _output(plan: Plan, participant: Participant, key: str) -> OutputSummary:
    columns = plan.evaluation.outputs
    spec = participant.outputs[key].spec
    meaning = plan.meanings.get(key)
    return OutputSummary(
        name=spec.name,
        column=column_name("output", columns.suffix(key), participant.suffix)
        if key in columns.stored(participant)
        else None,
        shape=list(spec.shape_signature),
        head=HeadSummary(**asdict(meaning.head)) if meaning and meaning.head else None,
        names_a_class=bool(meaning and meaning.names_a_class),
        has_amounts=not meaning or meaning.has_amounts,
        is_quantized=spec.quantization is not None,
    )
