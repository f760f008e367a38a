"""`run` and `compare`."""

from typing import Annotated, Any

import typer

import pipeline
from pipeline.cli.console import show_json
from pipeline.cli.flags import with_job_flags
from pipeline.job.file import as_job
from pipeline.job.spec import Job


def _job(targets: list[str], keys: dict[str, Any]) -> Job:
    if len(targets) == 1 and targets[0].lower().endswith(".toml"):
        return as_job(targets[0], keys)
    return as_job({"models": targets}, keys)


@with_job_flags
def run(target: Annotated[str, typer.Argument(metavar="MODEL|JOB.toml")], *, keys: dict[str, Any]) -> None:
    """Run a model over a data set, or run a job file."""
    show_json(pipeline.run(_job([target], keys)))


@with_job_flags
def compare(
    targets: Annotated[list[str], typer.Argument(metavar="BASELINE CANDIDATE...")], *, keys: dict[str, Any]
) -> None:
    """Run several models over one data set, and measure each against the first."""
    show_json(pipeline.compare(_job(targets, keys)))
