import json
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from interpreter import load, save, summarize
from pipeline import JobFailed, JobRefused
from pipeline.driver.diff import diff
from pipeline.metrics.metric import Metric
from pipeline.metrics.perplexity import TokenStatistics
from pipeline.predictors.language.reduction import reduced
from pipeline.predictors.language.windows import windows_of
from tests.support.builder import Builder
from tests.support.language import VOCABULARY, TinyModel, as_text, word_tokenizer

GOOD, NOISY = TinyModel(), TinyModel(noise=0.4)
LENGTHS = (0, 1, 2, 5, 16, 17, 18, 24, 25, 26, 40, 61, 100)
DOCUMENTS = [GOOD.document(length, np.random.default_rng(length)) for length in LENGTHS]
TASK = {"task": "language-model"}


def expected(model, window=16, stride=8, documents=DOCUMENTS):
    """Each token's log-chances and loss."""
    chances = np.concatenate([model.log_chances(ids, window, stride) for ids in documents])
    return chances, -chances[np.arange(len(chances)), [id_ for ids in documents for id_ in ids[1:]]]


def ids_column(documents=DOCUMENTS):
    return {"input_ids": pa.array(documents, pa.list_(pa.int32()))}


@pytest.fixture
def text(tmp_path):
    return {"columns": {"text": list(map(as_text, DOCUMENTS))}, "tokenizer": word_tokenizer(tmp_path / "t.json")}


@pytest.mark.parametrize("length", [1, 2, 7])
def test_windows_predict_each_token_but_the_first_once(length):
    for tokens in range(30):
        for stride in range(1, length + 1):
            windows = list(windows_of(0, tokens, length, stride))
            assert [at + 1 for w in windows for at in range(w.start + w.known, w.stop)] == list(range(1, tokens))
            assert all(0 <= window.known < window.size <= length for window in windows)


FORMS = {
    "plain": lambda model: model.plain(),
    "with a mask": lambda model: model.plain(mask=True),
    "of free length": lambda model: model.plain(-1),
    "longer than the window": lambda model: model.plain(21),
    "decode alone": lambda model: model.cached(prefill=()),
    "in place, with a mask": lambda model: model.cached(mask=True),
    "prefill and decode": lambda model: model.cached(prefill=(3, 16), in_place=False),
    "a prefill beyond the context": lambda model: model.cached(prefill=(13,), mask=True, in_place=False),
    "logits from prefill": lambda model: model.cached(prefill=(6,), prefill_logits=True, in_place=False),
}


@pytest.mark.parametrize("stride", [None, 3, 16])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_model_gives_each_tokens_loss(bench, form, stride):
    keys = {"max_tokens": 16} if "length" in form or "window" in form else {}
    found = bench.run({"m": FORMS[form](GOOD)}, ids_column(), stride=stride, **TASK, **keys)["models"][0]["metrics"]
    _, losses = expected(GOOD, stride=stride or 8)
    assert [loss for row in bench.table()["token_loss"] for loss in row] == pytest.approx(losses, abs=1e-5)
    assert (found["perplexity"], found["tokens"]) == (pytest.approx(np.exp(losses.mean())), len(losses))
    assert found["perplexity_low"] < found["perplexity"] < found["perplexity_high"]
    assert "output" not in bench.table()


def test_a_start_token_opens_every_window(bench):
    document = DOCUMENTS[np.argmax(list(map(len, DOCUMENTS)))]
    bench.run({"m": GOOD.plain(16)}, ids_column([document]), stride=8, start_token=True, **TASK)
    second_window = np.append(document[:1], document[9:25])
    assert bench.table()["token_loss"][0][16:24] == pytest.approx(
        expected(GOOD, documents=[second_window])[1][8:], abs=1e-5
    )


def test_prefill_does_not_overrun_recurrent_state(bench):
    """The state has an axis as long as the cache, as the hidden size of a small model may be."""
    losses = []
    for prefill in ((), (13,)):
        bench.run({"m": GOOD.cached(prefill=prefill, recurrent=True)}, ids_column(), **TASK)
        losses.append(np.concatenate(bench.table()["token_loss"]))
    assert losses[1] == pytest.approx(losses[0], abs=1e-5)


def test_a_cache_may_come_back_under_another_name(bench):
    model = GOOD.cached()
    for signature in model.signatures:
        signature.outputs["present"] = signature.outputs.pop("kv_cache_k_0")
    with pytest.raises(JobRefused, match=r"'kv_cache_k_0' .* --carry"):
        bench.run({"m": model}, ids_column(), **TASK)
    found = bench.run({"m": model}, ids_column(), carry={"present": "kv_cache_k_0"}, **TASK)["models"][0]["metrics"]
    assert found["perplexity"] == pytest.approx(np.exp(expected(GOOD)[1].mean()))


def test_prefill_spares_the_steps_of_the_context(bench):
    def steps(**options):
        bench.run({"m": GOOD.cached(**options, in_place=False)}, ids_column(DOCUMENTS[-1:]), **TASK)
        timings = bench.table("timings.parquet")
        return sum(rows for rows, op in zip(timings["rows"], timings["op"]) if op == "FULLY_CONNECTED")

    assert steps(prefill=(8,)) == 99 < steps(prefill=())


@pytest.mark.parametrize(("form", "backend"), [("plain", "numpy"), ("prefill and decode", "auto")])
def test_a_comparison_has_kl_agreement_and_a_verdict(bench, text, form, backend):
    models = {"a": GOOD.plain(), "b": FORMS[form](NOISY), "c": GOOD.plain()}
    summary = bench.run(models, **text, backend=backend, require=["b.kl<=0.01", "c.perplexity_rise<=0"], shard_rows=4)
    (p, before), (q, after) = expected(GOOD), expected(NOISY)
    kl, (b, c) = (np.exp(p) * (p - q)).sum(axis=1), summary["comparisons"]
    assert (summary["task"]["name"], b["verdict"], c["verdict"]) == ("language-model", "worse", "identical")
    assert b["metrics"]["kl"] == pytest.approx(kl.mean(), rel=1e-5)
    assert [b["metrics"][f"kl_{key}"] for key in ("p50", "p90", "p99", "p999", "max")] == pytest.approx(
        np.percentile(kl, [50, 90, 99, 99.9, 100]), rel=0.005
    )
    assert b["metrics"]["top1_match"] == (p.argmax(axis=1) == q.argmax(axis=1)).mean()
    assert b["metrics"]["perplexity_rise"] == pytest.approx(np.exp(after.mean()) - np.exp(before.mean()), rel=1e-5)
    assert not b["metrics"].keys() & {"sqnr_db", "mae", "top5_match", "tokens_drop"}
    assert [check["met"] for check in summary["requirements"]] == [False, True]
    page = (bench.out / "report.html").read_text()
    assert "Passages that diverge most" in page and "&lt;b&gt;&amp;" in page and "<b>&" not in page


def test_figures_do_not_depend_on_shards_or_batches(bench, text):
    def figures(**keys):
        summary = bench.run({"a": GOOD.plain(), "b": NOISY.plain()}, **text, **keys)
        return summary["models"][1]["metrics"] | summary["comparisons"][0]["metrics"]

    assert figures(shard_rows=2, batch_size=1) == pytest.approx(figures(), rel=1e-6)


@pytest.mark.parametrize("form", ["plain", "with a mask", "decode alone"])
def test_padding_never_counts(bench, form):
    ids = [[7] * (len(document) % 3) + document + [0] * 9 for document in DOCUMENTS]
    masks = [[0] * (len(document) % 3) + [1] * len(document) + [0] * 9 for document in DOCUMENTS]
    found = bench.run({"m": FORMS[form](GOOD)}, ids_column(ids) | {"attention_mask": masks}, **TASK)["models"][0]
    assert found["metrics"]["perplexity"] == pytest.approx(np.exp(expected(GOOD)[1].mean()))


def test_a_function_may_tokenize_and_pad(bench):
    def tokenize(line):
        ids = json.loads(line)
        return {"input_ids": [*ids, 0, 0], "attention_mask": [1] * len(ids) + [0, 0]}

    columns = {"line": list(map(json.dumps, DOCUMENTS))}
    found = bench.run({"m": GOOD.plain(mask=True)}, columns, preprocess=tokenize, **TASK)["models"][0]["metrics"]
    assert found["perplexity"] == pytest.approx(np.exp(expected(GOOD)[1].mean()))


def test_logits_are_stored_on_request_and_dequantized(bench):
    bench.run({"m": GOOD.plain(scale=1e-3)}, ids_column(), outputs="logits", **TASK)
    logits = np.array([token for row in bench.table()["output"] for token in row])
    chances = expected(GOOD)[0]
    assert logits - logits[:, :1] == pytest.approx(chances - chances[:, :1], abs=1.1e-3)


def test_groups_and_diff_give_perplexity_too(bench, text, tmp_path):
    text["columns"]["kind"] = ["short" if length < 20 else "long" for length in LENGTHS]
    whole = bench.run({"a": GOOD.plain(), "b": NOISY.plain()}, **text, group_by="kind")["comparisons"][0]["metrics"]
    row = pq.read_table(bench.out / "groups.parquet").to_pylist()[0]
    assert (row["value"], row["perplexity"]) == (
        "long",
        pytest.approx(np.exp(expected(GOOD, documents=DOCUMENTS[7:])[1].mean())),
    )
    for name, model in (("a", GOOD), ("b", NOISY)):
        bench.run({name: model.plain()}, **text, out=tmp_path / name)
    [found] = diff([f"{tmp_path}/a", f"{tmp_path}/b"], f"{tmp_path}/diff", []).to_json()["comparisons"]
    assert found["verdict"] == "worse"
    keys = [f"perplexity_rise{end}" for end in ("", "_low", "_high")]
    assert [found["metrics"][key] for key in keys] == pytest.approx([whole[key] for key in keys])
    bench.run({"b": NOISY.plain()}, **text, out=tmp_path / "b", stride=16)
    with pytest.raises(JobRefused, match="--stride is 8 and 16"):
        diff([f"{tmp_path}/a", f"{tmp_path}/b"], f"{tmp_path}/diff", [])


def test_one_long_document_has_an_interval_and_bounded_memory(bench, rng):
    def wide(seed):
        b = Builder()
        table = np.random.default_rng(seed).normal(size=(4000, 2)).astype("f4")
        words = b.op("GATHER", table, b.input((1, 256), "int32", name="input_ids"), out=b.tensor((1, 256, 2)))
        return b.finish(b.op("FULLY_CONNECTED", words, table, None, out=b.tensor((1, 256, 4000)), keep_num_dims=True))

    tracemalloc.start()
    summary = bench.run({"a": wide(0), "b": wide(1)}, ids_column([rng.integers(4000, size=20_000)]), stride=256, **TASK)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 20_000 * 4000 * 4 / 2
    assert summary["models"][0]["metrics"]["perplexity_low"] > 4000
    assert summary["comparisons"][0]["verdict"] == "inconclusive" and "no better than a guess" in summary["doubts"]["a"]


def test_a_masked_model_is_not_taken_for_a_good_one(bench):
    b = Builder()
    ids = b.input((1, 16), "int32", name="input_ids")
    echoing = b.finish(b.op("GATHER", np.eye(VOCABULARY, dtype="f4"), ids, out=b.tensor((1, 16, VOCABULARY))))
    assert "repeats the token" in bench.run({"m": echoing}, ids_column(), **TASK)["doubts"]["m"]


def test_without_the_task_logits_are_stored_and_agree_by_token(bench):
    documents = [ids[:16] for ids in DOCUMENTS[5:]]
    summary = bench.run({"a": GOOD.plain(), "b": NOISY.plain()}, ids_column(documents))
    table = bench.table()
    agreed = np.argmax(table["output"], axis=-1) == np.argmax(table["output_b"], axis=-1)
    assert 0.2 < agreed.mean() < 0.9 and summary["comparisons"][0]["metrics"]["top1_match"] == agreed.mean()
    assert "--task language-model" in summary["notes"][0]
    with pytest.raises(JobRefused, match="give --task language-model"):
        bench.run({"a": GOOD.plain()}, ids_column(documents) | {"y": documents}, label="y")


def test_layers_are_studied_on_each_documents_first_window(bench, text):
    [study] = bench.run({"a": GOOD.plain(), "b": NOISY.plain()}, **text, layers=True)["layers"]
    assert study["worst"][0]["op"] == "FULLY_CONNECTED"


def test_a_token_beyond_the_vocabulary_costs_its_row(bench):
    with pytest.raises(JobFailed, match=r"row 1 .*the token 40, and the model knows 40"):
        bench.run({"m": GOOD.plain()}, ids_column([[1, 2], [3, 40]]), **TASK)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"stride": 17, **TASK}, "would skip tokens"),
        ({"max_tokens": 17, **TASK}, "m takes 16"),
        ({"raw": True, **TASK}, "--raw has no meaning"),
        ({"stride": 2}, "it is for --task language-model"),
    ],
)
def test_refusals(bench, keys, message):
    with pytest.raises(JobRefused, match=message):
        bench.run({"m": GOOD.plain()}, ids_column([[1] * 16]), **keys)


def test_tokens_that_are_ruled_out():
    first, second = np.array([[[0, 0, -np.inf]] * 2, [[0, 1, -np.inf], [0, -np.inf, 0]]], "f4")
    with np.errstate(all="ignore"):
        found = reduced([first, second], np.array([0, 1]))
    assert found["kl"][1] == pytest.approx([np.log(1 + np.e) - np.log(2) - 0.5, np.inf])
    assert found["loss"][1] == pytest.approx([np.log(1 + np.e), np.inf])


@pytest.mark.parametrize("documents", [1, 8, 60])
def test_intervals_cover_as_they_claim(documents):
    """Documents differ in length, in difficulty and in what the candidate costs them."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        lengths = np.array([3000]) if documents == 1 else 1 + rng.lognormal(4, 1, documents).astype(int)
        level, cost = (np.repeat(rng.normal(0, spread * (documents > 1), documents), lengths) for spread in (0.4, 0.05))
        before = 2 + level + rng.exponential(1, lengths.sum())
        pools = TokenStatistics(), TokenStatistics()
        for pool, losses in zip(pools, (before, before + 0.1 + cost + rng.normal(0, 0.3, lengths.sum()))):
            column = pa.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), losses.astype("f4"))
            pool.add({"token_loss": column}, np.arange(documents))
        metric = Metric("perplexity", "", better="lower", interval="pool")
        first, second = (pool.estimates(None)[metric.key] for pool in pools)
        interval, rise = first.interval(metric, 0.05), second.change_from(first, metric, 0.05).interval
        covered.append([interval[0] <= np.exp(3) <= interval[1], rise[0] <= np.exp(3.1) - np.exp(3) <= rise[1]])
    interval, rise = np.mean(covered, axis=0)
    assert 0.92 <= interval <= 0.98 and rise >= 0.92


def test_another_runtime_takes_a_model_through_its_cache(bench):
    bench.run({"m": GOOD.cached(prefill=(3,))}, ids_column(), runtime="litert", backend="auto", **TASK)
    assert [loss for row in bench.table()["token_loss"] for loss in row] == pytest.approx(expected(GOOD)[1], abs=1e-5)


def test_weights_that_signatures_share_count_once(tmp_path):

    counts = []
    for prefill in ((), (4, 8)):
        save(GOOD.cached(prefill=prefill, prefill_logits=True), tmp_path / "m.tflite")
        counts.append(summarize(load(tmp_path / "m.tflite")).parameters)
    assert counts[0] <= counts[1] < 1.1 * counts[0]
