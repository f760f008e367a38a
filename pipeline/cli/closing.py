"""Prints the summary that `run` and `compare` show in the terminal when they end."""

from pipeline.cli.console import show, show_table
from pipeline.cli.verdict import show_verdict
from pipeline.driver.dry_run import JobPlan
from pipeline.report.findings import targets_line
from pipeline.report.wording import counted, rate_text
from pipeline.results.layout import REPORT
from pipeline.results.summary import Summary
from pipeline.storage.store import Store

_SHARDS_SHOWN = 20


def show_summary(summary: Summary, store: Store, *, verbose: bool) -> None:
    show_verdict(summary, store, verbose=verbose)
    if targets := targets_line(summary):
        show(targets)
    if summary.execution:  # a `diff` runs nothing
        show(_throughput(summary, summary.execution.resumed_rows))
    results = [f"Results: {store.location_of('results')}"] if summary.execution else []
    show("", *results, f"Report: {store.location_of(REPORT)}")
    if summary.comparisons and not verbose:
        show("The report has all metrics, slices and layers. --verbose prints them here.")


def _throughput(summary: Summary, resumed: int) -> str:
    rows = summary.rows
    seconds = summary.seconds
    parts = [f"{rows.ok:,} of {counted(rows.total, 'row')} done in {seconds['total']:.1f} s"]
    if rows.available:
        parts[0] += f", drawn from {rows.available:,}"
    if rows.failed:
        parts.append(f"{rows.failed:,} failed (see errors/)")
    if resumed:
        parts.append(f"{resumed:,} kept from an earlier run")
    if seconds.get("run"):
        parts.append(f"{rate_text((rows.total - resumed) / seconds['run'])} once started")
    return ", ".join(parts)


def show_dry_run(plan: JobPlan) -> None:
    resumes = ", as the output folder has them: the job would resume" if plan.resumes else ""
    show(f"{counted(plan.rows, 'row')} in {counted(len(plan.shards), 'shard')}{resumes}")
    show_table(
        ["shard", "first row", "rows", "starts at"],
        [
            [at, shard.start, shard.stop - shard.start, shard.source]
            for at, shard in enumerate(plan.shards[:_SHARDS_SHOWN])
        ],
    )
    if len(plan.shards) > _SHARDS_SHOWN:
        show(f"and {len(plan.shards) - _SHARDS_SHOWN:,} more, which --json lists")
    for model in plan.models:
        show("", f"Inputs of {model.name}")
        feeds = [feed.to_json() for feed in model.inputs]
        keys = list({key: None for feed in feeds for key, value in feed.items() if value is not None})
        show_table(keys, [[feed.get(key, "") for key in keys] for feed in feeds])
    show("", "Choices")
    show_table(["what", "choice", "why"], [[choice.subject, choice.value, choice.reason] for choice in plan.choices])
    show("", f"Metrics: {', '.join(plan.metrics) or 'none against labels'}")
