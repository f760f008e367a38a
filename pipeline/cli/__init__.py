"""The `circleval` command. Commands import what is heavy when they run, so that `--help` is quick."""

import sys

import typer

from pipeline.cli import jobs
from pipeline.cli.console import say
from pipeline.errors import JobError

app = typer.Typer(
    help="Run .circle and .tflite models over whole data sets.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(jobs.run)
app.command()(jobs.compare)


def main() -> None:
    try:
        app(prog_name="circleval")
    except JobError as error:
        say(f"error: {error}")
        sys.exit(error.exit_status)
