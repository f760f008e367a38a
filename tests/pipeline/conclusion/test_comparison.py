import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy.spatial import distance
from sklearn import metrics as sk

import pipeline
from interpreter.ir import DType, Signature
from pipeline import JobRefused
from pipeline.measuring import differences
from pipeline.report.wording import Wording
from pipeline.results.summary import Comparison
from tests.support.builder import Builder
from tests.support.evaluating import echo

CODES = np.array([[-128, 0, 127], [5, 6, 7]], np.int8)


def coded():
    return echo([3], "int8", scale=0.5, zero_point=3)


def heads(*outputs):
    """For each (name, operator, width), an output of the input's first values."""
    b = Builder()
    x = b.input((1, 4), name="x")
    sliced = [b.op("SLICE", x, [0, 0], [1, width], out=b.tensor((1, width))) for _, _, width in outputs]
    return b.finish(*(b.op(op, v, out=b.tensor(v.type.shape, name=name)) for v, (name, op, _) in zip(sliced, outputs)))


@pytest.mark.parametrize(("rows", "width"), [(120, 12), (40, 5000), (4, 70_001)])
def test_differences_follow_their_formulas(bench, rng, rows, width):
    a = rng.integers(1, 9, (rows, width)).astype(np.float32)  # with many ties
    b = a + rng.integers(-1, 2, a.shape).astype(np.float32) * (np.arange(rows) % 4 > 0)[:, None]
    found = bench.compare(a, b, shard_rows=50)["metrics"]
    tops = [np.argsort(-side, axis=1, kind="stable")[:, :5] for side in (a, b)]
    a, b = a.astype(float), b.astype(float)
    expected = {
        "mae": sk.mean_absolute_error(a, b),
        "mse": sk.mean_squared_error(a, b),
        "mape": 100 * sk.mean_absolute_percentage_error(a, b),
        "mpeir": np.mean([distance.chebyshev(x, y) / np.ptp(x) for x, y in zip(a, b)]),
        "max_abs": 1,
        "cosine": np.mean([1 - distance.cosine(x, y) for x, y in zip(a, b)]),
        "sqnr_db": 20 * np.log10(np.linalg.norm(a) / np.linalg.norm(a - b)),
        "top1_match": np.mean(tops[0][:, 0] == tops[1][:, 0]),
        "top5_match": np.mean([len(set(x) & set(y)) / 5 for x, y in zip(*tops)]),
        "identical": 0.25,
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-12)
    results = bench.table()
    assert results["mae_b"] == pytest.approx(np.abs(a - b).mean(axis=1))
    assert (results["prediction"], results["prediction_b"]) == (tops[0][:, 0].tolist(), tops[1][:, 0].tolist())


def test_the_top_five_may_include_minus_infinity(bench):
    a = np.array([[3.0, -np.inf, -np.inf, -np.inf, -np.inf, -np.inf, 2]])
    b = np.array([[3.0, -np.inf, -np.inf, -np.inf, 1, 1, -np.inf]])
    assert bench.compare(a, b)["metrics"]["top5_match"] == 3 / 5


@pytest.mark.parametrize(("error", "equivalent"), [(1e-5, 1), (2e-3, 0)])
def test_one_value_at_the_end_of_a_long_row_decides_its_equivalence(bench, error, equivalent):
    a = np.ones((1, 70_001), np.float32)
    b = a.copy()
    b[0, -1] += error
    assert bench.compare(a, b)["metrics"]["equivalent"] == equivalent


def test_mape_leaves_out_whatever_the_candidate_gives_for_a_zero(bench):
    assert bench.compare(np.array([[0.0, 0, 2]]), np.array([[np.nan, np.inf, 3]]))["metrics"]["mape"] == 50


def test_zero_denominators_are_counted(bench):
    found = bench.compare(np.array([[0.0, 0], [0, 2], [4, 4]]), np.array([[1.0, 0], [1, 3], [4, 2]]))["metrics"]
    assert (found["mape"], found["mape_zero_denominators"]) == ((50 + 25) / 2, 3)
    assert (found["mpeir"], found["mpeir_zero_ranges"]) == (pytest.approx((1 + 0.5 + 2) / 3), 2)
    assert found["cosine_zero_norms"] == 1
    assert "top5_match" not in found


def test_nan_is_counted_shown_first_and_fails_every_gate(bench):
    a, b = np.ones((3, 5)), np.ones((3, 5))
    b[0, 0], b[1, 2], b[2, :2] = 50, np.inf, np.nan
    found = bench.compare(a, b, require=["mae<=1", "mae>=1", "max_abs<1e9", "sqnr_db>-99", "cosine>-2"])["metrics"]
    assert (found["mae"], found["candidate_nan_count"], found["candidate_inf_count"]) == (None, 2, 1)
    assert not any(check["met"] for check in bench.summary()["requirements"])
    assert set(bench.table("examples.parquet")["row"][:2]) == {1, 2}


def test_identical_models(bench, rng):
    a = rng.random((5, 6))
    comparison = bench.compare(a, a, require=["sqnr_db>100", "identical==1", "cosine==1"])
    assert (
        comparison["verdict"],
        Wording(differences.METRICS).figure("sqnr_db", Comparison(**comparison).metrics["sqnr_db"]),
    ) == (
        "identical",
        "exact",
    )
    assert comparison["metrics"]["sqnr_db"] == sys.float_info.max
    assert all(check["met"] for check in bench.summary()["requirements"])


def test_nothing_depends_on_shards_batches_or_a_resume(bench, rng):
    a = (rng.normal(size=(61, 9000)) * 10.0 ** rng.integers(-8, 8, (61, 1))).astype(np.float32)
    models = {"a": echo([9000], op="ABS"), "b": echo([9000], op="RELU")}
    job = bench.job(models, {"x": a, "y": rng.integers(0, 9000, 61)}, label="y", layers=True)

    def figures(**keys):
        summary = pipeline.run(job | keys)
        tables = [bench.table(f"{name}.parquet") for name in ("layers", "classes", "confusion", "examples")]
        return [model["metrics"] for model in summary["models"]], summary["comparisons"], tables

    whole = figures(shard_rows=61)
    assert figures(shard_rows=20, batch_size=3) == whole
    (bench.out / "results/part-000001.parquet").unlink()
    assert figures(overwrite=False, batch_size=1) == whole


def test_outputs_are_real_values_unless_raw(bench):

    real = bench.run({"a": coded()}, {"a": CODES, "s": CODES // 2}, saved=["s"])["comparisons"][0]["metrics"]
    assert bench.table()["output"] == ((CODES.astype(int) - 3) / 2).tolist()
    raw = bench.run({"a": coded()}, {"a": CODES, "s": CODES // 2}, saved=["s"], raw=True)["comparisons"][0]["metrics"]
    assert bench.table()["output"] == CODES.tolist()
    assert raw["mae"] == 2 * real["mae"] == np.abs(CODES.astype(int) - CODES // 2).mean()
    with pytest.raises(JobRefused, match="--raw compares codes"):
        bench.run({"a": coded(), "b": echo([3])}, {"x": CODES}, raw=True)


def test_saved_outputs_stand_in_for_either_side(bench):
    columns = {"a": CODES, "device": np.array([[9.0, 0, 0], [1, 1.5, 2]]), "y": [2, 2]}
    summary = pipeline.compare(bench.job({"a": coded()}, columns, saved=["device"], label="y"))
    assert [(model["name"], model["metrics"]["top1"]) for model in summary["models"]] == [("a", 1), ("device", 0.5)]
    assert summary["comparisons"][0]["metrics"]["identical"] == 0.5
    comparison = bench.run({"a": coded()}, columns, saved=["device"], saved_role="baseline", label="y")["comparisons"][
        0
    ]
    assert (comparison["baseline"], comparison["metrics"]["top1_drop"]) == ("device", -0.5)


@pytest.mark.parametrize(
    ("model", "saved", "message"),
    [
        (coded, np.zeros((2, 4)), r"has the shape \[4\]"),
        (coded, np.full((2, 3), 200), "not int8 codes"),
        (coded, ["x", "y"], "not numbers"),
        (lambda: echo([3]), CODES, "holds integers"),
    ],
)
def test_saved_outputs_that_cannot_be_the_models_are_refused(bench, model, saved, message):
    with pytest.raises(JobRefused, match=message):
        bench.run({"a": model()}, {"a": CODES / 2, "s": saved}, saved=["s"])


@pytest.mark.parametrize(
    ("ours", "theirs", "mapping"),
    [
        ([("p", "NEG", 2), ("q", "ABS", 2)], [("q", "ABS", 2), ("p", "NEG", 2)], []),
        ([("p", "NEG", 2), ("q", "ABS", 3)], [("p", "ABS", 3), ("q", "NEG", 2)], []),
        ([("p", "NEG", 2), ("q", "ABS", 2)], [("r", "ABS", 2), ("s", "NEG", 2)], ["p=s"]),
    ],
)
def test_outputs_pair_by_name_by_shape_or_as_told(bench, rng, ours, theirs, mapping):
    summary = bench.run({"a": heads(*ours), "b": heads(*theirs)}, {"x": rng.random((3, 4))}, pair_output=mapping)
    assert [(comparison["output"], comparison["verdict"]) for comparison in summary["comparisons"]] == [
        ("p", "identical"),
        ("q", "identical"),
    ]
    assert {"output_p", "output_q_b", "mae_p_b"} <= bench.table().keys()


@pytest.mark.parametrize(
    ("theirs", "mapping", "message"),
    [
        ([("r", "ABS", 2), ("s", "NEG", 2)], [], "as in --pair-output p=r"),
        ([("p", "ABS", 2), ("q", "NEG", 3)], [], "differ in shape"),
        ([("r", "ABS", 2), ("s", "NEG", 2)], ["p=z"], "does not name"),
    ],
)
def test_outputs_in_doubt_are_refused(bench, theirs, mapping, message):
    models = {"a": heads(("p", "NEG", 2), ("q", "ABS", 2)), "b": heads(*theirs)}
    with pytest.raises(JobRefused, match=message):
        bench.run(models, {"x": np.ones((1, 4))}, pair_output=mapping)


def test_outputs_pair_by_their_tensors_where_only_one_model_has_a_signature(bench, rng):
    a, b = heads(("p", "NEG", 2), ("q", "ABS", 2)), heads(("q", "ABS", 2), ("p", "NEG", 2))
    a.signatures.append(Signature("main", a.graphs[0], {"x": 0}, {"first": 0, "second": 1}))
    summary = bench.run({"a": a, "b": b}, {"x": rng.random((3, 4))})
    assert [comparison["verdict"] for comparison in summary["comparisons"]] == ["identical"] * 2


def test_an_output_that_one_model_lacks_is_named(bench):
    models = {"a": heads(("p", "NEG", 2)), "b": heads(("p", "NEG", 2), ("q", "ABS", 2))}
    assert bench.run(models, {"x": np.ones((1, 4))})["warnings"] == [
        "the baseline has no output to compare with 'q' of b"
    ]


def test_ragged_outputs_share_a_schema_and_may_differ_in_shape(bench):
    def distinct():
        b = Builder()
        outputs = [b.tensor((-1,), name="values"), b.tensor((3,), "int32")]
        return b.finish(b.op("UNIQUE", b.input((3,), name="x"), out=outputs, idx_out_type=DType.INT32)[0])

    a, b = (
        np.array([[1, 1, 1], [1, 2, 2], [1, 2, 3]], np.float32),
        np.array([[2, 2, 2], [1, 2, 3], [1, 2, 3]], np.float32),
    )
    summary = bench.run({"a": distinct(), "b": distinct()}, {"a": a, "b": b}, shard_rows=1, layers=True)
    found, results = summary["comparisons"][0]["metrics"], bench.table()
    assert len({pq.read_schema(part) for part in (bench.out / "results").iterdir()}) == 1
    assert (results["output"], results["mae_b"]) == ([[1], [1, 2], [1, 2, 3]], [1, None, 0])
    assert (found["mae"], found["shape_mismatches"], found["identical"]) == (0.5, 1, 1 / 3)
    assert "another shape" in summary["warnings"][0]
    assert bench.table("layers.parquet")["rows"] == [2]


def test_text_outputs_are_identical_or_not(bench):
    summary = bench.run({"a": echo([], "string"), "b": echo([], "string")}, {"a": ["x", "y"], "b": ["x", "z"]})
    assert summary["comparisons"][0]["metrics"]["identical"] == 0.5


def test_captured_tensors_and_kept_columns(bench):
    b = Builder()
    inner = b.op("QUANTIZE", b.input((1, 2), name="x"), out=b.tensor((1, 2), "int8", scale=0.5, name="inner"))
    models = {"a": echo([2]), "b": b.finish(b.op("DEQUANTIZE", inner, out=b.tensor((1, 2))))}
    bench.run(models, {"x": np.array([[0.6, 2]]), "prediction": ["mine"]}, capture=["inner"], keep=["prediction"])
    results = bench.table()
    assert (results["tensor_inner_b"], results["prediction"], results["data_prediction"]) == ([[0.5, 2]], [1], ["mine"])
    with pytest.raises(JobRefused, match="no tensor 'outer'"):
        bench.run(models, {"x": np.ones((1, 2))}, capture=["outer"])


def test_saved_outputs_may_be_raw_bytes_and_are_never_taken_for_the_input(bench):
    columns = {"stored": CODES, "device": [row.tobytes() for row in CODES // 2]}
    metrics = bench.run({"a": coded()}, columns, saved=["device"], raw=True)["comparisons"][0]["metrics"]
    assert metrics["max_abs"] == np.abs(CODES - CODES // 2).max()
