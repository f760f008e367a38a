"""Rows that fail with a candidate after the baseline has run them. Leaving those out would flatter the candidate."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from interpreter import RowError


class BlamedRows(RowError):
    def __init__(self, reasons: Mapping[int, str], candidates: Mapping[int, str] | None = None) -> None:
        """`candidates` has, for some of the rows, the one candidate that fails there."""
        super().__init__(reasons)
        self.candidates = dict(candidates or {})

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reasons, self.candidates)


@contextmanager
def blaming(candidate: str | None) -> Iterator[None]:
    """Marks the rows that fail inside it as the candidate's fault, since the baseline has already run them.

    None stands for the baseline itself.
    """
    try:
        yield
    except RowError as error:
        if candidate is None:
            raise
        raise BlamedRows(error.reasons, dict.fromkeys(error.rows, candidate)) from error.__cause__
