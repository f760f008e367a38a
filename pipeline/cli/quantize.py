"""The command `quantize`."""

import contextlib
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pipeline.cli.console import AsJson, Verbose, say, show, show_json, show_wrapped
from pipeline.cli.flags import with_quantize_flags
from pipeline.cli.jobs import withdraw_verdict
from pipeline.cli.progress import showing_progress
from pipeline.errors import UNMET_REQUIREMENT_STATUS
from pipeline.job.file import as_quantization
from pipeline.job.quantize_options import QuantizeOptions
from pipeline.job.spec import Job

if TYPE_CHECKING:
    from pipeline.results.summary import Summary, UnprovenQuantization


@with_quantize_flags
def quantize(
    source: Annotated[str, typer.Argument(metavar="MODEL|JOB.toml")],
    *,
    keys: dict[str, Any],
    verbose: Verbose = False,
    as_json: AsJson = False,
) -> None:
    """Write a quantized copy of a float model, and compare the two on rows that did not calibrate it."""
    given = source if source.lower().endswith(".toml") else {"model": source}
    withdraw_verdict(given, keys)
    carry_out_quantization(*as_quantization(given, keys), as_json=as_json, verbose=verbose)


def carry_out_quantization(
    job: Job, options: QuantizeOptions, has_data: bool, *, as_json: bool = False, verbose: bool = False
) -> None:
    from pipeline.cli.verdict import exit_unless_met
    from pipeline.execution.startup import spare_pandas_import
    from pipeline.quantization.run import quantize
    from pipeline.results.summary import Summary

    spare_pandas_import()
    with contextlib.redirect_stdout(sys.stderr), showing_progress() as on_progress:
        summary = quantize(job, options, has_data, on_progress)
    if as_json:
        show_json(summary.to_json())
    else:
        _show(summary, verbose=verbose)
    unmet = summary.quantization.unmet if summary.quantization else []
    for sentence in unmet:
        say(f"not met: {sentence}")
    if isinstance(summary, Summary):
        exit_unless_met(summary)
    if unmet or (summary.quantization and summary.quantization.kept):
        raise SystemExit(UNMET_REQUIREMENT_STATUS)


def _show(summary: "Summary | UnprovenQuantization", *, verbose: bool) -> None:
    from pipeline.cli.verdict import show_verdict
    from pipeline.report.findings import targets_line
    from pipeline.report.quantization import outcome_lines
    from pipeline.results.layout import REPORT
    from pipeline.results.summary import Summary
    from pipeline.storage.store import Store

    made = summary.quantization
    assert made is not None
    places = [f"Model: {made.output}"]
    if made.candidates:
        places.append(f"Recipe: {made.recipe}")
    lines = outcome_lines(made)
    if made.slower:
        show_wrapped(lines.pop(0))
    if isinstance(summary, Summary) and made.proof:
        show_verdict(summary, Store(made.proof), verbose=verbose)
        places[:0] = filter(None, [targets_line(summary)])
        places.append(f"Report: {Store(made.proof).location_of(REPORT)}")
    for line in lines:
        show_wrapped(line)
    show("", *places)
