"""Which rows calibrate, what is learned from them, and the data that is turned down."""

import json

import numpy as np
import pyarrow as pa
import pytest

import pipeline
from interpreter import load
from pipeline import JobFailed, JobRefused
from pipeline.data.opening import open_dataset
from pipeline.job.data_options import DataOptions
from pipeline.quantization.calibration import sweep
from pipeline.quantization.calibration.accumulators import Gram
from pipeline.quantization.split import Split
from tests.support.builder import Builder
from tests.support.language import TinyModel
from tests.support.oracle import run
from tests.support.quantizing import decibels, network, normal, pictures, quantized
from tests.support.running import Command


def dense():
    b = Builder()
    return b.finish(b.op("FULLY_CONNECTED", b.input((1, 64), name="x"), normal(8, 64), normal(8), out=b.tensor((1, 8))))


ROWS = normal(40, 1, 64) * 8


@pytest.mark.parametrize("rows", [1, 2, 5, 107, 500, 3000])
def test_the_proofs_rows_neither_calibrate_nor_search(rows):
    dataset = open_dataset(DataOptions(data=pa.table({"n": np.arange(rows)})), [], "")

    def numbers(part):
        halves = (0, part.rows // 2), (part.rows // 2, part.rows)
        return [n for half in halves for batch in part.read(*half, ["n"], 64) for n in batch["n"].to_pylist()]

    plain, searched = (Split.of(dataset, None, searches=searches) for searches in (False, True))
    assert numbers(plain.calibration) == numbers(searched.calibration)
    assert sorted(numbers(plain.calibration) + numbers(plain.proof)) == list(range(rows))
    used = {*numbers(searched.calibration), *numbers(searched.search)}
    assert sorted([*used, *numbers(searched.proof)]) == list(range(rows))
    if rows == 3000:  # sorted classes and classes in turn
        for classes in (np.array(numbers(plain.calibration)) // 300, np.array(numbers(plain.calibration)) % 10):
            assert np.bincount(classes).min() > 40


def test_shards_and_batches_change_no_code(tmp_path):
    ways = ({}, {"shard_rows": 7, "batch_size": 3})
    a, b = (
        quantized(network(), [pictures(40, 0)], tmp_path / str(at), "w4a8", **keys)[0] for at, keys in enumerate(ways)
    )
    for one, other in zip(*(load(file).graphs[0].values() for file in (a, b)), strict=True):
        assert np.array_equal(one.data, other.data)
        if scales := one.type.quantization:
            assert scales.scale == pytest.approx(other.type.quantization.scale, rel=1e-5)


@pytest.mark.xdist_group("ray")
def test_actors_write_the_same_file(tmp_path):
    """In a process of its own, as Ray keeps the token that other tests have given it."""
    alone, _ = quantized(dense(), [ROWS], tmp_path, "w4a8", calibration_rows=30)
    keys = ["--scheme", "w4a8", "--data", "rows.parquet", "--calibration-rows", 30, "--backend", "numpy", "--json"]
    job = Command("quantize", "float.tflite", "-o", "actors.tflite", "--workers", 2, *keys, cwd=tmp_path).finish()
    summary = json.loads(job.out)
    assert (tmp_path / "actors.tflite").read_bytes() == alone.read_bytes()
    assert summary["rows"]["ok"] == 10 and summary["execution"]["workers"] >= 1


def test_deep_vectors_are_summed_in_spans():
    vectors, gram = np.random.default_rng(0).normal(size=(1, 50, 100)), Gram(32)
    gram.add({"vectors": [vectors[:, :20], vectors[:, 20:]]})
    spans = gram.moments(centred=True)
    assert [span.shape for span in spans] == [(1, 25, 25)] * 4
    assert spans[1][0] == pytest.approx(np.cov(vectors[0, :, 25:50].T, bias=True), abs=1e-6)


def test_a_small_memory_budget_still_beats_plain_rounding(tmp_path, monkeypatch):
    monkeypatch.setattr(sweep, "GRAM_BYTES", 1)
    rows = [(normal(200, 1, 4) @ normal(4, 64) * 16).astype("f4")]
    with_data, without = (quantized(dense(), data, tmp_path / str(not data), "w4")[0] for data in (rows, None))
    exact = run(dense(), rows)[0]
    assert decibels(exact, run(with_data, rows)[0]) > decibels(exact, run(without, rows)[0]) + 4


def test_a_language_model_calibrates_through_its_cache(tmp_path):
    tiny, rng = TinyModel(), np.random.default_rng(0)
    data = pa.table({"input_ids": [tiny.document(length, rng) for length in (30, 1, 9, 12) * 4]})
    job = {"model": tiny.cached(), "data": data, "task": "language-model", "workers": 0, "backend": "numpy"}
    summary = pipeline.quantize(job | {"output": tmp_path / "tiny.tflite", "scheme": "w8"})
    assert 0 < summary["comparisons"][0]["metrics"]["kl"] < 1e-3


def test_a_language_model_calibrates_on_prompts_and_what_it_generates(tmp_path):
    tiny, rng = TinyModel(), np.random.default_rng(0)
    data = pa.table({"input_ids": [tiny.document(length, rng) for length in (3, 1, 5, 6) * 4]})
    job = {"model": tiny.cached(), "data": data, "max_new_tokens": 4, "workers": 0, "backend": "numpy"}
    summary = pipeline.quantize(job | {"output": tmp_path / "tiny.tflite", "scheme": "w8"})
    assert summary["comparisons"][0]["metrics"]["token_agreement"] > 0.5


def test_a_stream_calibrates_on_the_state_that_builds_up(tmp_path):
    b = Builder()
    total = b.op("ADD", b.input((1, 2), name="x"), b.input((1, 2), name="state"), out=b.tensor((1, 2), name="y"))
    model = b.finish(total, b.op("MUL", total, 0.9, out=b.tensor((1, 2), name="next")))
    data = pa.table({"x": np.random.default_rng(0).random((20, 30, 2)).tolist()})
    job = {"model": model, "data": data, "stream": True, "carry": {"next": "state"}, "workers": 0, "backend": "numpy"}
    summary = pipeline.quantize(job | {"output": tmp_path / "sum.tflite", "scheme": "w8a16"})
    assert summary["comparisons"][0]["metrics"]["sqnr_db"] > 60
    assert load(tmp_path / "sum.tflite").graphs[0].outputs[0].producer.op == "DEQUANTIZE"


@pytest.mark.parametrize("rows", [np.ones_like(ROWS), np.repeat(ROWS[:1], 9, axis=0)])
def test_constant_data_is_refused(rows, tmp_path):
    with pytest.raises(JobRefused, match="calibration data is constant: every row gives the input 'x' the same"):
        quantized(dense(), [rows], tmp_path, "w8a8")
    assert not (tmp_path / "quantized.tflite").exists()


def test_empty_data_is_refused(tmp_path):
    with pytest.raises(JobRefused, match="the data set is empty"):
        quantized(dense(), [ROWS[:0]], tmp_path, "w8a8", calibration_rows=None)


def test_a_row_that_is_not_finite_is_named_or_left_out(tmp_path):
    rows = ROWS.copy()
    rows[17, 0, 3] = np.nan
    with pytest.raises(JobFailed, match="row 17: the input 'x' gets values that are not finite"):
        quantized(dense(), [rows], tmp_path, "w8a8")
    file, summary = quantized(dense(), [rows], tmp_path, "w8a8", max_errors=1)
    assert "1 of the calibration rows failed" in summary["warnings"][0]
    assert decibels(run(dense(), [ROWS])[0], run(file, [ROWS])[0]) > 35


@pytest.mark.parametrize(("factor", "how"), [(255, "large"), (1, None), (1 / 255, "small")])
def test_unnormalized_data_is_warned_of(factor, how, tmp_path):
    warnings = [
        warning
        for warning in quantized(dense(), [ROWS * factor], tmp_path, "w8a8")[1]["warnings"]
        if "--std" in warning
    ]
    assert [f"far too {how}" in warning and "input 'x'" in warning for warning in warnings] == [True, True] * bool(how)


def test_a_quantized_model_is_refused(tmp_path):
    with pytest.raises(JobRefused, match="quantized is already quantized"):
        quantized(quantized(dense(), None, tmp_path, "w8")[0], None, tmp_path / "again", "w4")
    halves, _ = quantized(dense(), None, tmp_path, "fp16")
    assert "already quantized to float16" in quantized(halves, None, tmp_path / "again", "w8")[1]["warnings"][0]


def test_a_language_model_is_searched_by_its_kl_on_weights_alone(tmp_path):
    tiny, rng = TinyModel(), np.random.default_rng(0)
    data = pa.table({"input_ids": [tiny.document(16, rng) for _ in range(24)]})
    job = {"model": tiny.plain(), "data": data, "task": "language-model", "workers": 0, "backend": "numpy"}
    summary = pipeline.quantize(job | {"output": tmp_path / "tiny.tflite", "scheme": "mixed", "require": "kl<=0.002"})
    assert summary["requirements"][0]["met"]
    assert {key for layer in summary["quantization"]["layers"] for key in layer["noise"]} == {
        "w4",
        "w8",
        "fp16",
        "float",
    }


def test_tensors_of_one_name_have_their_own_ranges(tmp_path):
    b = Builder()
    x = b.op("MUL", b.input((1, 64), name="x"), 0.01, out=b.tensor((1, 64), name="x"))
    model = b.finish(b.op("TANH", x, out=b.tensor((1, 64), name="x")))
    file, _ = quantized(model, [ROWS], tmp_path, "w8a16")
    assert decibels(np.tanh(ROWS / 100), run(file, [ROWS])[0]) > 40
