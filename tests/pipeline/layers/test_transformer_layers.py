"""What a study of layers must get right on transformers: masks, long names, repeated blocks and depth."""

import re
import tracemalloc

import numpy as np
import pytest

from pipeline.layers import probe
from pipeline.report.blocks import block_section
from pipeline.report.layer_names import layer_name
from tests.support.builder import Builder

WIDTH = 8
WEIGHTS = np.random.default_rng(0).normal(size=(3, WIDTH, WIDTH)).astype(np.float32)
LOWEST = float(np.finfo(np.float32).min)


def name_of(block, *steps):
    outer = "__main__.Classifier/models.bert.modeling_bert.BertModel_bert/models.bert.modeling_bert.Encoder_encoder"
    return "/".join([outer, f"models.bert.modeling_bert.BertLayer_{block}", *(f"torch.nn.{step}" for step in steps)])


def attention(mark, spoiled=None):
    """Three blocks, each a product whose second half is masked before a softmax."""
    b = Builder()
    x = b.input((1, WIDTH), name="x")
    shown = b.op("GREATER", b.input((1, WIDTH), name="shown"), 0.0, out=b.tensor((1, WIDTH), "bool"))
    mask = b.op("SELECT_V2", shown, 0.0, mark, out=b.tensor((1, WIDTH), name="mask"))
    for at, weights in enumerate(WEIGHTS):
        scores, turned, masked, x_next = (
            b.tensor((1, WIDTH), name=name_of(at, step)) for step in ("Linear_q", "View_v", "Add_mask", "Softmax_s")
        )
        b.op("FULLY_CONNECTED", x, weights * np.float32(1.1 if at == spoiled else 1), None, out=scores)
        b.op("ADD", b.op("RESHAPE", scores, [1, WIDTH], out=turned), mask, out=masked)
        x = b.op("SOFTMAX", masked, out=x_next, beta=1.0)
    return b.finish(x)


def study(bench, a, b):
    x = np.random.default_rng(1).normal(size=(6, WIDTH)).astype(np.float32)
    shown = np.tile(np.float32(np.arange(WIDTH) < WIDTH // 2), (6, 1))
    summary = bench.run({"a": a, "b": b}, {"x": x, "shown": shown}, layers=True)
    table = bench.table("layers.parquet")
    layers = {name: {key: column[at] for key, column in table.items()} for at, name in enumerate(table["name"])}
    return summary["layers"][0], layers, x


@pytest.mark.parametrize(("ours", "theirs"), [(-np.inf, -np.inf), (LOWEST, LOWEST), (-1e4, -1e4), (-np.inf, -100.0)])
def test_a_mask_is_no_error_and_hides_none(bench, ours, theirs):
    section, layers, x = study(bench, attention(ours), attention(theirs, spoiled=0))
    assert [layer["name"] for layer in section["worst"]] == [name_of(0, "Linear_q")]
    assert layers["mask"]["sqnr_db"] == np.inf
    masked, scores = layers[name_of(0, "Add_mask")], (x @ WEIGHTS[0].T)[:, : WIDTH // 2]
    assert [masked["sqnr_db"], masked["cosine"]] == pytest.approx([20, 1], rel=1e-4)
    assert [masked["mse"], masked["baseline_min"]] == pytest.approx([np.mean(scores**2) / 100, scores.min()], rel=1e-4)


def test_a_mask_that_the_candidate_loses_is_blamed(bench):
    section, layers, _ = study(bench, attention(-np.inf), attention(-1.0))
    assert section["worst"][0]["name"] == "mask"
    assert not any(np.isnan(layer["sqnr_db"]) for layer in layers.values())


def test_padding_with_the_lowest_code_stands_for_minus_infinity(bench):
    def model(fill, *kind, **encoding):
        b = Builder()
        x, y = b.input((1, 2), *kind, name="x", **encoding), b.tensor((1, 3), *kind, name="y", **encoding)
        return b.finish(b.op("PADV2", x, [[0, 0], [0, 1]], b.constant(fill, *kind, **encoding), out=y))

    models = {"a": model(-np.inf), "b": model(-128, "int8", scale=0.5, zero_point=-128)}
    bench.run(models, {"x": np.float32([[1, 2]])}, layers=True)
    assert [bench.table("layers.parquet")[key] for key in ("own_sqnr_db", "clipped")] == [[np.inf], [0]]


def test_the_figures_do_not_depend_on_the_stages(bench, monkeypatch):
    whole = study(bench, attention(-np.inf), attention(-np.inf, spoiled=1))[1]
    monkeypatch.setattr(probe, "_STAGE_BYTES", 1)
    assert study(bench, attention(-np.inf), attention(-np.inf, spoiled=1))[1] == whole


def test_a_reordered_tensor_has_its_sources_error_unless_the_orders_differ(bench, rng):
    def model(order, factor):
        b = Builder()
        x = b.op("MUL", b.input((2, 2, 2), name="x"), factor, out=b.tensor((2, 2, 2), name="scaled"))
        return b.finish(b.op("TRANSPOSE", x, order, out=b.tensor((2, 2, 2), name="turned")))

    def figures(order):
        models = {"a": model([1, 0, 2], 1.0), "b": model(order, 1.1)}
        bench.run(models, {"x": rng.normal(size=(4, 2, 2, 2)).astype(np.float32)}, layers=True)
        return [bench.table("layers.parquet")[key][1] for key in ("sqnr_db", "own_sqnr_db")]

    assert figures([1, 0, 2]) == pytest.approx([20, np.inf], rel=1e-4)
    assert max(figures([2, 1, 0])) < 6


def test_memory_does_not_follow_the_depth(bench):
    values, depth, b = 1 << 19, 60, Builder()
    x = b.op("TILE", b.input((1, 1), name="x"), [1, values], out=b.tensor((1, values)))
    for _ in range(depth):
        x = b.op("NEG", x)
    module = b.finish(b.op("REDUCE_MAX", x, [1], out=b.tensor((1,))))
    tracemalloc.start()
    try:
        bench.run({"a": module, "b": module}, {"x": np.ones((1, 1), np.float32)}, layers=True, passes="none")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * depth * values * 4 / 3


def test_a_short_name_keeps_its_block_and_its_layer():
    fused = f"{name_of(2, 'LayerNorm_out')};;{name_of(3, 'SelfAttention_attention', 'Linear_query')};1"
    assert layer_name(fused, 40) == "BertLayer_3/.../Linear_query;1"
    assert layer_name(fused, 52) == "BertLayer_3/SelfAttention_attention/Linear_query;1"
    keras = "model/bert/encoder/layer_11/attention/self/query/MatMul;model/bert/encoder/layer_11/attention/BiasAdd"
    assert layer_name(keras, 30) == "layer_11/.../self/query/MatMul"


def test_the_report_sums_up_the_blocks(bench):
    layers = study(bench, attention(-np.inf), attention(-np.inf, spoiled=1))[1]
    section = block_section(list(layers.values()))
    found = [(block["name"], block["layers"], block["worst"] and block["worst"]["role"]) for block in section["blocks"]]
    assert found == [("BertLayer_0", 4, None), ("BertLayer_1", 4, "Linear_q"), ("BertLayer_2", 4, None)]
    assert [block["sqnr_db"] for block in section["blocks"]] == [
        layers[name_of(at, "Softmax_s")]["sqnr_db"] for at in range(3)
    ]
    assert [(role["layers"], role["worst"]["block"]) for role in section["roles"]] == [(3, "BertLayer_1")]
    assert len(re.findall(r'class="block">BertLayer_\d', (bench.out / "report.html").read_text())) == 4


def test_numbered_layers_are_no_blocks():
    assert block_section([{"name": f"model_1/conv2d_{at}/Relu"} for at in range(9)]) is None
