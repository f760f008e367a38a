"""The command `profile`."""

from typing import Annotated, Any

import typer

from pipeline.cli.console import AsJson, say, show, show_json, show_table
from pipeline.cli.flags import with_profile_flags
from pipeline.errors import UNMET_REQUIREMENT_STATUS
from pipeline.job.file import as_profile

_OPERATORS_SHOWN = 5


@with_profile_flags
def profile(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...")], *, keys: dict[str, Any], as_json: AsJson = False
) -> None:
    """Show what models cost on their target: size, memory, and time by operator. It needs no data."""
    job, out = as_profile({"models": models}, keys)
    from pipeline.profiling.run import profile
    from pipeline.report.findings import requirement_line
    from pipeline.report.profile import PAGE, TRACE, operator_table, sentences
    from pipeline.storage.location import below

    result = profile(job, out)
    if as_json:
        show_json(result.to_json())
    else:
        for model in result.models:
            show(f"{model.name} on {model.target}", *(f"  {line}" for line in sentences(model, result.models[0])))
            table = operator_table(model, _OPERATORS_SHOWN)
            show("", table.title)
            show_table(table.header, table.rows)
            show()
        for check in result.requirements:
            show(f"{'Met' if check.met else check.outcome.upper()}: {requirement_line(check)}")
        for note in result.notes:
            show(f"{note}.")
        if out:
            show(f"Page: {below(out, PAGE)}", f"Trace: {below(out, TRACE)}")
    for check in result.requirements:
        if not check.met:
            say(f"requirement not met: {requirement_line(check)}")
    if not result.meets_requirements:
        raise SystemExit(UNMET_REQUIREMENT_STATUS)
