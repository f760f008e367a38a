"""Perplexity, with intervals that allow for the tokens of one document not being independent."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.ir.types import Array
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.estimates import Estimate
from pipeline.metrics.intervals import FEWEST_ROWS, NO_INTERVAL, Interval, exponential, ratio, student_quantile
from pipeline.metrics.metric import Metric
from pipeline.metrics.whole_set import BLOCKS, Draws, SetStatistics

PASSAGE_TOKENS = 128
_STEP = 2.0**-32
_LARGEST_LOSS = 256


@dataclass(frozen=True)
class Perplexity(Estimate):
    losses: Array
    tokens: Array
    """This and the field above have an entry for each independent unit."""

    def interval(self, metric: Metric, alpha: float) -> Interval:
        low, high = map(exponential, _mean_loss(self.losses, self.tokens, alpha))
        return low, high

    def loss_interval(self, baseline: Estimate, metric: Metric, alpha: float) -> Interval:
        """The rise is the baseline's perplexity times a factor. Only the factor, which is paired, decides its sign."""
        assert isinstance(baseline, Perplexity)
        levels = baseline.interval(metric, alpha)
        least, most = (exponential(end) - 1 for end in _mean_loss(self.losses - baseline.losses, self.tokens, alpha))
        return min(least * level for level in levels), max(most * level for level in levels)


class TokenStatistics(SetStatistics):
    """The tokens' losses, summed by document.

    If there are too few documents for an interval, they are summed by passage.
    """

    columns = ("token_loss",)
    values_per_row = 256

    @classmethod
    def adds_up(cls, columns: Collection[str]) -> bool:
        return True

    def __init__(self) -> None:
        self._whole = np.zeros((2, BLOCKS), np.int64)
        """Each block's loss in `_STEP`s, and its tokens. Whole numbers do not depend on the order of adding."""
        self._beyond = np.zeros(BLOCKS)
        """The losses that are too large for that, or not finite."""
        self._first: dict[int, Array] = {}
        """The losses of the first document in each of the first few blocks."""

    def add(self, columns: Columns, blocks: Array) -> None:
        losses = np.asarray(columns["token_loss"].flatten())
        counts = np.asarray(columns["token_loss"].value_lengths())
        of_tokens = np.repeat(blocks, counts)
        is_usual = np.abs(losses) < _LARGEST_LOSS
        np.add.at(
            self._whole[0], of_tokens[is_usual], np.rint(losses[is_usual].astype(np.float64) / _STEP).astype(np.int64)
        )
        np.add.at(self._whole[1], blocks, counts)
        np.add.at(self._beyond, of_tokens[~is_usual], losses[~is_usual])
        rows = np.flatnonzero(counts)
        for row in rows[np.sort(np.unique(blocks[rows], return_index=True)[1])][:FEWEST_ROWS]:
            if len(self._first) < FEWEST_ROWS:
                self._first.setdefault(int(blocks[row]), np.array(columns["token_loss"][row].values))

    def merge(self, later: Self) -> None:
        self._whole = self._whole + later._whole
        self._beyond = self._beyond + later._beyond
        self._first = dict(list((self._first | later._first | self._first).items())[:FEWEST_ROWS])

    @property
    def _of_blocks(self) -> Array:
        return np.stack([self._whole[0] * _STEP + self._beyond, self._whole[1]])

    def _units(self) -> Array:
        """Their losses and their numbers of tokens."""
        if np.count_nonzero(self._of_blocks[1]) >= FEWEST_ROWS or not self._first:
            return self._of_blocks[:, self._of_blocks[1] > 0]
        passages = [
            part
            for losses in self._first.values()
            for part in np.array_split(losses, -(-len(losses) // PASSAGE_TOKENS))
        ]
        return np.array([(part.sum(dtype=np.float64), len(part)) for part in passages]).T

    def estimates(self, draws: Draws | None) -> dict[str, Estimate]:
        losses, tokens = self._units()
        return {"perplexity": Perplexity(exponential(ratio(*self._of_blocks.sum(axis=1).tolist())), losses, tokens)}


def _mean_loss(losses: Array, counts: Array, alpha: float) -> Interval:
    """The interval of the mean loss.

    It uses the jackknife, which holds up where a few long documents have most of the tokens.
    """
    if (units := len(losses)) < FEWEST_ROWS or not np.isfinite(losses).all():
        return NO_INTERVAL
    mean = losses.sum() / counts.sum()
    without_each = (losses.sum() - losses) / (counts.sum() - counts)
    effective = max(FEWEST_ROWS, round(counts.sum() ** 2 / (counts**2).sum()))
    spread = student_quantile(effective - 1, alpha) * math.sqrt((units - 1) * without_each.var())
    return float(mean - spread), float(mean + spread)
