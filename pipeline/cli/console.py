"""Results go to standard output; progress, warnings and errors to standard error."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

from pipeline.errors import without_secrets
from pipeline.storage.strict_json import dumps

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON, for programs.")]


def plain(text: object) -> str:
    """Names from users' files must not steer the terminal, and secrets must not reach it."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], without_secrets(str(text)))


def say(message: str) -> None:
    print(plain(message), file=sys.stderr, flush=True)


def show(result: str = "") -> None:
    print(plain(result), flush=True)


def show_json(result: object) -> None:
    print(dumps(result))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for title in header:
        table.add_column(plain(title), overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 160).print(table)
