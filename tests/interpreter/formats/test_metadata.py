import math
import pickle
from dataclasses import replace

import numpy as np
import pytest

from interpreter import ModelError, load, save
from interpreter.formats.metadata import BoxLayout, TensorMetadata, read_metadata
from tests.support.ir_text import parse
from tests.support.metadata import boxes, image, tensor, with_metadata
from tests.support.shared import SHARED, needs_shared

TWO_OUTPUTS = "x: float32[1, 4]; a = RELU(x); b = TANH(x); return a, b"


def detector(**scores):
    inputs = [image(mean=[127.5], std=[1, 2, 4], description="pixels")]
    return with_metadata(parse(TWO_OUTPUTS), name="m", inputs=inputs, outputs=[boxes(), tensor("score", **scores)])


def calibration(text, **options):
    return read_metadata(detector(calibration=text, **options)).outputs[1].calibration


@pytest.mark.parametrize("suffix", [".tflite", ".circle"])
def test_all_of_it_survives_a_file_and_a_pickle(tmp_path, suffix):
    module = detector(labels=["cat", "", "dög"], translations=[["Katze"]], score_threshold=0.25, calibration="1,2,3")
    save(module, tmp_path / f"m{suffix}")
    found = read_metadata(load(tmp_path / f"m{suffix}"))
    assert found.inputs == (TensorMetadata("image", "pixels", "image", "rgb", (127.5,), (1, 2, 4)),)
    assert (found.name, found.outputs[0].box) == ("m", BoxLayout((1, 0, 3, 2), "boundaries", "ratio"))
    assert (found.outputs[1].labels, found.outputs[1].score_threshold) == (("cat", "", "dög"), 0.25)
    assert {pickle.loads(pickle.dumps(found))} == {found}


def test_none_and_nothing_of_the_tensors():
    assert read_metadata(parse(TWO_OUTPUTS)) is None
    assert read_metadata(with_metadata(parse(TWO_OUTPUTS))).outputs == ()


@pytest.mark.parametrize("file", [b"a\nb c", b"a\nb c\n", b"\xef\xbb\xbfa\r\nb c\r\n"])
def test_labels_as_editors_save_them(file):
    assert read_metadata(detector(labels=file, value_labels=True)).outputs[1].labels == ("a", "b c")


@pytest.mark.parametrize(
    ("transformation", "g"),
    [("identity", float), ("log", math.log), ("inverse_logistic", lambda x: math.log(x / (1 - x)))],
)
def test_calibration_follows_its_definition(transformation, g):
    calibrate = calibration("0.9,2,-1\r\n\r\n0.5,3,0.5,0.25\r\n", transformation=transformation, default_score=0.125)
    first = [0.9 / (1 + math.exp(1 - 2 * g(x))) for x in (0.75, 0.25)]
    expected = [[first[0], 0.125, 0.5 / (1 + math.exp(-3 * g(0.75) - 0.5))], [first[1], 0.125, 0.125]]
    np.testing.assert_allclose(calibrate([[0.75] * 3, [0.25] * 3]), expected, rtol=1e-6)
    np.testing.assert_allclose(calibrate([0.75] * 3, classes=[2.0, 1.0, 0.0]), expected[0][::-1], rtol=1e-6)


def test_calibration_at_the_ends_and_of_other_classes():
    calibrate = calibration("1,0.01,0\n1,0.01,0\n", transformation="inverse_logistic")
    odds = 0.5e-16**0.01  # the mirrored logarithm of 0 is that of half its bound
    np.testing.assert_allclose(calibrate([0, 1]), [odds / (1 + odds), 1 / (1 + odds)], rtol=1e-6)
    for arguments in ([[0.5]], [[0.5] * 4], [[0.5], [3]], [[0.5], [-1]]):
        with pytest.raises(ModelError, match="calibration has 3 lines"):
            calibrate(*arguments)


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (replace(detector(labels=["a"]), attachments={}), "'file0.txt', which is not attached"),
        (replace(detector(), metadata={"TFLITE_METADATA": b""}), "not M001"),
        (replace(detector(), metadata={"TFLITE_METADATA": detector().metadata["TFLITE_METADATA"][:60]}), "truncated"),
        (with_metadata(parse(TWO_OUTPUTS), outputs=[tensor()]), "describes 1 outputs, but the model has 2"),
        (with_metadata(parse(TWO_OUTPUTS), outputs=[boxes(index=(0, 0, 1, 2)), tensor()]), "index of its boxes"),
        (detector(mean=[0], std=[0]), "std of zero"),
        (detector(mean=[math.nan], std=[1]), "mean or std of nan"),
        *((detector(calibration=f"1,1,1\n{line}"), "line 2 of") for line in ("1,2", "1;2;3", "-1,2,3", "1,2,3,4,5")),
    ],
)
def test_damage_is_named(module, cause):
    with pytest.raises(ModelError, match=cause):
        read_metadata(module)


def test_any_damage_is_read_or_refused(rng):
    module = detector(labels=["a"], calibration="1,2,3,0.5", score_threshold=0.5)
    sound, refused = np.frombuffer(module.metadata["TFLITE_METADATA"], np.uint8), 0
    for _ in range(1500):
        content = sound.copy()
        content[rng.integers(0, len(sound), 2)] = rng.choice([0, 1, 128, 255, rng.integers(256)], 2)
        cut = rng.integers(len(sound)) if rng.random() < 0.1 else None
        try:
            read_metadata(replace(module, metadata={"TFLITE_METADATA": content[:cut].tobytes()}))
        except ModelError:
            refused += 1
    assert 300 < refused < 1400


@needs_shared
def test_published_models():
    def of(name):
        return read_metadata(load(SHARED / "models" / f"{name}.tflite"))

    mobilenet, ssd, yamnet = map(of, ("mobilenet_v1_025_224_f32", "ssd_mobilenet_v1_coco_uint8", "yamnet_int8"))
    assert (mobilenet.inputs[0].mean, mobilenet.inputs[0].std) == ((127.5,), (127.5,))
    assert (len(mobilenet.outputs[0].labels), mobilenet.outputs[0].labels[1]) == (1001, "tench")
    assert (ssd.outputs[0].box.index, ssd.outputs[1].labels[0]) == ((1, 0, 3, 2), "person")
    assert (yamnet.inputs[0].content, len(yamnet.outputs[0].labels)) == ("audio", 521)
