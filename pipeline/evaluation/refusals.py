"""Names that a job gives and that must exist."""

from collections.abc import Sequence

from pipeline.data.dataset import DataSet
from pipeline.errors import JobRefused

_NAMES_SHOWN = 12


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more


def require_column(dataset: DataSet, name: str, flag: str) -> None:
    if name not in dataset.schema.names:
        raise JobRefused(f"{flag}: the data has no column {name!r}; it has {listed(dataset.schema.names)}")


def require_output(name: str, outputs: Sequence[str], flag: str) -> str:
    if name not in outputs:
        raise JobRefused(f"{flag}: there is no output {name!r}; the first model has {listed(outputs)}")
    return name
