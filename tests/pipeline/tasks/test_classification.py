import numpy as np
import pytest
from PIL import Image
from scipy.special import expit
from sklearn import metrics as sk

import pipeline
from pipeline import JobFailed, JobRefused
from tests.support.builder import Builder
from tests.support.evaluating import distinct, echo

SURE = np.eye(3, dtype=np.float32)
"""Row i predicts class i."""


def scored(rng, rows=300, classes=8):
    labels = rng.integers(0, classes, rows)
    return (rng.normal(size=(rows, classes)) + 1.5 * np.eye(classes)[labels]).astype(np.float32), labels


def names_file(bench, text):
    (bench.folder / "names.txt").write_text(text)
    return bench.folder / "names.txt"


def test_metrics_and_tables_match_scikit_learn(bench, rng):
    scores, labels = scored(rng)
    scores[:, 7] = -9  # a class that is never predicted
    found, predictions = bench.measure(scores, labels, top_k=3, shard_rows=70), scores.argmax(axis=1)
    for k in (1, 3, 5):
        assert found[f"top{k}"] == sk.top_k_accuracy_score(labels, scores, k=k)
    macro = sk.precision_recall_fscore_support(labels, predictions, average="macro", zero_division=0)
    assert [found[f"macro_{rate}"] for rate in ("precision", "recall", "f1")] == pytest.approx(macro[:3])

    classes = bench.table("classes.parquet")
    precision, recall, _, support = sk.precision_recall_fscore_support(labels, predictions, zero_division=np.nan)
    np.testing.assert_allclose(np.array(classes["precision"], float), precision)
    assert (classes["recall"], classes["support"]) == (recall.tolist(), support.tolist())
    cells, matrix = bench.table("confusion.parquet"), np.zeros((8, 8))
    matrix[cells["label"], cells["prediction"]] = cells["count"]
    np.testing.assert_array_equal(matrix, sk.confusion_matrix(labels, predictions))
    results = bench.table()
    assert list(results) == ["row", "output", "label", "prediction", "top", "correct", "row_digest"]
    assert (results["prediction"], results["correct"]) == (predictions.tolist(), (predictions == labels).tolist())


def test_ties_go_to_the_lower_index(bench):
    found = bench.measure(np.zeros((8, 8), np.float32), np.arange(8))
    assert (found["top1"], found["top5"], set(bench.table()["prediction"])) == (1 / 8, 5 / 8, {0})


def test_scores_with_nan_predict_nothing(bench):
    scores = SURE.copy()
    scores[1, 1] = np.nan
    found = bench.measure(scores, [0, 1, 2])
    assert (found["top1"], found["top5"], found["nan_count"]) == (2 / 3, 2 / 3, 1)
    assert bench.table()["prediction"] == [0, None, 2]


@pytest.mark.parametrize("op", [None, "SOFTMAX"])
def test_roc_auc_of_two_scores(bench, rng, op):
    scores, labels = scored(rng, classes=2)
    found = bench.measure(scores.round(), labels, op, shard_rows=70)
    outputs = np.array(bench.table()["output"])
    assert found["roc_auc"] == pytest.approx(sk.roc_auc_score(labels, outputs[:, 1] if op else np.diff(outputs)[:, 0]))


def test_one_sigmoid_unit_is_two_classes(bench, rng):
    logits, labels = rng.normal(size=(200, 1)).astype(np.float32).round(1), rng.random(200) < 0.4
    found = bench.measure(logits, labels, "LOGISTIC")
    assert found["top1"] == sk.accuracy_score(labels, logits > 0)
    assert found["roc_auc"] == pytest.approx(sk.roc_auc_score(labels, expit(logits)))
    assert bench.measure(logits, labels, threshold=0.0) == found
    with pytest.raises(JobRefused, match="--threshold"):
        bench.measure(logits, labels, task="classification")


def test_an_output_that_is_the_class_itself(bench):
    assert bench.measure(SURE, [0, 1, 1], "ARG_MAX")["top1"] == 2 / 3
    with pytest.raises(JobFailed, match="0 to 2"):
        bench.measure(SURE, [0, 1, 3], "ARG_MAX")


@pytest.mark.parametrize(
    ("labels", "names", "offset"),
    [
        ([1.0, 1.0, 2.0], None, 0),
        (["1", "1", "2"], None, 0),
        (np.eye(3)[[1, 1, 2]], None, 0),
        (np.array([[1], [1], [2]], np.uint8), None, 0),
        ([0, 0, 1], None, 1),
        (np.eye(2, dtype=bool)[[0, 0, 1]], None, 1),
        (["cat", "cat", "dog"], "none\r\ncat\r\ndog\r\n\r\n", 0),
        (["cat", "cat", "dog"], "none\ncat\ndog\n\nand a remark", 0),
        (["cat", "cat", "dog"], "cat\ndog", 1),
        (["cat", "cat", "dog"], "none\ncat\ndog", 1),
        (["cat", "cat", "dog"], "1  cat\n2: dog", 0),
        (["30 km/h", "30 km/h", "50 km/h"], "20 km/h\n30 km/h\n50 km/h", 0),
        (["n02123045", "tabby cat", "pug"], "none\nn02123045 tabby, tabby cat\nn02110958 pug, pug-dog", 0),
    ],
)
def test_every_form_of_label(bench, labels, names, offset):
    found = bench.measure(SURE, labels, labels_file=names and names_file(bench, names), label_offset=offset)
    assert (found["top1"], bench.table()["label"]) == (2 / 3, [1, 1, 2])


def test_class_folders_are_numbered_in_order_unless_a_labels_file_says_otherwise(bench):
    for name, colour in (("green", (0, 255, 0)), ("blue", (0, 0, 255)), ("red", (255, 0, 0))):
        (bench.folder / "images" / name).mkdir(parents=True)
        Image.new("RGB", (1, 1), colour).save(bench.folder / "images" / name / "0.png")
    job = bench.job({"a": echo([1, 1, 3])}, {"unused": [0]}, label="label", data=bench.folder / "images")
    assert pipeline.run(job)["models"][0]["metrics"]["top1"] == 1 / 3
    assert all(bench.table("examples.parquet")["thumbnail"])
    named = pipeline.run(job | {"labels_file": names_file(bench, "red\ngreen\nblue")})
    assert named["models"][0]["metrics"]["top1"] == 1


def test_names_reach_the_results(bench):
    bench.measure(SURE, [1, 1, 2], labels_file=names_file(bench, "a\nb\nc"))
    assert (bench.table()["label_name"], bench.table()["prediction_name"]) == (["b", "b", "c"], ["a", "b", "c"])


@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        ([0, 3, 2], "the label 3 is outside the model's classes, 0 to 2; set --label-offset"),
        ([0, -1, 2], "the label -1 is outside"),
        ([0, None, 2], "null"),
        ([0, 0.5, 2], "not a class's number"),
        (["a", "z", "c"], "'z' is not among the classes' names; add it to --labels-file"),
        (["a", None, "c"], "null"),
        ([[1, 0, 0], [1, 1, 0], [0, 0, 1]], "not one-hot"),
        ([[1, 0, 0], [1, 0], [0, 0, 1]], "has 2 values, and the model 3 classes"),
    ],
)
def test_a_bad_label_fails_its_row_alone(bench, labels, reason):
    found = bench.measure(SURE, labels, task="classification", labels_file=names_file(bench, "a\nb\nc"), max_errors=1)
    errors = bench.table("errors")
    assert (found["top1"], errors["row"]) == (1, [1])
    assert reason in errors["reason"][0]


def test_a_job_with_no_good_row_still_ends(bench):
    assert bench.measure(SURE[:, :2], [7, 8, 9], max_errors=3, require=["top1>=0"])["top1"] is None
    assert not bench.summary()["requirements"][0]["met"]


@pytest.mark.parametrize(
    ("outputs", "labels", "keys", "message"),
    [
        (SURE, ["a", "b", "c"], {}, "--labels-file"),
        (SURE, ["a", "b", "b"], {"labels_file": "a\nb"}, "2 classes and the model 3; give --label-offset 1"),
        (SURE, ["a", "a", "a"], {"labels_file": "a\na\nb"}, r"names the classes \[0, 1\]"),
        (SURE[:, :1], [1, 2, 2], {}, "give --task"),
        (SURE, [0.5, 1, 2], {}, "give --task"),
        (SURE, np.ones((3, 3), int), {}, "give --task"),
        (SURE, [0, 1, 2], {"task": "regression"}, "needs one shape"),
        (SURE, [0, 1, 2], {"ignore_label": 1}, "--ignore-label has no meaning for classification"),
        (SURE, [0, 1, 2], {"label_output": "z"}, "there is no output 'z'"),
    ],
)
def test_doubt_is_refused_before_any_work(bench, outputs, labels, keys, message):
    if "labels_file" in keys:
        keys = keys | {"labels_file": names_file(bench, keys["labels_file"])}
    with pytest.raises(JobRefused, match=message):
        bench.measure(outputs, labels, **keys)
    assert not bench.out.exists()


def test_labels_go_to_the_only_softmax_or_to_the_output_named(bench):
    def model(op, **options):
        b = Builder()
        x = b.input((1, 3), name="x")
        second = b.op(op, x, out=b.tensor((1, 3), name="second"), **options)
        return {"a": b.finish(b.op("NEG", x, out=b.tensor((1, 3), name="first")), second)}

    columns = {"a": SURE, "y": [0, 1, 2]}
    assert bench.run(model("SOFTMAX", beta=1.0), columns, label="y")["task"]["output"] == "second"
    with pytest.raises(JobRefused, match="--label-output"):
        bench.run(model("ABS"), columns, label="y")
    assert bench.run(model("ABS"), columns, label="y", label_output="first")["models"][0]["metrics"]["top1"] == 0


def test_a_forgotten_offset_is_pointed_out(bench):
    summary = bench.run({"a": echo([4])}, {"a": np.eye(4, dtype=np.float32)[1:], "y": [0, 1, 2]}, label="y")
    assert summary["warnings"][-1] == "100% of the predictions are the label +1; should --label-offset be 1?"


@pytest.mark.parametrize(
    ("lost", "gained", "verdict"), [(12, 2, "worse"), (2, 12, "better"), (6, 3, "no significant difference")]
)
def test_a_loss_is_told_from_noise(bench, lost, gained, verdict):
    a, b = (SURE[np.repeat(classes, [lost, gained, 100 - lost - gained])] for classes in ([0, 1, 0], [1, 0, 0]))
    comparison = bench.compare(distinct(a), distinct(b), [0] * 100, shard_rows=30)
    found = comparison["metrics"]
    assert (comparison["verdict"], found["lost"], found["gained"]) == (verdict, lost, gained)
    assert found["top1_drop_low"] < found["top1_drop"] == (lost - gained) / 100 < found["top1_drop_high"]
    assert sum(bench.table()["flipped_b"]) == lost + gained
