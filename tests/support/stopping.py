"""`--until-decided` for a gate on `top1_drop`, without running a model, so that it can be simulated many times."""

from typing import NamedTuple

from pipeline.metrics.intervals import SIGNIFICANCE, paired_rate_interval
from pipeline.shuffling import stages_of


class Decision(NamedTuple):
    rows: int
    low: float
    high: float


def first_decision(losses, bound):
    """`losses` has 1 for a lost row, -1 for a gained one and else 0, in the order in which the rows are run."""
    stages = stages_of(len(losses))
    for rows in stages:
        is_last = rows == len(losses)
        significance = SIGNIFICANCE if is_last else SIGNIFICANCE / (len(stages) - 1)
        lost, gained = (int((losses[:rows] == sign).sum()) for sign in (1, -1))
        low, high = paired_rate_interval(lost, gained, rows, significance)
        if is_last or not low <= bound < high:
            break
    return Decision(rows, low, high)
