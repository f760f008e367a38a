import math

import pytest

import pipeline.tasks.catalog  # noqa: F401
from pipeline import JobRefused
from pipeline.conclusion.conclusion import COMMON_METRICS
from pipeline.conclusion.gates import check_gates
from pipeline.conclusion.judging import Judged
from pipeline.metrics.metric import glossary
from pipeline.results.summary import Comparison
from pipeline.tasks.task import TASKS

DEFINED = glossary([*COMMON_METRICS, *TASKS["classification"].metrics.metrics])
JUDGED = Judged(
    {"base": {"top1": 0.5}, "v1.2": {"top1": 0.9}, "v2": {"top1": math.nan}},
    [
        Comparison(baseline="base", candidate=candidate, output=output, metrics={"mae": mae})
        for candidate, output, mae in [("v1.2", "Call:0", 0.01), ("v1.2", "Call:1", 0.5), ("v2", "Call:0", 0.02)]
    ],
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("top1>=0.9", [("v1.2", True), ("v2", False)]),
        (" top1 < .9 ", [("v1.2", False), ("v2", False)]),
        ("base.top1==5e-1", [("base", True)]),
        ("mae<=0.01", [("v1.2", True), ("v1.2", False), ("v2", False)]),
        ("Call:0.mae<0.1", [("v1.2", True), ("v2", True)]),
        ("v1.2.Call:1.mae>-1", [("v1.2", True)]),
    ],
)
def test_a_requirement_holds_for_every_candidate_and_output_that_it_names(text, expected):
    assert [(check.model, check.met) for check in check_gates([text], JUDGED, DEFINED)] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("top_1>=0.9", "the nearest is top1"),
        ("top1", "is not a metric, one of"),
        ("top1=0.9", "is not a metric, one of"),
        ("top1>=90%", "write rates as fractions"),
        ("top1>=nan", "is not a metric, one of"),
        ("top1>=0.5+0.1", "is not a metric, one of"),
        ("top1<=2", "cannot be missed"),
        ("0<top1<1", "no metric"),
        ("print(1)<=1", "no metric"),
    ],
)
def test_anything_else_is_refused(text, message):
    with pytest.raises(JobRefused, match=message):
        check_gates([text], JUDGED, DEFINED)


@pytest.mark.parametrize(("text", "message"), [("top1>0", "give --label"), ("sqnr_db>0", "use `compare`")])
def test_a_metric_that_the_job_cannot_have_says_why(text, message):
    with pytest.raises(JobRefused, match=message):
        check_gates([text], Judged({"model": {"nan_count": 0}}, []), glossary(COMMON_METRICS))
