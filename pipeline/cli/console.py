"""Results go to standard output; progress, warnings and errors to standard error."""

import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

from pipeline.errors import printable
from pipeline.redaction import without_secrets
from pipeline.storage.strict_json import dumps

_WIDTH = 100
_UNFOLDED_WIDTH = 10_000
"""The width of output that is no terminal. It is so large that no cell is folded onto a second line of a log."""
Verbose = Annotated[bool, typer.Option("--verbose", help="Print the tables of all metrics, slices and layers too.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON, for programs.")]


def plain(text: object) -> str:
    """Names from users' files must neither steer the terminal nor start a line, and secrets must not reach it."""
    return printable(without_secrets(str(text)))


def say(*lines: str) -> None:
    print(*map(plain, lines), sep="\n", file=sys.stderr, flush=True)


def show(*lines: str) -> None:
    print(*map(plain, lines), sep="\n", flush=True)


def show_wrapped(text: str, indent: str = "") -> None:
    """A sentence, in lines of up to 100 columns."""
    lines = textwrap.wrap(
        plain(text), _WIDTH, initial_indent=indent, subsequent_indent=f"{indent}  ", break_on_hyphens=False
    )
    show(*lines)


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
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _UNFOLDED_WIDTH).print(
        table
    )
