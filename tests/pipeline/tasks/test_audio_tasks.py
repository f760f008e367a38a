import io

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from scipy import stats
from sklearn import metrics as sk

from pipeline import JobFailed, JobRefused
from pipeline.driver.diff import diff
from pipeline.metrics import class_sets
from pipeline.metrics.alarms import AlarmStatistics
from pipeline.metrics.metric import Metric
from pipeline.metrics.whole_set import Draws
from tests.support.evaluating import echo

NAMES = ["Speech", "Child speech, kid speaking", "Dog", "Bell", "Rain"]


def tagged(rng, rows=200, noise=1.0):
    marks = rng.random((rows, 5)) < [0.5, 0.3, 0.2, 0.1, 0.3]
    return (2 * marks - 1 + rng.normal(0, noise, marks.shape)).round(1).astype("f4"), marks


LABELS = {
    "marks": lambda marks: marks.astype("i1"),
    "float marks": lambda marks: marks.astype("f4"),
    "numbers": lambda marks: [np.flatnonzero(row).tolist() for row in marks],
    "names": lambda marks: [[name for name, has in zip(NAMES, row) if has] for row in marks],
    "numbers in a cell": lambda marks: [str(np.flatnonzero(row).tolist()) for row in marks],
    "names with commas": lambda marks: [",".join(name for name, has in zip(NAMES, row) if has) for row in marks],
    "names with semicolons": lambda marks: ["; ".join(name for name, has in zip(NAMES, row) if has) for row in marks],
}


@pytest.mark.parametrize("form", LABELS)
def test_multilabel_matches_scikit_learn(bench, rng, form, monkeypatch):
    monkeypatch.setattr(class_sets, "_VALUES_AT_ONCE", 300)
    logits, marks = tagged(rng)
    (bench.folder / "names.txt").write_text("\n".join(NAMES))
    keys = {"labels_file": bench.folder / "names.txt"} if "names" in form else {}
    keys |= {"task": "multilabel"} if "with" in form or "cell" in form else {}
    found = bench.measure(logits, LABELS[form](marks), op="LOGISTIC", shard_rows=70, **keys)
    assert found["mean_ap"] == pytest.approx(sk.average_precision_score(marks, logits), abs=1e-12)
    assert found["roc_auc"] == pytest.approx(sk.roc_auc_score(marks, logits), abs=1e-12)
    assert found["macro_f1"] == pytest.approx(sk.f1_score(marks, logits > 0, average="macro"), abs=1e-12)
    assert bench.table("classes.parquet")["ap"] == pytest.approx(
        sk.average_precision_score(marks, logits, average=None)
    )


def test_classes_that_no_row_has_are_left_out(bench, rng):
    logits, marks = tagged(rng)
    marks[:, 3] = False
    found, kept = bench.measure(logits, marks, task="multilabel", threshold=0.5), [0, 1, 2, 4]
    assert (found["classes"], found["mean_ap"]) == (
        4,
        pytest.approx(sk.average_precision_score(marks[:, kept], logits[:, kept])),
    )
    assert found["macro_f1"] == pytest.approx(sk.f1_score(marks[:, kept], logits[:, kept] > 0.5, average="macro"))


def test_multilabel_verdicts(bench, rng):
    good, marks = tagged(rng, noise=0.7)
    deaf = np.where([1, 1, 0, 1, 1], good, rng.normal(size=good.shape)).astype("f4")
    found = bench.compare(good, deaf, marks, op="LOGISTIC")
    assert (found["verdict"], found["classes_lost"][0]["class"]) == ("worse", 2)
    assert bench.compare(good, good + np.float32(0.01), marks, op="LOGISTIC")["verdict"] == "no significant difference"
    assert bench.compare(good[::-1].copy(), good, marks, op="LOGISTIC")["verdict"] == "inconclusive"
    with pytest.raises(JobFailed, match=r"row 1 .*the label 5 is outside"):
        bench.measure(good[:3], [[0], [1, 5], []], task="multilabel")


def test_a_perfect_ranking_of_few_rows_is_not_called_chance(bench):
    marks = np.eye(2, dtype="f4")[[0, 1] * 3]
    bench.measure(marks, marks, task="multilabel")
    assert not bench.summary()["doubts"]


def test_multilabel_draws_vary_as_scikit_learns_do(rng):
    scores, marks = tagged(rng, rows=400)
    pool, draws = class_sets.ClassSetStatistics(), Draws(400)
    lists = {
        stem: pa.array(LABELS["numbers"](by_class)) for stem, by_class in (("label", marks), ("prediction", scores > 0))
    }
    pool.add(lists | {"scores": pa.FixedSizeListArray.from_arrays(scores.ravel(), 5)}, draws.admit(np.arange(400)))
    found = pool.replicates(weights := draws.weights[:25])
    for key, metric in (("mean_ap", sk.average_precision_score), ("roc_auc", sk.roc_auc_score)):
        exact = [metric(marks, scores, sample_weight=weighting[:400]) for weighting in weights]
        assert np.std(found[key] - exact) < 0.15 * np.std(exact)


def listening(*peaks, steps=600):
    """Scores of a clip, as logits: quiet but for (step, score) pairs."""
    scores = np.full(steps, 0.01)
    for at, score in peaks:
        scores[at] = score
    return np.log(scores / (1 - scores))[:, None].tolist()


CLIPS = [
    listening((5, 0.9)),
    listening((0, 0.7), (300, 0.6)),
    listening((9, 0.4)),
    listening(),
    listening((10, 0.8), (11, 0.8), (14, 0.6), (100, 0.55), (599, 0.95)),
    listening((7, 0.3), steps=2400),
]
DETECTING = {"stream": True, "step_seconds": 0.1, "label": "y"}


@pytest.mark.parametrize(
    "labels", [[1, 1, 1, 0, 0, 0], [True] * 3 + [False] * 3, ["hey"] * 3 + ["noise", "negative", "other"]]
)
def test_false_rejects_and_false_accepts_an_hour(bench, labels):
    summary = bench.run({"m": echo((1,), op="LOGISTIC")}, {"x": CLIPS, "y": labels}, **DETECTING)
    found = summary["models"][0]["metrics"]
    assert (summary["task"]["name"], found["false_accepts"], found["negative_hours"]) == (
        "wake-word",
        3,
        pytest.approx(0.1),
    )
    assert (found["false_rejects"], found["false_accepts_per_hour"]) == pytest.approx((1 / 3, 30))
    assert found["false_accepts_per_hour_low"] <= stats.chi2.ppf(0.025, 6) / 2 / 0.1
    curve = bench.table("curve.parquet")
    at = np.isclose(curve["threshold"], 0.7).argmax()
    assert (curve["false_rejects"][at], curve["false_accepts_per_hour"][at]) == pytest.approx((2 / 3, 20))
    page = (bench.out / "report.html").read_text()
    assert "against false accepts an hour" in page and "over time" in page
    assert bench.table("examples.parquet")["row"] == [4, 2]


@pytest.mark.parametrize(
    ("hit", "alarm", "verdict"), [(0.4, 0.1, "worse"), (0.9, 0.8, "worse"), (0.8, 0.2, "no significant difference")]
)
def test_either_kind_of_error_makes_a_detector_worse(bench, tmp_path, hit, alarm, verdict):
    def clips(hit, alarm):
        return [listening((at, score), steps=50) for at, score in enumerate([hit] * 10 + [0.9] * 5 + [alarm] * 10)]

    columns = {"a": clips(0.9, 0.1), "b": clips(hit, alarm), "y": [1] * 15 + [0] * 10}
    models = {name: echo((1,), op="LOGISTIC") for name in "ab"}
    assert bench.run(models, columns, **DETECTING)["comparisons"][0]["verdict"] == verdict
    for name in models:
        bench.run({name: models[name]}, columns, out=tmp_path / name, **DETECTING)
    assert diff([f"{tmp_path}/a", f"{tmp_path}/b"], f"{tmp_path}/diff", []).comparisons[0].verdict == verdict


def test_a_detector_that_is_stuck_fires_every_second(bench):
    summary = bench.run({"m": echo((1,), op="LOGISTIC")}, {"x": [[[9.0]] * 600] * 2, "y": [1, 0]}, **DETECTING)
    assert summary["models"][0]["metrics"]["false_accepts_per_hour"] == pytest.approx(3600)
    assert "fires every few seconds" in summary["doubts"]["m"]


@pytest.mark.parametrize(
    ("keys", "labels", "message"),
    [
        ({"step_seconds": None}, [1, 0], "give --step-seconds"),
        ({"task": "wake-word", "reduce": "max"}, [1, 0], "no --reduce"),
        ({}, ["alexa", "jarvis"], "--positive"),
    ],
)
def test_what_a_detector_cannot_be_judged_without(bench, keys, labels, message):
    with pytest.raises(JobRefused, match=message):
        bench.run({"m": echo((1,), op="LOGISTIC")}, {"x": CLIPS[:2], "y": labels}, **DETECTING | keys)


@pytest.mark.parametrize(("rate", "shape"), [(0.02, 1e6), (0.5, 1e6), (0.5, 0.3)])
def test_intervals_of_alarms_cover_as_they_claim(rate, shape):
    """A small `shape` gathers the alarms in a few clips. The candidate raises half as many again."""
    rng, covered, clips = np.random.default_rng(0), [], 200
    for _ in range(200):
        rates, pools = rng.gamma(shape, rate / shape, clips), (AlarmStatistics(), AlarmStatistics())
        before = rng.poisson(rates)
        for pool, alarms in zip(pools, (before, rng.binomial(before, 0.8) + rng.poisson(0.7 * rates))):
            columns = {"label": np.zeros(clips, bool), "score": np.zeros(clips), "seconds": np.full(clips, 3600.0)}
            pool.add(columns | {"false_accepts": alarms, "peaks": pa.array([[0.0]] * clips)}, np.arange(clips))
        metric = Metric("false_accepts_per_hour", "", better="lower", interval="pool")
        first, second = (pool.estimates(None)[metric.key] for pool in pools)
        interval, rise = first.interval(metric, 0.05), second.change_from(first, metric, 0.05).interval
        covered.append([interval[0] <= rate <= interval[1], rise[0] <= rate / 2 <= rise[1]])
    assert np.mean(covered, axis=0).min() >= 0.92


def wav(signal):
    soundfile.write(sink := io.BytesIO(), signal, 8000, "FLOAT", format="WAV")
    return sink.getvalue()


def projected_db(signal, clean):
    signal, clean = signal - signal.mean(), clean - clean.mean()
    target = clean * np.linalg.lstsq(clean[:, None], signal)[0]
    return 20 * np.log10(np.linalg.norm(target) / np.linalg.norm(signal - target))


@pytest.fixture
def speech(rng):
    clean = [rng.normal(0, 0.1, length).astype("f4") for length in (1000, 1030, 64, 2000, 700, 900)]
    return clean, [(0.5 * clip + 0.1 + rng.normal(0, 0.01, clip.shape)).astype("f4") for clip in clean]


@pytest.mark.parametrize("keys", [{}, {"stream": True}, {"task": "enhancement"}])
def test_si_sdr_against_the_clean_column(bench, speech, keys):
    clean, noisy = speech
    labels = [clip.tolist() for clip in clean] if "task" in keys else list(map(wav, clean))
    columns = {"a": list(map(wav, noisy)), "b": [wav(clip + np.roll(clip, 1) / 4) for clip in noisy], "y": labels}
    summary = bench.run({name: echo((64,)) for name in "ab"}, columns, label="y", sample_rate=8000, **keys)
    assert bench.table()["si_sdr"] == pytest.approx(list(map(projected_db, noisy, clean)), abs=1e-4)
    assert summary["comparisons"][0]["verdict"] == "worse" and not summary["warnings"]


def test_overlapping_windows_are_added(bench, rng):
    clean = np.pad(rng.normal(0, 0.1, 1000), 64)
    bench.run({"m": echo((64,))}, {"x": [wav(clean)], "y": [wav(clean)]}, label="y", sample_rate=8000, hop=16)
    assert bench.table()["si_sdr"][0] > 100


def test_a_delay_is_noticed_and_can_be_given(bench, speech):
    clean, noisy = speech
    job = {"m": echo((64,))}, {"x": [wav(np.pad(clip, (37, 0))) for clip in noisy], "y": list(map(wav, clean))}
    assert "should --delay be 37?" in bench.run(*job, label="y", sample_rate=8000)["warnings"][-1]
    assert not bench.run(*job, label="y", sample_rate=8000, delay=37)["warnings"]
    assert bench.table()["si_sdr"] == pytest.approx(list(map(projected_db, noisy, clean)), abs=1e-4)
