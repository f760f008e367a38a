"""The `circleval` command. Commands import what is heavy when they run, so that `--help` is quick."""

import atexit
import gc
from typing import Annotated

import typer

from pipeline.cli import cluster, jobs, models, profile, quantize, report
from pipeline.cli.console import show
from pipeline.cli.exits import announce_stop, command
from pipeline.cli.flags import GroupedHelp
from pipeline.interrupts import exiting_promptly
from pipeline.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
_ON_DATA = (jobs.run, jobs.compare, quantize.quantize, report.diff, report.report)
_ON_MODELS = (profile.profile, models.inspect, models.optimize)
_ON_CLUSTERS = (cluster.submit, cluster.status, cluster.logs, cluster.stop)
for _function in (*_ON_DATA, *_ON_MODELS, *_ON_CLUSTERS):
    app.command(cls=GroupedHelp)(command(_function))
app.command("list", cls=GroupedHelp)(command(cluster.list_jobs))


def _show_version(wanted: bool) -> None:
    if wanted:
        show(f"circleval {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Run .circle and .tflite models over whole data sets."""


def main() -> None:
    atexit.register(gc.freeze)  # Python's last collections would take a tenth of a small job's time
    with exiting_promptly(announce_stop):
        app(prog_name="circleval")
