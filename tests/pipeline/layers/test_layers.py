import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import pipeline
from interpreter import Interpreter, load, save
from interpreter.ir import Quantization
from interpreter.ir.source_table import SOURCE_TABLE, pack_sources
from pipeline import JobRefused
from pipeline.layers.pairing import pair_tensors
from tests.support.builder import Builder
from tests.support.evaluating import echo
from tests.support.shared import SHARED, needs_shared

DIGITS = Path(__file__).parents[3] / "jobs/digits"
WEIGHTS = np.random.default_rng(0).normal(size=(4, 6, 6)).astype(np.float32)


def digits(bench, candidate, **keys):
    save(candidate, bench.folder / "candidate.circle")
    models = [DIGITS / "digits_f32.circle", bench.folder / "candidate.circle"]
    job = {"models": models, "data": DIGITS / "digits_test.parquet", "out": bench.out, "limit": 100, "workers": 0}
    return pipeline.compare(job | {"layers": True, "overwrite": True, "backend": "numpy"} | keys)


def rescale(value, factor):
    old = value.type.quantization
    value.type = replace(value.type, quantization=Quantization(old.scale * factor, old.zero_point, old.axis))


@pytest.mark.parametrize("name", ["conv1", "conv2", "logits"])
def test_the_layer_with_spoiled_weights_ranks_first(bench, rng, name):
    module = load(DIGITS / "digits_int8.circle")
    weights = next(node for node in module.graphs[0] if node.name == name).inputs[1]
    weights.data = np.clip(weights.data + rng.normal(0, 25, weights.data.shape), -127, 127).astype(np.int8)
    first, second = digits(bench, module)["layers"][0]["worst"][:2]
    assert first["name"] == name
    assert first["own_sqnr_db"] + 10 < second["own_sqnr_db"]


@pytest.mark.parametrize("factor", [1 / 8, 16])
@pytest.mark.parametrize("name", ["conv1", "conv2", "logits"])
def test_the_layer_with_a_spoiled_range_ranks_first_and_its_reader_is_not_blamed(bench, name, factor):
    module = load(DIGITS / "digits_int8.circle")
    value = next(node for node in module.graphs[0] if node.name == name).outputs[0]
    rescale(value, factor)
    if (reader := value.uses[0].node).op == "RESHAPE":
        rescale(reader.outputs[0], factor)
        reader = reader.outputs[0].uses[0].node
    for bias in reader.inputs[2:]:
        rescale(bias, factor)
        bias.data = np.rint(bias.data / factor).astype(np.int32)
    first, second = digits(bench, module)["layers"][0]["worst"][:2]
    assert (first["name"], first["clipped"] > 0.05) == (name, factor < 1)
    assert first["own_sqnr_db"] + 8 < second["own_sqnr_db"]


def test_a_range_that_was_changed_under_its_readers_bias_is_still_blamed_and_the_bias_is_named(bench):
    module = load(DIGITS / "digits_int8.circle")
    rescale(next(iter(module.graphs[0])).outputs[0], 16)
    summary = digits(bench, module)
    first, second = summary["layers"][0]["worst"][:2]
    assert (first["name"], first["own_sqnr_db"] + 8 < second["own_sqnr_db"]) == ("conv1", True)
    assert "the bias of operator 1 has 0.0625 times the scale" in summary["warnings"][0]


def test_the_figures_are_those_of_the_captured_tensors(bench, rng):
    pixels = rng.integers(0, 256, (30, 8, 8, 1)).astype(np.float32)
    a, b = (load(DIGITS / f"digits_{kind}.circle") for kind in ("f32", "int8"))
    bench.run({"a": a, "b": b}, {"image": pixels}, layers=True, shard_rows=8)
    layer = {key: column[1] for key, column in bench.table("layers.parquet").items()}
    ours, theirs = (Interpreter(module, "numpy", capture=["conv2"]) for module in (a, b))
    expected, spec = ours.run({"image": pixels})["conv2"].astype(float), theirs.captured[0]
    found = spec.dequantize(theirs.run({"image": theirs.inputs[0].quantize(pixels)[0]})["conv2"])
    assert (layer["node"], layer["op"], layer["name"], layer["rows"]) == (1, "CONV_2D", "conv2", 30)
    assert layer["mse"] == pytest.approx(np.mean((expected - found) ** 2), rel=1e-4)
    assert layer["sqnr_db"] == pytest.approx(10 * np.log10(np.mean(expected**2) / layer["mse"]))
    assert layer["own_sqnr_db"] > layer["sqnr_db"]
    assert layer["clipped"] == spec.quantize(expected)[1] / expected.size
    assert [layer["baseline_max"], layer["candidate_max"]] == pytest.approx([expected.max(), found.max()])
    assert [layer["range_min"], layer["range_max"]] == pytest.approx(spec.dequantize(np.array([-128, 127], np.int8)))


def test_layers_change_neither_the_results_nor_what_is_timed(bench):
    def outcome(layers):
        digits(bench, load(DIGITS / "digits_int8.circle"), layers=layers, passes="all")
        return bench.table(), pq.read_table(bench.out / "timings.parquet").drop_columns("seconds").to_pydict()

    assert outcome(True) == outcome(False)


def test_layers_do_not_depend_on_how_the_rows_are_cut(bench):
    def layers(**keys):
        digits(bench, load(DIGITS / "digits_int8.circle"), backend="native", **keys)
        return bench.table("layers.parquet")

    assert layers() == layers(shard_rows=37, batch_size=9)


def test_memory_does_not_follow_the_batch_times_the_layers(bench):
    b = Builder()
    x = b.op("TILE", b.input((1, 1), name="x"), [1, 20_000], out=b.tensor((1, 20_000)))
    for _ in range(9):
        x = b.op("NEG", x)
    module = b.finish(b.op("REDUCE_MAX", x, [1], out=b.tensor((1,))))
    tracemalloc.start()
    try:
        bench.run(
            {"a": module, "b": module}, {"x": np.ones((150, 1), np.float32)}, layers=True, shard_rows=150, passes="none"
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 150 * 2 * 10 * 20_000 * 4 / 2
    assert set(bench.table("layers.parquet")["own_sqnr_db"]) == {np.inf}


def test_rows_of_different_lengths_and_a_conversion_that_is_to_blame(bench, rng):
    def model(scale):
        b = Builder()
        x = b.op("ABS", b.input((1, -1), name="x"), out=b.tensor((1, -1)))
        if scale:
            x = b.op(
                "DEQUANTIZE", b.op("QUANTIZE", x, out=b.tensor((1, -1), "int8", scale=scale)), out=b.tensor((1, -1))
            )
        return b.finish(b.op("SQRT", x))

    rows = [rng.normal(size=length).tolist() for length in (3, 9, 3, 5)]
    bench.run({"a": model(None), "b": model(0.5)}, {"x": rows}, layers=True)
    layers = bench.table("layers.parquet")
    assert layers["op"] == ["ABS", "QUANTIZE", "DEQUANTIZE", "SQRT"]
    assert [sqnr == np.inf for sqnr in layers["own_sqnr_db"]] == [True, False, True, True]
    assert layers["rows"] == [4] * 4


def test_layers_need_two_models(bench):
    with pytest.raises(JobRefused, match="--layers needs"):
        bench.run({"a": echo([2])}, {"a": np.ones((1, 2))}, layers=True)


def dense(b, x, weights, name, **options):
    return b.op("FULLY_CONNECTED", x, WEIGHTS[weights], None, out=b.tensor((1, 6), name=name), **options)


def paired(a, b):
    pairs, ours, theirs = pair_tensors(a, b, (a.graphs[0], b.graphs[0]), [])
    return [(p.baseline.name, p.candidate.name, p.paired_by) for p in pairs], [
        [v.name for v in side] for side in (ours, theirs)
    ]


def unfused():
    b = Builder()
    x = b.op("MUL", dense(b, b.input((1, 6)), 0, "dense"), 2.0, out=b.tensor((1, 6), name="scaled"))
    return b.finish(dense(b, b.op("RELU", x, out=b.tensor((1, 6), name="relu")), 1, "last"))


@pytest.mark.parametrize("name", ["relu", "dense", "other"])
def test_a_fused_operator_stands_for_the_last_of_its_parts_whatever_its_name(name):
    b = Builder()
    fused = b.finish(dense(b, dense(b, b.input((1, 6)), 0, name, fused_activation_function="RELU"), 1, "last"))
    how = "name" if name == "relu" else "structure"
    assert paired(unfused(), fused) == ([("relu", name, how), ("last", "last", "name")], [["dense", "scaled"], []])
    assert paired(fused, unfused())[0][0] == (name, "relu", how)


def test_parallel_branches_are_told_apart_by_their_weights():
    def model(order, prefix):
        b = Builder()
        x = b.input((1, 6))
        branches = {at: dense(b, x, at, f"{prefix}{at}") for at in order}
        product = b.op("MUL", branches[0], branches[1], out=b.tensor((1, 6), name=f"{prefix}3"))
        return b.finish(b.op("ADD", product, branches[2], out=b.tensor((1, 6), name=f"{prefix}4")))

    pairs, left = paired(model([0, 1, 2], "a"), model([2, 0, 1], "b"))
    assert (sorted(pairs), left) == ([(f"a{at}", f"b{at}", "structure") for at in range(5)], [[], []])


def test_serial_names_that_have_shifted_do_not_mislead():
    def model(extra):
        b = Builder()
        x = b.input((1, 6), name="x")
        x = b.op("RESHAPE", x, [1, 6], out=b.tensor((1, 6), name="t0")) if extra else x
        for at in range(3):
            x = dense(b, x, at, f"t{at + extra}")
        return b.finish(x)

    assert paired(model(0), model(1)) == ([(f"t{at}", f"t{at + 1}", "structure") for at in range(3)], [[], ["t0"]])


def test_origins_pair_what_neither_names_nor_structure_can():
    b = Builder()
    candidate = b.finish(
        b.op("SIN", b.op("COS", b.input((1, 6)), out=b.tensor((1, 6), name="p")), out=b.tensor((1, 6), name="q"))
    )
    assert paired(unfused(), candidate) == ([], [["dense", "scaled", "relu", "last"], ["p", "q"]])
    candidate.metadata[SOURCE_TABLE] = pack_sources({0: [0, 1, 2], 1: [3]})
    assert paired(unfused(), candidate)[0] == [("relu", "p", "origin"), ("last", "q", "origin")]


@needs_shared
@pytest.mark.parametrize(
    ("baseline", "candidate"),
    [("resnet8_f32", "resnet8_int8"), ("vww_f32", "vww_int8"), ("mnist_lstm_f32", "mnist_lstm_int8")],
)
def test_real_models_pair_in_full_without_their_names(baseline, candidate):
    a, b = (load(SHARED / f"models/{name}.tflite") for name in (baseline, candidate))
    for value in b.graphs[0].values():
        value.name = ""
    pairs, ours, theirs = pair_tensors(a, b, (a.graphs[0], b.graphs[0]), [])
    assert (ours, theirs) == ([], [])
    assert [(pair.baseline.producer.origins, pair.candidate.producer.origins) for pair in pairs] == [
        (node.origins, node.origins) for node in b.graphs[0]
    ]


@needs_shared
def test_int8_resnet_loses_nothing_and_int4_weights_do(bench):
    models = [SHARED / f"models/resnet8_{kind}.tflite" for kind in ("f32", "int8", "int4w_derived")]
    job = {"models": models, "data": SHARED / "datasets/cifar10_test_2000.parquet", "out": bench.out}
    summary = pipeline.compare(job | {"label": "label", "workers": 0, "target": "litert-reference"})
    assert [model["metrics"]["top1"] for model in summary["models"]] == [0.8635, 0.864, 0.5495]
    assert [comparison["verdict"] for comparison in summary["comparisons"]] == ["no significant difference", "worse"]
