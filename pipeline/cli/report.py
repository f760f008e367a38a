"""`report` and `diff`, which work on the folders of finished jobs."""

from collections import deque
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.console import AsJson, Verbose, say, show, show_json
from pipeline.errors import Damaged, JobRefused, cause_of
from pipeline.results.layout import PLAN, REPORT
from pipeline.storage.location import absolute


def report(folder: Annotated[str, typer.Argument(metavar="DIR")]) -> None:
    """Write report.html again, from the output folder of a finished job."""
    from pipeline.driver.finished_run import read_summary, shard_tallies
    from pipeline.migration.view import open_folder
    from pipeline.report.page import write_report

    try:
        store = open_folder(absolute(folder, Path.cwd()))
        write_report(store, summary := read_summary(store, folder))
        try:
            deque(shard_tallies(store, summary) if store.exists(PLAN) else (), maxlen=0)  # it checks each part
        except JobRefused as fault:
            say(f"warning: {fault}")
    except Damaged as error:
        raise JobRefused(f"cannot make a report: {error}; run its job again to redo it") from error
    except (OSError, ValueError, KeyError) as error:
        raise JobRefused(f"cannot make a report from {folder}: {cause_of(error)}") from error
    show(f"Report: {store.location_of(REPORT)}")


def diff(
    baseline: Annotated[str, typer.Argument(metavar="DIR_A")],
    candidate: Annotated[str, typer.Argument(metavar="DIR_B")],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder for the summary and the report.")],
    require: Annotated[
        list[str] | None, typer.Option(help="A bound on a metric, as for `compare`. Repeatable.")
    ] = None,
    group_by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A kept column to slice by. Repeatable. By default those of the two runs."),
    ] = None,
    unit: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="A kept column, as for `compare`. By default that of the runs.")
    ] = None,
    junit: Annotated[str | None, typer.Option(metavar="FILE", help="Write the gates as JUnit's XML.")] = None,
    verbose: Verbose = False,
    as_json: AsJson = False,
) -> None:
    """Compare two finished runs on the same data, without their models."""
    from pipeline.cli.closing import show_summary
    from pipeline.cli.verdict import exit_unless_met
    from pipeline.driver.diff import diff as compare_folders
    from pipeline.report.junit import withdraw_junit, write_junit
    from pipeline.storage.store import Store

    baseline, candidate, out = (absolute(folder, Path.cwd()) for folder in (baseline, candidate, out))
    junit = junit and absolute(junit, Path.cwd())
    withdraw_junit(junit)
    summary = compare_folders([baseline, candidate], out, require or [], group_by or [], unit)
    if junit:
        write_junit(junit, summary)
    for warning in summary.warnings:
        say(f"warning: {warning}")
    if as_json:
        show_json(summary.to_json())
    else:
        show_summary(summary, Store(out), verbose=verbose)
    exit_unless_met(summary)
