import numpy as np
import pyarrow as pa
import pytest

from pipeline import JobRefused
from tests.support.feeding import encode, feed, lists, tensor

REAL = tensor((1, 4))
UNIT = tensor((1, 4), "int8", scale=1 / 255, zero_point=-128)
HALVES = tensor((1, 4), "int8", scale=0.5, zero_point=10)
QUARTERS = tensor((1, 4), "int8", scale=0.25, zero_point=0)
CODES = np.array([-20, 0, 10, 50], np.int8)


def table(values, dtype=None):
    return pa.table({"v": lists([np.array(values, dtype)])})


def first_rows(fed):
    return [inputs["x"][0].ravel().tolist() for inputs in fed.models]


def test_real_values_are_quantized_and_clipping_is_counted(model):
    fed = feed(model(x=UNIT), table([0, 0.25, 1, 1.2]))
    assert first_rows(fed) == [[-128, -64, 127, 127]]
    [[entry]] = fed.described
    assert (entry["values"], entry["clipped"], entry["clipped_share"]) == ("real", 1, 0.25)


def test_heavy_clipping_suggests_the_missing_normalization(model):
    path, pixels = model(x=UNIT), table([0, 64, 128, 255], np.uint8)
    fed = feed(path, pixels)
    [warning] = fed.binding.warnings(fed.tally)
    assert warning.startswith("75.0% of the values of column 'v' were clipped to the range 0 to 1")
    assert warning.endswith("try --std 255")
    fed = feed(path, pixels, std=255)
    assert first_rows(fed) == [[-128, -64, 0, 127]]
    assert not fed.binding.warnings(fed.tally)


def test_the_models_own_type_is_codes_unless_the_user_says_otherwise(model):
    path = model(x=HALVES)
    assert first_rows(fed := feed(path, table(CODES))) == [CODES.tolist()]
    assert fed.described[0][0]["values"] == "codes"
    assert first_rows(feed(path, table(CODES), input_values="real")) == [[-30, 10, 30, 110]]


def test_wider_integers_are_real_but_suspected(model):
    path, wide = model(x=HALVES), table(CODES, np.int64)
    fed = feed(path, wide)
    assert first_rows(fed) == [[-30, 10, 30, 110]]
    assert "looks like int8 codes" in fed.binding.open_questions[0]
    fed = feed(path, wide, input_values="codes")
    assert first_rows(fed) == [CODES.tolist()]
    assert not fed.binding.open_questions


def test_bytes_are_never_wrapped_into_int8(model):
    pixels = table([0, 127, 128, 255], np.uint8)
    assert first_rows(feed(model(x=tensor((1, 4), "int8", scale=1, zero_point=-128)), pixels)) == [[-128, -1, 0, 127]]
    for path, keys in [(model(x=tensor((1, 4), "int8")), {}), (model(x=UNIT), {"input_values": "codes"})]:
        with pytest.raises(JobRefused, match="has the value 128, which an input of int8 cannot hold"):
            feed(path, pixels, **keys)


@pytest.mark.parametrize(("dtype", "bad"), [("int32", 1.5), ("int32", 2.0**31), ("int64", 2.0**63), ("bool", 2.0)])
def test_a_float_is_never_truncated(model, dtype, bad):
    fed = feed(model(x=tensor((1,), dtype)), pa.table({"v": [1.0, bad, 0.0, np.nan]}))
    assert fed.x.tolist() == [1, 0]
    assert list(fed.errors) == [1, 3]


def test_nan_has_no_code(model):
    fed = feed(model(x=UNIT), pa.table({"v": [[0, 0, 0, np.inf], [0, np.nan, 0, 0]]}))
    assert first_rows(fed) == [[-128, -128, -128, 127]]
    assert "NaN" in fed.errors[1]


def test_complex_inputs_take_pairs(model):
    fed = feed(model(x=tensor((1, 2), "complex64")), pa.table({"v": [[[1, 2], [3, 4]]]}))
    assert first_rows(fed) == [[1 + 2j, 3 + 4j]]


@pytest.mark.parametrize("data", [table(CODES), pa.table({"v": [CODES.tobytes()]})], ids=["lists", "raw"])
def test_one_models_codes_are_dequantized_for_the_others(model, data):
    wide = tensor((1, 4), "int16", scale=0.125)
    fed = feed([model(x=REAL), model(x=HALVES), model(x=wide), model(x=HALVES)], data)
    assert first_rows(fed) == [[-15, -5, 0, 20], CODES.tolist(), [-120, -40, 0, 160], CODES.tolist()]
    assert {entries[0]["codes_of"] for entries in fed.described} == {"m1", "m3"}


def test_codes_that_two_models_could_claim_need_an_owner(model):
    models = [model(x=HALVES), model(x=QUARTERS), model(x=REAL)]
    with pytest.raises(JobRefused, match=r"codes of m0 \(scale=0.5 zero=10\) or of m1 .*--codes-of"):
        feed(models, table(CODES))
    assert first_rows(feed(models, table(CODES), codes_of="m0")) == [
        CODES.tolist(),
        [-60, -20, 0, 80],
        [-15, -5, 0, 20],
    ]
    assert first_rows(feed(models, table(CODES), codes_of="m1"))[0] == [0, 10, 15, 35]
    assert first_rows(feed(models, table(CODES), input_values="real"))[2] == CODES.tolist()
    for name, message in [("other", "the models are m0, m1, m2"), ("m2", "no quantized input")]:
        with pytest.raises(JobRefused, match=message):
            feed(models, table(CODES), codes_of=name)


def test_pixels_are_a_uint8_models_codes_and_a_normalized_model_takes_them_as_they_are(model):
    image = pa.table({"v": [encode(np.array([[0, 64], [128, 255]], np.uint8))]})
    real = tensor((1, 2, 2, 1))
    models = [model(x=tensor((1, 2, 2, 1), "uint8", scale=1 / 128, zero_point=128)), model(x=real)]
    fed = feed([*models, {"path": model(x=real), "mean": 64, "std": 64}], image)
    assert first_rows(fed) == [[0, 64, 128, 255], [-1, -0.5, 0, 127 / 128], [-1, 0, 1, 191 / 64]]


def test_values_that_quantizing_flattens_refuse_the_job(model):
    takes_pixels, pixels = model(x=tensor((1, 64), "int8", scale=1.0, zero_point=-128)), np.arange(64.0) * 4
    [refusal] = feed(takes_pixels, table(pixels), std=255).binding.open_questions
    assert "span at most 3 codes of the input 'x' of m0, which covers 0 to 255" in refusal
    assert not feed(takes_pixels, table(pixels), std=255, input_values="real").binding.open_questions
    assert not feed(takes_pixels, table(pixels)).binding.open_questions
    assert not feed(takes_pixels, table(pixels > 9, float)).binding.open_questions
