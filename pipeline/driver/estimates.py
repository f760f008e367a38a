"""The metrics of the rows so far."""

from typing import NamedTuple

from pipeline.evaluation.conclusion import conclusion_so_far
from pipeline.evaluation.evaluation import Evaluation
from pipeline.execution.sweep import SweepTally
from pipeline.report.wording import Wording


class Estimate(NamedTuple):
    model: str
    metric: str
    value: float
    low: float
    high: float
    text: str


def estimates(evaluation: Evaluation, total: SweepTally) -> list[Estimate]:
    """Those with an interval: of each model, and of each candidate against the baseline."""
    so_far = conclusion_so_far(evaluation, total.consumed)
    wording = Wording(so_far.sections)
    found = []
    for model, figures in (*so_far.models.items(), *((each.candidate, each.figures) for each in so_far.comparisons)):
        for key in wording.shown_keys([figures]):
            if interval := wording.interval(key, figures):
                low, high = (figures[end] for end in wording.metrics[key].ends)
                text = f"{wording.title(key)} {wording.figure(key, figures[key])} ({interval})"
                found.append(Estimate(model, key, figures[key], low, high, text))
    return found
