"""Names that a job gives and that must exist."""

from collections.abc import Sequence

from pipeline.errors import JobRefused

_NAMES_SHOWN = 12


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more


def require_output(name: str, outputs: Sequence[str], flag: str) -> str:
    if name not in outputs:
        raise JobRefused(f"{flag}: there is no output {name!r}; the first model has {listed(outputs)}")
    return name
