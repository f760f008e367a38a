"""StableHLO, random numbers, and the custom operators that come with LiteRT."""

import struct
from functools import partial

import numpy as np

from tests.support.builder import Builder
from tests.support.control_flow import graph_of
from tests.support.examples import example
from tests.support.examples.custom import custom
from tests.support.examples.movement import row
from tests.support.oracle import random_rows

SEEDS = {"seed": 7 << 33 | 5, "seed2": -3}
MEL = {"lower_frequency_limit": 20, "upper_frequency_limit": 4000, "filterbank_channel_count": 10}


def body(op, dtype="float32"):
    return graph_of([((), dtype)] * 2, lambda b, x, y: b.op(op, x, y) if op else y)


for _op in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"):
    row(f"STABLEHLO_{_op}", (2, 3), (2, 3))
for _op in ("AND", "SHIFT_LEFT"):
    row(f"STABLEHLO_{_op}", [[5, -6], [7, 1 << 30], [0, -1]], [[3, 1], [0, 2], [9, 31]], outputs=["int32"])
row("STABLEHLO_PAD", (3, 4), (), edge_padding_low=(2, -3), edge_padding_high=(-1, 1), interior_padding=(0, 1))
row(
    "STABLEHLO_REDUCE_WINDOW",
    (4, 5),
    (),
    window_dimensions=(2, 3),
    window_strides=(1, 2),
    base_dilations=(2, 1),
    window_dilations=(1, 2),
    padding=(1, 0, 2, 1),
    body_subgraph=body("STABLEHLO_MAXIMUM"),
)
_PAIRS = [[[0, 1], [2, 0], [0, 1]], [[3, 2], [1, 1], [9, 0]], [[1, 3], [0, 0], [2, 2]]]
row(
    "STABLEHLO_GATHER",
    (4, 5, 2),
    _PAIRS,
    offset_dims=(0, 2),
    collapsed_slice_dims=(0,),
    start_index_map=(1, 0),
    index_vector_dim=1,
    slice_sizes=(1, 2, 2),
)
for _op in (None, "STABLEHLO_ADD"):
    row(
        "STABLEHLO_SCATTER",
        (4, 4),
        _PAIRS,
        (3, 2),
        name=f"stablehlo_scatter_{'add' if _op else 'update'}",
        update_window_dims=(1,),
        inserted_window_dims=(0,),
        scatter_dims_to_operand_dims=(0, 1),
        index_vector_dim=1,
        update_computation_subgraph=body(_op),
    )
row("RANDOM_UNIFORM", [[2, 3], [1, 5], [2, 3]], **SEEDS)
row("RANDOM_STANDARD_NORMAL", [[2, 3], [2, 5], [2, 3]], **SEEDS)
row("MULTINOMIAL", (2, 6), [9, 1, 9], outputs=["int64"], **SEEDS)
_TEXTS = np.array([[b"the quick brown fox jumps"], [b"one"], [b"a  b\tc"]], object)
for _all in (False, True):
    _grams = {"ngram_size": 3, "max_skip_size": 1, "include_all_ngrams": _all}
    row("SKIP_GRAM", _TEXTS, outputs=["string"], name=f"skip_gram_{_all}", **_grams)
row("CUSTOM", (50, 2), name="spectrogram", **custom("AudioSpectrogram", window_size=12, stride=5))
_POWER = np.random.default_rng(0).random((3, 1, 2, 65), np.float32)
row("CUSTOM", _POWER, [16000, 8000, 16000], name="mfcc", **custom("Mfcc", dct_coefficient_count=4, **MEL))


@example
def hadamard(rng):
    b = Builder()
    options = custom("aeq.hadamard_rotation", hadamard_size=8, random_binary_vector=[1] * 8)
    module = b.finish(b.op("CUSTOM", b.input((2, 3, 16)), **options))
    return module, random_rows(module, 3, rng)


def mediapipe(code, *numbers):
    return {"code": code, "data": struct.pack(f"<{len(numbers)}i", *numbers)}


def transposed_with_bias(rng, padding=1, kernel=(2, 2), strides=(2, 2), size=(8, 6)):
    b = Builder()
    weights, bias = rng.normal(size=(3, *kernel, 2)).astype("f4"), rng.normal(size=3).astype("f4")
    options = mediapipe("Convolution2DTransposeBias", padding, *strides[::-1])
    module = b.finish(b.op("CUSTOM", b.input((1, 4, 3, 2)), weights, bias, out=b.tensor((1, *size, 3)), **options))
    return module, random_rows(module, 3, rng)


@example
def mediapipe_transposed_convolution(rng):
    return transposed_with_bias(rng)


@example
def mediapipe_pool_and_unpool(rng):
    b = Builder()
    window = (2, 3, 2, 3, 2, 0, 0, 0, 0, 0)  # VALID, the strides, the sizes, and what a runtime fills in
    pooled = [b.tensor((1, 2, 2, 5)), b.tensor((1, 2, 2, 5))]
    b.op("CUSTOM", b.input((1, 4, 6, 5)), out=pooled, **mediapipe("MaxPoolingWithArgmax2D", *window))
    spread = b.op("CUSTOM", *pooled, out=b.tensor((1, 4, 6, 5)), **mediapipe("MaxUnpooling2D", *window))
    module = b.finish(spread, pooled[0])
    return module, random_rows(module, 3, rng)


@example
def numeric_verify(rng):
    b = Builder()
    codes, floats = b.input((5,), "int8", scale=0.1, zero_point=3), b.input((5,))
    module = b.finish(b.op("CUSTOM", codes, floats, out=b.tensor((5,)), **custom("NumericVerify", tolerance=5.0)))
    return module, random_rows(module, 3, rng)


def _random_bits(algorithm, words, dtype, rng):
    b = Builder()
    results = [b.tensor((words,), "uint64"), b.tensor((3, 3), dtype)]
    b.op("STABLEHLO_RNG_BIT_GENERATOR", b.input((words,), "uint64"), out=results, algorithm=algorithm)
    return b.finish(*results), [rng.integers(0, 2**64, (3, words), np.uint64)]


for _form in [(0, 2, "uint32"), (1, 3, "int64"), (2, 2, "uint32")]:
    example(partial(_random_bits, *_form), f"random_bits_{_form[0]}")
