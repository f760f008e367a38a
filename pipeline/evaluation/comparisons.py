"""A summary's `comparisons`: for each candidate and output, the figures and the verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pipeline.evaluation.differences import Difference, DifferenceTally
from pipeline.evaluation.judging import INCONCLUSIVE, Figures


@dataclass
class Comparison:
    baseline: str
    candidate: str
    output: str
    figures: Figures = field(default_factory=dict)
    meaningless: Figures = field(default_factory=dict)
    """Those that mean nothing for this output. Only a requirement that names no other figure gets to see them."""
    verdict: str = "different"
    details: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.details |= {"names_a_class": False, "row_mae": DifferenceTally().histogram.bins()}

    def take_difference(self, difference: Difference, tally: DifferenceTally) -> None:
        for key, value in difference.figures(tally).items():
            (self.figures if difference.means_something(key) else self.meaningless)[key] = value
        self.details["names_a_class"] = difference.head is not None
        self.details |= {"by_token": True} if difference.by_token else {}
        if difference.has_amounts:
            self.details["row_mae"] = tally.histogram.bins()

    def entry(self) -> dict[str, Any]:
        sides = {"baseline": self.baseline, "candidate": self.candidate, "output": self.output}
        return sides | {"verdict": self.verdict, "metrics": self.figures} | self.details


def settle_verdicts(
    comparisons: Sequence[Comparison], judged: str | None, doubts: Mapping[str, str], *, as_one: bool
) -> None:
    """`judged` is the output that the labels' verdict stands under; `as_one`, if that speaks for all of them."""
    for each in comparisons:
        own = [
            other
            for other in comparisons
            if other.candidate == each.candidate and (other is each or (as_one and each.output == judged))
        ]
        if all(other.figures.get("identical") == 1 for other in own) and each.verdict not in ("worse", "better"):
            each.verdict = "identical"
        if each.baseline in doubts and judged in (None, each.output):
            each.verdict = INCONCLUSIVE
