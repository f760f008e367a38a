"""`--require`: bounds on metrics. The text is matched against a pattern, and never run."""

import difflib
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from pipeline.conclusion import judging
from pipeline.conclusion.judging import Judged
from pipeline.errors import JobRefused
from pipeline.measuring import differences
from pipeline.metrics.metric import Figures, Metric, glossary
from pipeline.results.summary import Check, Comparison
from pipeline.tasks.task import TASKS

_GATE = re.compile(r"\s*(.+?)\s*(<=|>=|==|<|>)\s*([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)\s*")
_RELATIONS = {"<=": operator.le, ">=": operator.ge, "==": operator.eq, "<": operator.lt, ">": operator.gt}


class Gate(NamedTuple):
    name: str
    relation: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (parts := _GATE.fullmatch(text)):
            raise JobRefused(
                f"--require {text!r} is not a metric, one of {' '.join(_RELATIONS)}, and a number; "
                "write rates as fractions, as in top1_drop<=0.01"
            )
        return cls(parts[1], parts[2], float(parts[3]))

    @property
    def is_upper(self) -> bool:
        return self.relation.startswith("<")

    def admits(self, value: float) -> bool:
        return bool(_RELATIONS[self.relation](value, self.bound))


@dataclass(frozen=True)
class _Figure:
    model: str
    output: str | None
    metric: str
    value: float
    names: Sequence[str]
    """The names by which a gate may refer to this figure."""


def check_gates(requirements: Sequence[str], judged: Judged, defined: Mapping[str, Metric]) -> list[Check]:
    """An entry for each figure that a requirement applies to. Raises `JobRefused` for one that applies to none."""
    models = judged.models
    comparisons = judged.comparisons
    figures = list(_figures(models, comparisons))
    others = list(
        _figures({}, [comparison.model_copy(update={"metrics": comparison.meaningless}) for comparison in comparisons])
    )
    checks = []
    for text in requirements:
        gate = Gate.parse(text)
        name = gate.name
        if not (
            named := [figure for figure in figures if name in figure.names] or [f for f in others if name in f.names]
        ):
            raise JobRefused(f"--require {text!r}: {_unknown(name, figures, bool(comparisons), defined)}")
        if gate.is_upper and gate.bound > 1 and defined[named[0].metric].unit in ("rate", "points"):
            raise JobRefused(f"--require {text!r} cannot be missed: rates are fractions, so one point is 0.01")
        for figure in named:
            check = Check(
                require=text,
                model=figure.model,
                output=figure.output,
                metric=figure.metric,
                value=figure.value,
                met=gate.admits(figure.value),
            )
            checks.append(check)
    return checks


def _figures(models: Mapping[str, Figures], comparisons: Sequence[Comparison]) -> Iterator[_Figure]:
    for comparison in comparisons:
        model = comparison.candidate
        output = comparison.output
        for metric, value in comparison.metrics.items():
            names = [prefix + metric for prefix in ("", f"{model}.", f"{output}.", f"{model}.{output}.")]
            yield _Figure(model, output, metric, value, names)
    compared = {metric for comparison in comparisons for metric in comparison.metrics}
    baselines = {comparison.baseline for comparison in comparisons}
    for model, metrics in models.items():
        for metric, value in metrics.items():
            # A regression has a `mae` against the labels, and a comparison one against the baseline.
            spellings = [f"label.{metric}"] if metric in compared else [metric, f"label.{metric}"]
            names = [f"{model}.{name}" for name in spellings] + ([] if model in baselines else spellings)
            yield _Figure(model, None, metric, value, names)


def _unknown(name: str, figures: Sequence[_Figure], is_comparison: bool, defined: Mapping[str, Metric]) -> str:
    labelled = glossary(
        [
            *judging.METRICS,
            *(metric for task in TASKS.values() for metric in task.metrics.metrics if not metric.relative),
        ]
    )
    is_change = name in labelled and labelled[name].change_of
    if not is_comparison and (is_change or (name not in labelled and name in glossary(differences.METRICS))):
        return f"{name} needs a second model; use `compare`"
    if name in labelled and not any(metric.headline for metric in defined.values()):
        return f"{name} needs labels; give --label"
    nearest = difflib.get_close_matches(name, [name for figure in figures for name in figure.names], n=1)
    hint = f" (the nearest is {nearest[0]})" if nearest else ""
    plain = dict.fromkeys(figure.metric for figure in figures if defined[figure.metric].shown)
    return f"this job has no metric {name!r}{hint}; it has {', '.join(plain)}"
