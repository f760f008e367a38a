"""`report`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.console import show
from pipeline.errors import JobRefused, cause_of
from pipeline.location import absolute
from pipeline.results.report import REPORT, write_report


def report(folder: Annotated[str, typer.Argument(metavar="DIR")]) -> None:
    """Write report.html again, from the output folder of a finished job."""
    from pipeline.results.plan import FORMAT, SUMMARY
    from pipeline.results.store import Store

    try:
        store = Store(absolute(folder, Path.cwd()))
        if not store.exists(SUMMARY):
            raise JobRefused(f"there is no {SUMMARY} in {folder}; give the --out folder of a job")
        summary = json.loads(store.read(SUMMARY))
        if not isinstance(summary, dict) or summary.get("format") != FORMAT:
            raise JobRefused(f"the {SUMMARY} in {folder} is not circleval's, or not of format {FORMAT}")
        if summary["status"] != "complete":
            raise JobRefused(f"the job in {folder} is {summary['status']}, not complete; run it again to finish it")
        write_report(store, summary)
    except (OSError, ValueError, KeyError) as error:
        raise JobRefused(f"cannot make a report from {folder}: {cause_of(error)}") from error
    show(f"Report: {store.location_of(REPORT)}")
