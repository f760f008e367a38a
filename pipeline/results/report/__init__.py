"""`report.html`: one page for people, made from an output folder alone."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.results.store import Store

REPORT = "report.html"


def write_report(store: "Store", summary: dict[str, Any]) -> None:
    """`summary` is what `summary.json` holds, or is about to. The folder's tables must be there."""
    from pipeline.results.report.page import render  # the command's help must not wait for Jinja and Arrow

    store.write(REPORT, render(store, summary).encode(errors="replace"))
