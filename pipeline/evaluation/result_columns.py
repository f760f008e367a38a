"""The names of result columns. A comparison has the columns of its baseline's run, and more for each candidate."""

from collections.abc import Mapping, Sequence

import pyarrow as pa


def column_name(stem: str, output: str | None, candidate: str | None) -> str:
    return "_".join(part for part in (stem, output, candidate) if part)


class ResultColumns:
    def __init__(self, contenders: Sequence[str], outputs: Sequence[str]) -> None:
        self.by_name: dict[str, pa.Array] = {}
        self._contenders, self._several_outputs = contenders, len(outputs) > 1

    def add(self, columns: Mapping[str, pa.Array], contender: int = 0, output: str | None = None) -> None:
        candidate = self._contenders[contender] if contender else None
        for stem, column in columns.items():
            name = column_name(stem, output if self._several_outputs else None, candidate)
            while name in self.by_name or name == "row":
                name += "_"
            self.by_name[name] = column
