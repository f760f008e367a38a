"""Writes docs/flags.md from the commands' own flags: `python docs/flag_table.py`."""

from itertools import groupby
from pathlib import Path
from typing import Any

import typer.main

from pipeline.cli import app
from pipeline.cli.flags import GROUP_OF
from pipeline.job.quantize_options import QuantizeOptions
from pipeline.job.spec import Job

PAGE = Path(__file__).with_name("flags.md")
_FIELDS = Job.model_fields | QuantizeOptions.model_fields
_COMMANDS_WITH_JOB_FLAGS = ("run", "compare", "quantize", "submit")
_INTRODUCTION = """# Flags

Generated from the commands by `python docs/flag_table.py`; a test keeps it current.

`run`, `compare`, `quantize` and `submit` share the flags of a job. Each is also a key in a
[job file](jobs.md#job-files) and in [Python](python.md#a-whole-job), with underscores for hyphens.
A switch such as `--exif` is turned off with `--no-exif`. [The other flags](#flags-of-each-command) come last."""


def _default(key: str) -> str:
    default = _FIELDS[key].default
    if default is True:
        return "on"
    is_shown = isinstance(default, int | float | str) and default is not False and default != ""
    return f"`{default}`" if is_shown else ""


def _row(option: Any, *more_cells: str) -> str:
    names = ", ".join(f"`{name}`" for name in option.opts)
    choices = option.metavar.split("|") if "|" in (option.metavar or "") else []
    meaning = (option.help or "").replace("<", "&lt;").replace("|", "\\|")
    if choices:
        meaning += " One of " + ", ".join(f"`{choice}`" for choice in choices) + "."
    return "| " + " | ".join([names, *more_cells, meaning]) + " |"


def _options(command: Any) -> list[Any]:
    return [parameter for parameter in command.params if parameter.param_type_name == "option"]


def page() -> str:
    commands = typer.main.get_command(app).commands
    job_options = {option.name: option for option in _options(commands["quantize"])}
    titles = list(dict.fromkeys(GROUP_OF.values()))
    sections = [_INTRODUCTION]
    for title, keys in groupby(sorted(GROUP_OF, key=lambda key: titles.index(GROUP_OF[key])), GROUP_OF.get):
        rows = [_row(job_options[key], _default(key)) for key in keys]
        sections += [f"## {title}", "\n".join(["| Flag | Default | Meaning |", "|---|---|---|", *rows])]
    sections.append("## Flags of each command")
    for name, command in commands.items():
        shared = GROUP_OF if name in _COMMANDS_WITH_JOB_FLAGS else {}
        if rows := [_row(option) for option in _options(command) if option.name not in shared]:
            sections += [f"### circleval {name}", "\n".join(["| Flag | Meaning |", "|---|---|", *rows])]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
