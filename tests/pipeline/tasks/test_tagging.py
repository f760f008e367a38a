import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval import metrics as seqeval
from seqeval.metrics.sequence_labeling import get_entities

import pipeline
from pipeline import JobRefused
from pipeline.tasks.catalog.tagging import entities_in
from tests.support.builder import Builder

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
STEMS = [f"w{letter}" for letter in "abcdefghij"]
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", ".", "##x", "##y", *STEMS]
TAG_OF_STEM = {stem: TAGS[at % 5] for at, stem in enumerate(STEMS)}


def tagger(tokens=8, wrong=()):
    """A word's first piece decides its tag. Every other token says I-LOC, which must never be read."""
    tags = [TAGS.index("O" if piece in wrong else TAG_OF_STEM.get(piece, "I-LOC")) for piece in PIECES]
    b = Builder()
    ids = b.input((1, tokens), "int32", name="input_ids")
    return b.finish(b.op("GATHER", np.eye(5, dtype="f4")[tags], ids, out=b.tensor((1, tokens, 5), name="logits")))


@pytest.fixture
def keys(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(PIECES))
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    (tmp_path / "config.json").write_text(json.dumps({"id2label": dict(enumerate(TAGS))}))
    return {"tokenizer": tmp_path / "vocab.txt", "labels_file": tmp_path / "config.json"}


@pytest.fixture
def corpus(rng):
    """Words, the tags that `tagger` gives them, and labels that differ here and there."""
    stems = [rng.choice(STEMS, rng.integers(0, 14)).tolist() for _ in range(60)]
    words = [[stem + rng.choice(["", "x", "xy"]) for stem in row] for row in stems]
    predicted = [[TAG_OF_STEM[stem] for stem in row] for row in stems]
    return (
        words,
        predicted,
        [[tag if rng.random() < 0.85 else str(rng.choice(TAGS)) for tag in row] for row in predicted],
    )


@given(st.lists(st.sampled_from(["O", *(f"{prefix}-{name}" for prefix in "BIES" for name in ("A", "B-C"))])))
def test_entities_are_seqevals(tags):
    assert [(name, start, stop - 1) for name, start, stop in entities_in(tags)] == get_entities(tags)


@pytest.mark.parametrize("tokens", [8, -1])
def test_the_metrics_are_seqevals(bench, keys, corpus, tokens):
    words, predicted, labels = corpus
    summary = bench.run({"m": tagger(tokens)}, {"tokens": words, "tags": labels}, label="tags", shard_rows=25, **keys)
    assert (summary["task"]["name"], summary["doubts"], bench.table()["prediction_name"]) == ("tagging", {}, predicted)
    found = summary["models"][0]["metrics"]
    for key, oracle in {
        "entity_f1": seqeval.f1_score,
        "entity_precision": seqeval.precision_score,
        "entity_recall": seqeval.recall_score,
        "word_accuracy": seqeval.accuracy_score,
    }.items():
        assert found[key] == pytest.approx(oracle(labels, predicted))
    assert found["entity_f1_low"] < found["entity_f1"] < found["entity_f1_high"]


def test_numbered_tags_go_by_the_names_that_the_data_gives_them(bench, keys, corpus):
    words, predicted, labels = corpus
    order = TAGS[::-1]
    job = bench.job({"m": tagger()}, {"tokens": words, "tags": [list(map(order.index, row)) for row in labels]}, **keys)
    features = {"tags": {"feature": {"names": order, "_type": "ClassLabel"}, "_type": "List"}}
    table = pq.read_table(job["data"]).replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": features}})}
    )
    pq.write_table(table, job["data"])
    job["label"] = "tags"
    assert pipeline.run(job)["models"][0]["metrics"]["entity_f1"] == pytest.approx(seqeval.f1_score(labels, predicted))
    assert "the order of tags" in pipeline.run(job | {"labels_file": None})["doubts"]["m"]


def test_words_and_tags_may_be_texts_with_spaces(bench, keys, corpus):
    words, predicted, labels = corpus
    columns = {"line": list(map(" ".join, words)), "tags": list(map(" ".join, labels))}
    summary = bench.run({"m": tagger()}, columns, label="tags", task="tagging", text="line", **keys)
    assert summary["models"][0]["metrics"]["entity_f1"] == pytest.approx(seqeval.f1_score(labels, predicted))


def test_without_labels_it_writes_the_entities(bench, keys):
    summary = bench.run({"m": tagger()}, {"words": [["wa", "wbx", "wc", "wd"], ["\u200b"]]}, **keys)
    assert bench.table()["entities"][0] == [
        {"name": "PER", "start": 1, "stop": 3, "text": "wbx wc"},
        {"name": "LOC", "start": 3, "stop": 4, "text": "wd"},
    ]
    assert summary["models"][0]["predicted"]["total"] == 5
    assert "wbx wc (PER), wd (LOC)" in (bench.out / "report.html").read_text()


def test_a_candidate_that_misses_entities_is_worse(bench, keys, corpus):
    words, predicted, labels = corpus
    models = {"a": tagger(), "b": tagger(12, wrong=["wb"])}
    [judged] = bench.run(models, {"tokens": words, "tags": labels}, label="tags", **keys)["comparisons"]
    missing = bench.table()["prediction_name_b"]
    drop = seqeval.f1_score(labels, predicted) - seqeval.f1_score(labels, missing)
    assert (judged["verdict"], judged["metrics"]["entity_f1_drop"]) == ("worse", pytest.approx(drop))
    [unlabelled] = bench.run(models, {"tokens": words}, **keys)["comparisons"]
    assert unlabelled["metrics"]["entity_f1_agreement"] == pytest.approx(seqeval.f1_score(predicted, missing))


def test_a_row_with_a_tag_too_few_costs_only_itself(bench, keys):
    columns = {"tokens": [["wb"], ["wa", "wb"], None], "tags": [["B-PER"], ["O"], ["O"]]}
    bench.run({"m": tagger()}, columns, label="tags", max_errors=2, **keys)
    assert bench.table("errors")["reason"] == ["it has 2 words and 1 tags", "it has null for a word"]


@pytest.mark.parametrize(("missing", "message"), [("tokenizer", "--tokenizer"), ("labels_file", "--labels-file")])
def test_what_is_missing_is_named(bench, keys, missing, message):
    del keys[missing]
    with pytest.raises(JobRefused, match=message):
        bench.run({"m": tagger()}, {"tokens": [["wa"]], "tags": [["O"]]}, label="tags", task="tagging", **keys)
