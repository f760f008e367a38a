import numpy as np
import pytest

from tests.support.rewrites import leaves, rewrites

EVERY_CODE = [np.arange(-128, 128, dtype=np.int8)[None]]


def test_identity_conversions_go():
    rewrites("remove_identity_conversions", "x: int32[2]; a = CAST(x); y = NEG(a); return y", "y = NEG(x)\nreturn y")
    before = "x: int8[256](0.1, 3); a = QUANTIZE(x); y: float32 = DEQUANTIZE(a); return y"
    rewrites("remove_identity_conversions", before, "y = DEQUANTIZE(x)\nreturn y", rows=EVERY_CODE)


def test_a_requantization_stays():
    leaves("remove_identity_conversions", "x: int8[2](0.1); a: int8(0.1, 1) = QUANTIZE(x); y = RELU(a); return y")


CASTS = "x: {}[4]; a: {} = CAST(x); b: {} = CAST(a); y = ADD(b, b); return y"


def test_casts_merge():
    rewrites("merge_casts", CASTS.format("int8", "int32", "float32"), "b = CAST(x)\ny = ADD(b, b)\nreturn y")
    rewrites("merge_casts", CASTS.format("int32", "int64", "int32"), "y = ADD(x, x)\nreturn y")


@pytest.mark.parametrize(
    "types",
    [
        "float32 int32 float32",
        "int32 float32 int32",
        "int64 float64 int64",
        "float32 float16 float32",
        "int32 bool int32",
    ],
)
def test_a_cast_that_loses_something_stays(types):
    leaves("merge_casts", CASTS.format(*types.split()))


THERE_AND_BACK = "x: int8[256](0.1, 3); a: {}(x); b: int8({}) = QUANTIZE(a); y: float32 = DEQUANTIZE(b); return y"


@pytest.mark.parametrize("there", ["float32 = DEQUANTIZE", "uint8(0.1, 131) = QUANTIZE"])
def test_a_round_trip_without_loss_goes(there):
    rewrites(
        "merge_quantizations", THERE_AND_BACK.format(there, "0.1, 3"), "y = DEQUANTIZE(x)\nreturn y", rows=EVERY_CODE
    )


def test_quantizing_then_changing_the_sign_is_one_step():
    before = "x: float32[64]; a: uint8(0.01, 100) = QUANTIZE(x); y: int8(0.01, -28) = QUANTIZE(a); return y"
    rewrites("merge_quantizations", before, "y = QUANTIZE(x)\nreturn y")


@pytest.mark.parametrize(
    ("there", "back"),
    [("float32 = DEQUANTIZE", "0.2, 3"), ("int8(0.2, 3) = QUANTIZE", "0.1, 3"), ("uint8(0.1, 3) = QUANTIZE", "0.1, 3")],
)
def test_a_round_trip_that_rounds_or_clips_stays(there, back):
    leaves("merge_quantizations", THERE_AND_BACK.format(there, back))
