"""`report`."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.console import show
from pipeline.errors import JobRefused, cause_of
from pipeline.results.layout import REPORT
from pipeline.storage.location import absolute


def report(folder: Annotated[str, typer.Argument(metavar="DIR")]) -> None:
    """Write report.html again, from the output folder of a finished job."""
    from pipeline.driver.finished import read_summary
    from pipeline.report.page import write_report
    from pipeline.storage.store import Store

    try:
        store = Store(absolute(folder, Path.cwd()))
        write_report(store, read_summary(store, folder))
    except (OSError, ValueError, KeyError) as error:
        raise JobRefused(f"cannot make a report from {folder}: {cause_of(error)}") from error
    show(f"Report: {store.location_of(REPORT)}")
