"""Metrics of the whole set, such as AP. They are computed from the stored result columns once all rows are done."""

import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.estimates import Estimate, Resampled
from pipeline.metrics.metric import Figures
from pipeline.shuffling import shuffled

BLOCKS = 2048
"""With more rows than this, the bootstrap draws random blocks of rows, which bounds its time and memory."""
_DRAWS = 1000
_DRAWS_OF_MANY_ROWS = 250
_HELD_BYTES = 8 << 20


class SetStatistics(ABC):
    """One model's stored columns, in the form that its metrics need. It receives them in the rows' order.

    With many rows the workers fill it, so that the driver's memory does not grow. If it `adds_up`, each worker takes a
    range of the rows. Otherwise each takes a share of the classes.
    """

    columns: ClassVar[Sequence[str]]
    """The result columns that it reads, as far as the job has them."""
    relative: ClassVar[Sequence[str]] = ()
    """The keys of the figures that `against` gives."""
    values_per_row: ClassVar[int] = 0
    """About how many a row has in those columns. It is 0 for a kind that only the driver can compute."""

    @classmethod
    def can_use(cls, columns: Collection[str]) -> bool:
        """Whether those stored columns are enough."""
        return all(column in columns for column in cls.columns)

    @abstractmethod
    def add(self, columns: Columns, blocks: Array) -> None:
        """`blocks` has each row's block. The bootstrap draws whole blocks."""

    def figures(self) -> Figures:
        return {}

    def replicates(self, weights: Array) -> dict[str, Array]:
        """A metric's value for each row of `weights`, which says how often each block counts."""
        return {}

    def estimates(self, draws: "Draws | None") -> dict[str, Estimate]:
        """The `figures`. With `draws`, those that have `replicates` get the bootstrap's intervals."""
        replicates = self.replicates(draws.weights) if draws else {}
        return {
            key: Resampled(value, replicates[key], draws.rows) if draws and key in replicates else Estimate(value)
            for key, value in self.figures().items()
        }

    @classmethod
    def adds_up(cls, columns: Collection[str]) -> bool:
        """Whether, for those stored columns, stretches of the rows can be read apart and then merged."""
        return False

    def take_share(self, share: int, shares: int) -> bool:
        """Ahead of any rows: keep only that one of so many shares of the classes. False if it cannot be divided."""
        return False

    def settle(self, weights: Array | None) -> None:  # noqa: B027
        """Works out all figures, and the replicates for those `weights`, and then lets go of the rows."""

    def merge(self, other: Self) -> None:
        """Takes in a later stretch of the rows if it `adds_up`, and else another settled share."""
        raise NotImplementedError

    def against(self, baseline: Self) -> Figures:
        """The relative metrics: how far it agrees with the baseline, whatever the labels."""
        return {}


class RatiosOfSums(SetStatistics):
    """The base for metrics that follow from the sums of their `columns` over the rows."""

    values_per_row = 1

    def __init__(self) -> None:
        self._of_blocks = np.zeros((len(self.columns), BLOCKS))

    @abstractmethod
    def of_sums(self, *sums: Array) -> dict[str, Array]:
        """The metrics, from each column's sums."""

    @classmethod
    def adds_up(cls, columns: Collection[str]) -> bool:
        return True

    def add(self, columns: Columns, blocks: Array) -> None:
        self._of_blocks += [np.bincount(blocks, np.asarray(columns[name]), BLOCKS) for name in self.columns]

    def merge(self, later: Self) -> None:
        self._of_blocks = self._of_blocks + later._of_blocks

    def figures(self) -> Figures:
        return {key: float(values[0]) for key, values in self.replicates(np.ones((1, BLOCKS))).items()}

    def replicates(self, weights: Array) -> dict[str, Array]:
        return self.of_sums(*self._of_blocks @ weights.T)


class Draws:
    """The bootstrap's draws. They follow from the rows' units alone, and so are the same for any sharding."""

    def __init__(self, total_rows: int) -> None:
        self._is_hashed = total_rows > BLOCKS
        self._rows = np.zeros(BLOCKS, np.int64)
        self._block_of: dict[int, int] = {}
        self.rows_per_unit = 1.0
        """How many rows are worth one independent one, at worst."""

    @property
    def rows(self) -> float:
        return int(self._rows.sum()) / self.rows_per_unit

    def admit(self, units: Array) -> Array:
        """The block of each row. Rows of one unit, which is any number that they share, get the same."""
        if self._is_hashed:
            blocks = (shuffled(units) % BLOCKS).astype(np.int64)
        else:
            blocks = np.array(
                [self._block_of.setdefault(unit, len(self._block_of)) for unit in units.tolist()], np.int64
            )
        self._rows += np.bincount(blocks, minlength=BLOCKS)
        return blocks

    def merge(self, other: Self) -> None:
        self._rows = self._rows + other._rows  # an array that has come through Ray is read-only

    @cached_property
    def weights(self) -> Array:
        filled = np.flatnonzero(self._rows)
        count = _DRAWS_OF_MANY_ROWS if self._is_hashed else _DRAWS
        picks = filled[np.random.default_rng(0).integers(0, max(len(filled), 1), (count, len(filled)))]
        places = (picks + BLOCKS * np.arange(count)[:, None]).ravel()
        return np.bincount(places, minlength=count * BLOCKS).reshape(count, BLOCKS).astype(np.float32)


class Spill:
    """Rows of floats that are all needed at the end. They go to a temporary file once they are many."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115 - it lasts as long as this does
        weakref.finalize(self, self._file.close)
        self.rows = 0
        self.width = 0

    def add(self, column: pa.FixedSizeListArray) -> None:
        self.rows += len(column)
        self.width = column.type.list_size
        self._file.write(np.asarray(column.flatten(), np.float32).data)

    def read(self, start: int, rows: int) -> Array:
        """Reads some of the rows. Call it only after all rows have been added."""
        self._file.seek(4 * start * self.width)
        return np.frombuffer(self._file.read(4 * rows * self.width), np.float32).reshape(-1, self.width)
