"""The commands `run` and `compare`."""

import contextlib
import sys
import uuid
from typing import Annotated, Any

import typer

from pipeline.cli.console import AsJson, Verbose, show_json
from pipeline.cli.flags import with_job_flags
from pipeline.cli.progress import showing_progress
from pipeline.job.file import as_job, junit_of
from pipeline.job.spec import Job

DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Print the plan, with the reason for each choice. Write nothing.")
]


def job_of(sources: list[str], keys: dict[str, Any], *, dry_run: bool = False) -> Job:
    is_file = len(sources) == 1 and sources[0].lower().endswith(".toml")
    # A dry run needs no output folder, so it gets one that does not exist.
    defaults = {"out": f"/{uuid.uuid4()}"} if dry_run else {}
    given = sources[0] if is_file else {"models": sources}
    if not dry_run:
        withdraw_verdict(given, keys)
    return as_job(given, keys, defaults)


def withdraw_verdict(given: str | dict[str, Any], keys: dict[str, Any]) -> None:
    if location := junit_of(given, keys):
        from pipeline.report.junit import withdraw_junit

        withdraw_junit(location)


@with_job_flags
def run(
    source: Annotated[str, typer.Argument(metavar="MODEL|JOB.toml")],
    *,
    keys: dict[str, Any],
    dry_run: DryRun = False,
    verbose: Verbose = False,
    as_json: AsJson = False,
) -> None:
    """Run a model over a data set, or run a job file."""
    carry_out(job_of([source], keys, dry_run=dry_run), dry_run=dry_run, as_json=as_json, verbose=verbose)


@with_job_flags
def compare(
    sources: Annotated[list[str], typer.Argument(metavar="BASELINE CANDIDATE...")],
    *,
    keys: dict[str, Any],
    dry_run: DryRun = False,
    verbose: Verbose = False,
    as_json: AsJson = False,
) -> None:
    """Run several models over one data set, and measure each against the first."""
    carry_out(job_of(sources, keys, dry_run=dry_run).as_comparison(), dry_run=dry_run, as_json=as_json, verbose=verbose)


def carry_out(job: Job, *, dry_run: bool = False, as_json: bool = False, verbose: bool = False) -> None:
    from pipeline.cli.closing import show_dry_run, show_summary
    from pipeline.cli.verdict import exit_unless_met
    from pipeline.driver.dry_run import JobPlan, plan_only
    from pipeline.driver.run import execute
    from pipeline.execution.startup import spare_pandas_import
    from pipeline.storage.store import Store

    spare_pandas_import()
    # Standard output is for results alone, whatever users' code or Ray prints on the way.
    with contextlib.redirect_stdout(sys.stderr), showing_progress() as on_progress:
        result = plan_only(job) if dry_run else execute(job, on_progress)
    if as_json:
        show_json(result.to_json())
    elif isinstance(result, JobPlan):
        show_dry_run(result)
    else:
        show_summary(result, Store(job.out), verbose=verbose)
    if not isinstance(result, JobPlan):
        exit_unless_met(result)
