import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from pipeline import JobRefused
from pipeline.driver.diff import diff
from pipeline.metrics import neighbours, whole_set
from tests.support.builder import Builder
from tests.support.evaluating import echo


def nearest(vectors):
    return NearestNeighbors(n_neighbors=10, metric="cosine").fit(vectors).kneighbors(return_distance=False)


def clusters(rng, rows=300, groups=60, noise=0.8):
    labels = np.arange(rows) % groups
    return (rng.normal(size=(groups, 12))[labels] + rng.normal(0, noise, (rows, 12))).astype("f4"), labels


def spelt_out():
    b = Builder()
    x = b.input((1, 12), name="x")
    length = b.op("SQRT", b.op("SUM", b.op("MUL", x, x), [1], out=b.tensor((1, 1)), keep_dims=True))
    return b.finish(b.op("DIV", x, b.op("MAXIMUM", length, 1e-12)))


EMBEDDERS = {
    "named": lambda: echo((12,), op="NEG", name="sentence_embedding"),
    "normalized": lambda: echo((12,), op="L2_NORMALIZATION"),
    "spelt out": spelt_out,
}


@pytest.mark.parametrize("model", EMBEDDERS)
def test_embeddings_are_judged_as_vectors(bench, rng, model, monkeypatch):
    monkeypatch.setattr(neighbours, "_ROWS_AT_ONCE", 64)
    monkeypatch.setattr(whole_set, "_HELD_BYTES", 1000)
    a, labels = clusters(rng)
    b = a + rng.normal(0, 1, a.shape).astype("f4")
    models, columns = {name: EMBEDDERS[model]() for name in "ab"}, {"a": a, "b": b}
    summary = bench.run(models, columns | {"y": [f"topic {label}" for label in labels]}, label="y", shard_rows=70)
    [comparison], overlap = summary["comparisons"], np.mean([len({*x} & {*y}) for x, y in zip(nearest(a), nearest(b))])
    for found, vectors in zip(summary["models"], (a, b)):
        hits = labels[nearest(vectors)] == labels[:, None]
        assert [found["metrics"][f"recall_at_{k}"] for k in (1, 10)] == pytest.approx(
            [hits[:, 0].mean(), hits.any(axis=1).mean()]
        )
    assert (comparison["verdict"], comparison["metrics"]["neighbour_overlap"]) == ("worse", pytest.approx(overlap / 10))

    [unlabelled] = bench.run(models, columns, require="neighbour_overlap>=0.9")["comparisons"]
    assert unlabelled["metrics"]["neighbour_overlap"] == pytest.approx(overlap / 10)
    assert not {*comparison["metrics"], *unlabelled["metrics"]} & {"top1_match", "top5_match"}
    assert "class" not in (bench.out / "summary.md").read_text() and not bench.summary()["requirements"][0]["met"]


def test_a_plain_vector_is_an_embedding_on_request(bench, rng):
    vectors, labels = clusters(rng, groups=10, noise=2)
    assert "top1" in bench.measure(vectors, labels)
    hits = labels[nearest(vectors)] == labels[:, None]
    assert bench.measure(vectors, labels, task="retrieval")["recall_at_10"] == pytest.approx(hits.any(axis=1).mean())


def test_rows_that_are_alone_with_their_label_do_not_ask(bench, rng):
    vectors, labels = clusters(rng, noise=0.01)
    labels[:7] = 1000 + np.arange(7)
    found = bench.measure(vectors, labels, task="retrieval")
    assert (found["queries"], found["recall_at_10"]) == (293, 1)


def test_of_many_rows_a_sample_asks_and_all_answer(bench, rng, monkeypatch):
    monkeypatch.setattr(neighbours, "MOST_QUERIES", 50)
    found = bench.measure(*clusters(rng, groups=150, noise=0.01), task="retrieval")
    assert (found["queries"], found["recall_at_1"]) == (50, 1)


@pytest.mark.parametrize("make", [lambda rng: rng.normal(size=(300, 12)), lambda rng: np.ones((300, 12))])
@pytest.mark.parametrize("groups", [2, 60])
def test_nothing_is_concluded_from_random_or_equal_vectors(bench, rng, make, groups):
    vectors, labels = make(rng).astype("f4"), rng.permutation(300) % groups
    assert bench.compare(vectors, -vectors + 0.1, labels, task="retrieval")["verdict"] == "inconclusive"


def test_a_loss_among_few_labels_is_not_hidden_by_a_recall_that_cannot_fall(bench, rng):
    a, labels = clusters(rng, groups=2, noise=0.3)
    assert bench.compare(a, a + rng.normal(0, 3, a.shape).astype("f4"), labels, task="retrieval")["verdict"] == "worse"


def test_diff_compares_neighbours(bench, rng, tmp_path):
    a, labels = clusters(rng)
    columns = {"a": a, "b": a + rng.normal(0, 1, a.shape).astype("f4"), "y": labels}
    [whole] = bench.run({name: spelt_out() for name in "ab"}, columns, label="y")["comparisons"]
    for name in "ab":
        bench.run({name: spelt_out()}, columns, label="y", out=tmp_path / name)
    [found] = diff([f"{tmp_path}/a", f"{tmp_path}/b"], f"{tmp_path}/diff", []).to_json()["comparisons"]
    keys = ("recall_at_10_drop", "recall_at_10_drop_low", "neighbour_overlap", "cosine")
    assert [found["metrics"][key] for key in keys] == pytest.approx([whole["metrics"][key] for key in keys])


def test_a_vector_for_each_token_is_refused(bench):
    with pytest.raises(JobRefused, match="export it with its pooling"):
        bench.measure(np.ones((4, 5, 6), "f4"), [0, 0, 1, 1], task="retrieval")
