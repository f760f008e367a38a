"""The exceptions that a faulty or unsupported model raises."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec, Self, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class ModelError(Exception):
    """Something is wrong with a model, at load or at run."""


class UnsupportedError(ModelError):
    """The model is well formed, but uses an operator, type or option that has no kernel."""


class OutOfMemoryError(ModelError, MemoryError):
    """A damaged size and a batch that is too large look alike, so this is caught as either."""


def explaining_memory(function: Callable[P, T]) -> Callable[P, T]:
    @wraps(function)
    def explained(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*arguments, **keywords)
        except MemoryError as error:
            raise OutOfMemoryError(
                f"the model needs more memory than there is ({error}); try fewer rows at a time"
            ) from error

    return explained


class RowError(ModelError):
    """A kernel failed on some rows. The other rows of the batch are sound, and run once these are left out."""

    def __init__(self, reasons: Mapping[int, str]) -> None:
        self.reasons = {int(row): reason for row, reason in sorted(reasons.items())}
        self.rows = list(self.reasons)
        shown = ", ".join(map(str, self.rows[:8])) + (f" and {len(self.rows) - 8} more" if len(self.rows) > 8 else "")
        super().__init__(f"{'row' if len(self.rows) == 1 else 'rows'} {shown}: {self.reasons[self.rows[0]]}")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reasons,)

    def renumbered(self, positions: Sequence[int]) -> Self:
        """The same error, for the larger batch in which our row `i` stands at `positions[i]`."""
        return type(self)({positions[row]: reason for row, reason in self.reasons.items()})


def shortened(name: str, length: int = 60) -> str:
    """Shortens a tensor's name for a message.

    Converters join the names of the operators that they fuse, which can give hundreds of characters.
    """
    return name if len(name) <= length else f"{name[: length * 2 // 3]}...{name[-(length // 3 - 3) :]}"
