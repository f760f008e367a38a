"""`quantize`."""

import contextlib
import sys
from typing import Annotated, Any

import typer

from pipeline.cli.console import AsJson, say, show, show_json
from pipeline.cli.flags import with_quantize_flags
from pipeline.cli.jobs import exit_unless_met
from pipeline.cli.progress import showing_progress
from pipeline.errors import UNMET_REQUIREMENT_STATUS
from pipeline.job.file import as_quantization


@with_quantize_flags
def quantize(
    source: Annotated[str, typer.Argument(metavar="MODEL|JOB.toml")], *, keys: dict[str, Any], as_json: AsJson = False
) -> None:
    """Write a quantized copy of a float model, and compare the two on rows that did not calibrate it."""
    job, options, has_data = as_quantization(source if source.lower().endswith(".toml") else {"model": source}, keys)
    from pipeline.execution.startup import spare_pandas_import
    from pipeline.quantization.run import quantize

    spare_pandas_import()
    with contextlib.redirect_stdout(sys.stderr), showing_progress() as on_progress:
        summary = quantize(job, options, has_data, on_progress)
    if as_json:
        show_json(summary)
    else:
        _show(summary, job.out)
    for sentence in (unmet := summary["quantization"]["unmet"]):
        say(f"not met: {sentence}")
    exit_unless_met(summary)
    if unmet:
        raise SystemExit(UNMET_REQUIREMENT_STATUS)


def _show(summary: dict[str, Any], out: str) -> None:
    from pipeline.cli.verdict import show_verdict
    from pipeline.report.quantization import outcome_lines
    from pipeline.results.layout import GROUPS, REPORT
    from pipeline.storage.store import Store

    made, places = summary["quantization"], {"Model": summary["quantization"]["output"]}
    if made["candidates"]:
        places["Recipe"] = made["recipe"]
    if made["rows"]["proof"]:
        store = Store(out)
        show_verdict(summary, store.read_table(GROUPS).to_pylist() if store.exists(GROUPS) else [])
        places["Report"] = store.location_of(REPORT)
    show("\n".join([*outcome_lines(made), "", *(f"{what}: {where}" for what, where in places.items())]))
