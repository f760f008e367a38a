"""A departure is reported where a runtime, run live, differs or fails; and its near miss agrees and is not reported."""

from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

from interpreter import Interpreter, infer_shapes, load, optimize, save, summarize
from interpreter.formats.dialect import TFLITE
from interpreter.formats.writer import write_module
from interpreter.ir import DType, Quantization, Signature, Value
from interpreter.targets import TARGETS, with_target
from tests.support.builder import Builder
from tests.support.ir_text import parse
from tests.support.isolated import in_runtime
from tests.support.micro import needs_micro
from tests.support.oracle import assert_matches_litert, assert_same_outputs, litert_rows, random_rows, run
from tests.support.recurrent import Layers, LstmForm
from tests.support.rewrites import UNIT_STRIDES, litert_rows_after_saving, saved

IMAGE = "x: float32[1, 4, 4, 4]; y = "
IN_FLOAT, REFUSED = "here it runs in float", "has no kernel for"
REFERENCE = "litert-reference"
CASES = [
    # What is reported; a model, with {} for the part that departs and for its near miss.
    ("matmul_by_channel", "x: int8[2, 8](0.1); y: int8(0.2) = BATCH_MATMUL(x, int8[8, 3]({}))", "K, 0, 1", "0.01"),
    ("matmul_batch_axes", "x: float32[{0}, 3, 2, 8]; y = BATCH_MATMUL(x, int8[{0}, 3, 8, 3](0.1))", "2", "1"),
    ("mixed_product", "x: int8[2, 8](0.1); y: {}(0.2) = FULLY_CONNECTED(x, int8[3, 8](0.01), None)", "int16", "int8"),
    (
        "computed_filter",
        "x: int16[1, 3, 3, 2](0.01); w: {}[3, 1, 1, 2](0.01); y: int16(9) = CONV_2D(x, w, int64[3](1e-4), **S)",
        *("int16", "int8"),
    ),
    ("packed_filter", IMAGE + "CONV_2D(x, {}[3, 2, 2, 4](K), float32[3], **S)", "int2", "int4"),
    (
        "depthwise_with_one_scale",
        IMAGE + "DEPTHWISE_CONV_2D(x, int8[1, 2, 2, 4]({}), float32[4], **S)",
        *("0.1", "[*K, 1], 0, 3"),
    ),
    ("offset_filter", IMAGE + "CONV_2D(x, int8[3, 2, 2, 4](0.1, {}), float32[3], **S)", "9", "0"),
    ("blocks_as_zeros", "x: float32[4, 32]; v: float32 = DEQUANTIZE({}); y = ADD(x, v)", "B", "int4[4, 32](0.1)"),
    ("gather_to_floats", "x: int8[3, 4](0.1, 5); y: {} = GATHER(x, [1, 2])", "float32", "int8(0.1, 5)"),
    ("negated_codes", "x: int8[9](0.1, {}); y = NEG(x)", "5", "0"),
    (
        "offset_table",
        "x: float32[2, 4]; v: float32 = EMBEDDING_LOOKUP([1, 2], int8[3, 4](K, {})); y = ADD(x, v)",
        *("[0, 5, 5]", "0"),
    ),
    (
        "packed_table",
        "x: float32[2, {0}]; v: float32 = EMBEDDING_LOOKUP([1, 2], int4[3, {0}](K)); y = ADD(x, v)",
        *("5", "6"),
    ),
    ("quantized_quotient", "x: int8[64](0.1); y: int8(90) = {}(x, int8[1](0.1))", "DIV", "ADD"),
    ("wide_alpha", "x: int16[1, 64](0.01); y = PRELU(x, {}[64](0.01))", "int16", "int8"),
    ("coarse_comparison", "x: int8[64]({0}); z: int8[64]({0}); y: bool = LESS(x, z)", "30", "0.3"),
    ("plain_narrow_integers", "x: {}[2, 9]; y = MEAN(x, [1])", "int8", "int32"),
    ("missing_scale", "x: uint8[9]{}; y: uint8(0.1, 5) = CONCATENATION(x, x)", "", "(0.2, 3)"),
    ("overflow", "x: int8[4, 8](0.1); y: int8({}) = FULLY_CONNECTED(x, int8[3, 8](0.1), None)", "3e-35", "0.1"),
    (
        "narrow_window",
        IMAGE + "LOCAL_RESPONSE_NORMALIZATION(x, radius={}, bias=1.0, alpha=1.0, beta=0.5)",
        *("1", "4"),
    ),
    ("long_softmax", "x: int8[1, {}](0.001); y: int8(1 / 256, -128) = SOFTMAX(x, beta=1.0)", "2000", "400"),
    ("stray_zero_point", "x: int8[64](0.05, {}); z: int8[64](0.05); y: bool = LESS(x, z)", "-16252935", "-7"),
    ("vanishing_scale", "x: int16[64]({}); y: int16(2**-15) = LOGISTIC(x)", "4e-33", "1e-4"),
    ("unseeded", "x: float32[9]; v: float32 = RANDOM_UNIFORM([9], seed={}); y = ADD(x, v)", "0", "1"),
    ("shrunk_backwards", "x: int32[4, 3]; y = STRIDED_SLICE(x, [2], [3], [{}], shrink_axis_mask=1)", "-1", "1"),
    (
        IN_FLOAT,
        "x: uint8[1, 4, 4, 2](0.1); y: uint8({}) = MAX_POOL_2D(x, filter_height=2, filter_width=2, **S)",
        *("0.3", "0.1"),
    ),
    (IN_FLOAT, "x: int8[1, 2, 2, 2](0.1); y: int8({}) = RESIZE_BILINEAR(x, [3, 3])", "0.3", "0.1"),
    (IN_FLOAT, "x: int16[9](0.1); z: int16[9]({}); y = CONCATENATION(x, z)", "0.3", "0.1"),
    (IN_FLOAT, "x: int8[9](0.1); z: int8[9]({}); y = MAXIMUM(x, z)", "0.3", "0.1"),
    (IN_FLOAT, "x: int16[64](0.1); z: int16[64]({}); y: bool = LESS(x, z)", "0.7", "0.1"),
    (IN_FLOAT, "x: uint8[1, 4](0.01); y: uint8(1 / {}) = SOFTMAX(x, beta=1.0)", "200", "256"),
    (REFUSED, "x: float32[9]; y = FAKE_QUANT(x, min=-1.0, max=1.0, num_bits=8, narrow_range={})", "True", "False"),
    (REFUSED, "x: float32[1, 32]; y = FULLY_CONNECTED(x, {}, None)", "B", "int4[4, 32](0.1)"),
    (REFUSED, "x: int16[9](0.1); y: {}(0.1) = QUANTIZE(x)", "uint8", "int8"),
    (REFUSED, "x: {}[9]; y = RELU6(x)", "float16", "float32"),
    (REFUSED, "x: float32[2, 3]; y = MEAN(x, np.{}([1]))", "int64", "int32"),
    (REFUSED, "x: int8[9](0.1); y: int8(1 / {}, -128) = LOGISTIC(x)", "255", "256"),
    (REFUSED, "x: int8[1, 2, 2, 2](0.1); y = CONV_2D(x, int8[3, 1, 1, 2](0.01, {}), int32[3](0.001), **S)", "3", "0"),
]
MICRO_CASES = [
    ("one_scale", "x: float32[3, 4]; v: float32 = DEQUANTIZE(int8[3, 4]({})); y = ADD(x, v)", "K", "0.1"),
    ("padding_code", "x: int8[1, 2, 2, 1](0.1, {}); y = SPACE_TO_BATCH_ND(x, [2, 2], [[1, 1], [1, 1]])", "5", "0"),
    ("unscaled_relu6", "x: int8[64](0.1); y: int8({}) = RELU6(x)", "0.05", "0.1"),
    (
        "narrow_bias",
        "x: int16[1, 2, 2, 2](0.01); y: int16(1) = "
        "TRANSPOSE_CONV([1, 2, 2, 3], int8[3, 1, 1, 2](0.01), x, {}[3](1e-4), **S)",
        *("int32", "int64"),
    ),
    ("integer_activation", "x: int32[64]; y = ADD(x, x, fused_activation_function={})", "'RELU'", "'NONE'"),
    ("odd_logistic_scale", "x: int8[64](0.1); y: int8(1 / {}, -128) = LOGISTIC(x)", "200", "256"),
    (
        "offset_weights",
        "x: int8[1, 2, 2, 2](0.1); y = CONV_2D(x, int8[3, 1, 1, 2](0.01, {}), int32[3](0.001), **S)",
        *("3", "0"),
    ),
    (REFUSED, "x: {}[9](0.1); y = ADD(x, x)", "uint8", "int8"),
    (REFUSED, "x: float32[9]; y = {}(x)", "GELU", "ELU"),
    (REFUSED, "x: float32[2, 8]; y = FULLY_CONNECTED(x, {}, None)", "int8[3, 8](0.1)", "float32[3, 8]"),
    (REFUSED, "x: int8[2, 8](0.1); y = FULLY_CONNECTED(x, int4[3, 8]({}), None)", "K", "0.1"),
    (REFUSED, "x: float32[2, 3]; y: {} = ARG_MAX(x, 1, output_type=I)", "int64", "int32"),
]
ONERT_CASES = [
    (
        "dense_with_one_scale",
        "x: uint8[2, 8](0.1); y: uint8(9) = FULLY_CONNECTED(x, uint8[3, 8]({}), None)",
        "K",
        "0.1",
    ),
    ("signed_codes", "x: {}[9, 8](0.1); y: int32 = ARG_MAX(x, 1, output_type=I)", "int8", "uint8"),
    ("gather_in_batches", "x: int32[2, 3, 4]; y = GATHER(x, [[0, 1], [2, 0]], axis=1, batch_dims={})", "1", "0"),
    (
        "resized_edges",
        "x: int8[1, 3, 3, 4](0.1); y = RESIZE_BILINEAR(x, [7, 7], half_pixel_centers={})",
        "True",
        "False",
    ),
    ("grouped", "x: float32[1, 3, 3, 4]; y = CONV_2D(x, float32[4, 2, 2, {}], float32[4], **S)", "2", "4"),
    ("wrapped_sums", "x: {}; y = SUM(x, [1])", "uint8[4, 9](0.1)", "int32[4, 9]"),
    (REFUSED, "x: {}; y = TRANSPOSE(x, [1, 0])", "int16[2, 3](0.1)", "int32[2, 3]"),
]


def lstm(kind, form=None, by_channel=False, **options):
    b = Layers(np.random.default_rng(0), kind)
    operands = b.lstm_operands(form := form or LstmForm(), 1, 3)
    if by_channel:
        operands[1].type = replace(operands[1].type, quantization=Quantization([0.001, 0.002, 0.003, 0.004]))
    return b.finish(b.lstm(b.signal(1, 3), operands, **options))


def two_way_rnn(time_major):
    b = Layers(np.random.default_rng(0))
    return b.finish(*b.bidirectional_rnn(b.signal(2, 2, 3), 2, (4, 4), merge_outputs=True, time_major=time_major))


RECURRENT = {
    "lstm_without_activation": lambda on: lstm("float", fused_activation_function="NONE" if on else "TANH"),
    "recurrent_weights": lambda on: lstm("integer", by_channel=on),
    "bidirectional": lambda on: two_way_rnn(time_major=not on),
    "wide_peepholes": lambda on: lstm("integer", LstmForm(projection=6 if on else 3, peephole=True)),
}


def model(text, part):
    blocks = Value.constant("b", np.full((4, 32), 3), DType.INT4, Quantization(np.ones((4, 1)), block_size=32))
    return parse(f"{text.format(part)}; return y", S=UNIT_STRIDES, K=[0.01, 0.02, 0.03], B=blocks, I=DType.INT32)


FAULTS = {fault.name: fault for target in TARGETS.values() for fault in target.faults}
NOT_SHOWN_LIVE = {
    "unfit_for_xnnpack",
    "huge_bias",
    "huge_padding",
    "stated_shape",
    "rope_tables",
    "gru_options",
    "split_integers",
}


def sentence(name):
    return FAULTS[name].there if name in FAULTS else name


def outcomes(runtime, target, modules):
    """For each module: its departures, and whether the runtime gives our results."""
    cases = [(module, random_rows(module, 2, np.random.default_rng(1))) for module in map(infer_shapes, modules)]
    for (module, rows), theirs in zip(cases, in_runtime(runtime, cases)):
        interpreter = Interpreter(module, "numpy", target=target)
        try:
            assert not isinstance(theirs, str)
            assert_same_outputs(run(interpreter, rows), theirs)
        except AssertionError:
            yield interpreter.departures, False
        else:
            yield interpreter.departures, True


@pytest.mark.parametrize(
    ("runtime", "target", "cases"),
    [
        (REFERENCE, REFERENCE, CASES),
        pytest.param("tflite-micro", "tflite-micro", MICRO_CASES, marks=needs_micro),
        pytest.param("onert", "one", ONERT_CASES, marks=pytest.mark.skipif(not find_spec("onert"), reason="no onert")),
    ],
    ids=[REFERENCE, "tflite-micro", "onert"],
)
def test_a_departure_is_real_and_reported_and_its_near_miss_is_neither(runtime, target, cases):
    found = list(outcomes(runtime, target, [model(text, part) for _, text, *parts in cases for part in parts]))
    for (name, text, *_), (departures, agrees), near_miss in zip(cases, found[::2], found[1::2]):
        assert not agrees, text
        assert [sentence(name) in line for line in departures] == [True], text
        assert near_miss == ([], True), text


@pytest.mark.parametrize("target", ["litert", pytest.param("tflite-micro", marks=needs_micro)])
def test_the_faults_of_the_reference_are_told_of_other_runtimes_wherever_they_hold(target):
    texts = [(text, part) for _, text, *parts in CASES for part in parts]
    found = outcomes(target, target, [model(*text) for text in texts])
    assert [text for text, (departures, agrees) in zip(texts, found) if not (departures or agrees)] == []


@pytest.mark.parametrize("name", ["narrow_window", "long_softmax"])
def test_the_default_kernels_are_not_blamed_for_a_fault_of_the_reference(name):
    departing = next(model(text, part) for case, text, part, _ in CASES if case == name)
    assert list(outcomes("litert", "litert", [departing])) == [([], True)]


def test_a_summary_has_a_line_for_each_target():
    (entry,) = summarize(model("x: uint8[9](0.1); y = DIV(x, {})", "x")).entries
    assert {name: target.outcome for name, target in entry.targets.items()} == {
        "litert": "runs wrongly",
        "litert-reference": "runs wrongly",
        "tflite-micro": "is refused",
        "one": "runs",
    }
    assert entry.departures == entry.targets["litert"].reasons
    assert entry.departures[0].startswith("operator 0 DIV 'y': ")


def test_every_fault_has_a_case():
    shown = {name for name, *_ in (*CASES, *MICRO_CASES, *ONERT_CASES)}
    assert FAULTS.keys() - shown - RECURRENT.keys() == NOT_SHOWN_LIVE


@pytest.mark.parametrize(
    ("node", "unfit", "fit"),
    [
        ("FULLY_CONNECTED(x, int8[3, 8](0.1, {}), None)", "5", "0"),
        ("FULLY_CONNECTED(x, int8[3, 8]([0.1, 0.2, {}]), None)", "0", "0.3"),
        ("BATCH_MATMUL(x, int8[8, 3](0.1, {}))", "5", "0"),
    ],
)
def test_weights_that_xnnpack_refuses_are_reported_in_its_mode(node, unfit, fit, rng):
    refused, sound = (model(f"x: float32[2, 8]; y: float32[2, 3] = {node}", part) for part in (unfit, fit))
    (line,) = Interpreter(refused, "numpy", target="litert").departures
    assert sentence("unfit_for_xnnpack") in line
    assert "XNNPACK" not in str(Interpreter(refused, "numpy", target=REFERENCE).departures)
    with pytest.raises(RuntimeError):
        litert_rows(refused, random_rows(refused, 1, rng), OpResolverType.AUTO)
    assert Interpreter(sound, "numpy").departures == []


@pytest.mark.parametrize("name", RECURRENT)
def test_a_recurrent_departure_is_reported(name, rng):
    """Most of these overrun LiteRT's buffers, so only their near misses run there."""
    (line,) = Interpreter(RECURRENT[name](True), "numpy").departures
    assert sentence(name) in line
    sound = RECURRENT[name](False)
    assert Interpreter(sound, "numpy").departures == []
    assert_matches_litert(sound, random_rows(sound, 2, rng))


def test_a_departure_is_found_behind_a_shape_that_the_data_decides_and_in_a_branch():
    b = Builder()
    x = b.op("RESHAPE", b.input((16,), "int8", scale=0.1), b.input((2,), "int32"), out=b.tensor((), "int8", scale=0.1))
    inner = model(*CASES[0][1:3]).graphs[0]
    results = [b.op("BATCH_MATMUL", x, b.constant(np.ones((8, 2)), "int8", scale=[1, 2], axis=1))]
    results.append(
        b.op("IF", b.input((), "bool"), x, then_subgraph=inner, else_subgraph=inner, out=b.tensor((), "int8"))
    )
    (line,) = Interpreter(b.finish(*results), "numpy").departures
    assert f"and 1 more: LiteRT {sentence('matmul_by_channel')}" in line


def test_the_arithmetic_is_named():
    assert Interpreter(model("x: float32[{}]; y = RELU(x)", 1), weight_mode="weight-only").arithmetic == {
        "target": "litert",
        "reference": f"LiteRT {version('ai-edge-litert')} with XNNPACK, on x86-64",
        "weight_mode": "weight-only",
        "fake_quantize": False,
    }


@pytest.mark.parametrize(
    ("text", "suffix", "target"),
    [
        ("x: float32[9]; y = RELU(x)", ".tflite", "litert"),
        ("x: float32[9]; y = RELU(x)", ".circle", "one"),
        ("x: float32[9]; y = CEIL(x)", ".circle", "litert"),
        ("x: int16[2, 8](0.1); y = FULLY_CONNECTED(x, int16[3, 8](K), None)", ".circle", "one"),
    ],
)
def test_the_default_target_is_the_formats_unless_only_another_runs_it(text, suffix, target):
    assert Interpreter(saved(model(text, ""), suffix), "numpy").target == target


def test_an_unknown_target_is_refused():
    with pytest.raises(ValueError, match="target must be one of litert, "):
        with_target(model("x: float32[9]; y = RELU(x)", ""), "tflite")


def test_fake_quantization_is_held_to_what_one_would_run_in_its_place():
    module = saved(model("x: int16[2, 8](0.1); y = FULLY_CONNECTED(x, int16[3, 8](K), None)", ""), ".circle")
    assert Interpreter(module).departures and not Interpreter(module, fake_quantize=True).departures


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("scale", [3e-35, 1e-20, 7e-13, 2e-11, 1e-8, 1e-7])
@pytest.mark.parametrize(
    "text",
    [
        "x: uint8[64](0.1, 128); z: uint8[64](0.02, 3); y: uint8({}, 7) = MUL(x, z)",
        "x: int16[64](0.1); z: int16[64](0.02); y: int16({}) = MUL(x, z)",
        "x: int8[8, 8](0.1, 3); y: int8({}) = MEAN(x, [1])",
        "x: int8[8, 8](0.1, 3); y: int8({}) = BATCH_MATMUL(x, int8[8, 3](0.1))",
        "x: int8[64](0.1, 3); y: int8({}) = QUANTIZE(x)",
        "x: int8[64](0.1, 3); y: int8({}) = LEAKY_RELU(x, alpha=0.2)",
        "x: int8[1, 4, 4, 2](0.1, 3); y: int8({}) = CONV_2D(x, int8[3, 2, 2, 2](K), int32[3](np.array(K) / 10), **S)",
        "x: int16[1, 4, 4, 2](0.1); y: int16({}) = CONV_2D(x, int8[3, 2, 2, 2](K), int64[3](np.array(K) / 10), **S)",
    ],
)
def test_scales_that_are_far_apart_give_litert_s_integers(text, scale, backend, rng):
    module = model(text, scale)
    assert_matches_litert(module, random_rows(module, 2, rng), backend=backend)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    "text",
    [
        "x: float32[2, 8]; y = FULLY_CONNECTED(x, int8[3, 8], float32[3])",
        "x: int8[1, 2, 2, 2](1.0); y: int8(0.1, 5) = CONV_2D(x, int8[3, 1, 1, 2](K), int32[3], **S)",
        "x: int8[9]; y: int8(1 / 256, -128) = LOGISTIC(x)",
        "x: uint8[9]; y: float32 = DEQUANTIZE(x)",
    ],
)
def test_codes_without_a_scale_count_as_zero(text, backend, rng):
    module = model(text, "")
    x = module.graphs[0].inputs[0]
    x.type = replace(x.type, quantization=x.type.quantization and Quantization(0))
    rows = random_rows(module, 2, rng)
    assert_same_outputs(run(load(write_module(module, TFLITE)), rows, backend), litert_rows(module, rows))


@pytest.mark.parametrize(("side", "tensor"), [("outputs", "a"), ("inputs", "a"), ("outputs", "x")])
def test_a_stale_signature_runs_is_reported_and_is_saved(side, tensor, rng):
    module = parse("x: float32[4]; a = RELU(x); y = TANH(a); return y")
    named = {"inputs": {"in": 0}, "outputs": {"out": 0}, side: {}}
    module.signatures = [Signature("serve", module.graphs[0], **named, stale={(side, "old"): tensor})]
    module, rows = load(write_module(module, TFLITE)), random_rows(module, 2, rng)
    interpreter = Interpreter(module, signature="serve")
    assert_same_outputs(run(interpreter, rows), litert_rows_after_saving(module, rows))
    assert [line.split(",")[0] for line in interpreter.departures] == [
        f"signature 'serve': its 'old' is none of the subgraph's {side}"
    ]
    assert saved(module, ".tflite").signatures[0].stale == {(side, "old"): tensor}


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_saving_to_the_same_format_keeps_what_the_file_had(case, tmp_path):
    content = write_module(model(*case[1:3]), TFLITE)
    save(optimize(load(content), "none"), tmp_path / "m.tflite")
    assert (tmp_path / "m.tflite").read_bytes() == content
