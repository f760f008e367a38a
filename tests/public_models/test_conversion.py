"""Real models through the passes and both formats, judged by LiteRT and onert."""

import importlib.util
import subprocess
import sys

import numpy as np
import pytest

from interpreter import Interpreter, UnsupportedError, load, optimize, save
from tests.support.oracle import assert_same_outputs, litert_rows, run
from tests.support.rewrites import assert_same_bits, litert_rows_after_saving, saved
from tests.support.sample_inputs import sample_rows
from tests.support.shared import SHARED, needs_shared

pytestmark = needs_shared
NETWORK_TOLERANCE = 1e-4
REJECTED_BY_LITERT = {"audio_frontend_custom_ops", "person_detect_int8", "qwen_fc_int4_blockwise"}
ONLY_IN_CIRCLE = "channel-wise uint8 weights|int16 activations with u?int(8|16) weights"
REFUSED = {
    *(f"q_i16_{name}" for name in ("conv2d", "depthwise", "linear", "net_cnn", "net_mlp", "w8_linear")),
    *(f"q_u8_{name}" for name in ("conv2d", "depthwise", "linear", "net_cnn", "net_mlp", "transposed_conv")),
}
ONERT = """
import sys, numpy, onert
model, sample = sys.argv[1:]
numpy.save(sample, onert.infer.session(model, "cpu").infer([numpy.load(sample)])[0])
"""


def models(*patterns):
    """Each pattern comes with a step, by which its files are sampled."""
    found = [path for pattern, step in patterns for path in sorted(SHARED.glob(pattern))[::step]]
    paths = [path for path in dict.fromkeys(found) if path.stem not in REJECTED_BY_LITERT]
    return pytest.mark.parametrize("path", paths, ids=[path.stem for path in paths])


def rows_for(path, module, rng):
    if not path.with_suffix(".npz").exists():
        return sample_rows(Interpreter(module, "numpy", "none").inputs, 1, rng)
    with np.load(path.with_suffix(".npz")) as case:
        return [case[f"in{position}"][:2] for position in range(len(module.graphs[0].inputs))]


@models(("models/*.tflite", 2), ("conformance/net_*.tflite", 1), ("conformance/*.tflite", 8))
def test_a_tflite_model_survives_all_passes_and_both_formats(path, rng):
    module = load(path)
    rows, converted = rows_for(path, module, rng), saved(optimize(module, "all"), ".circle")
    assert_same_outputs(litert_rows_after_saving(converted, rows), litert_rows(path, rows), NETWORK_TOLERANCE)


@models(("conformance_circle/*.circle", 1))
def test_litert_runs_a_converted_circle_model_unless_it_is_refused(path, rng):
    module = load(path)
    rows = rows_for(path, module, rng)
    expected = run(module, rows)
    assert_same_bits(run(module, rows, passes="exact"), expected)
    if path.stem in REFUSED:
        with pytest.raises(UnsupportedError, match=ONLY_IN_CIRCLE):
            saved(module, ".tflite")
        return
    for version in module, optimize(module, "all"):
        assert_same_outputs(litert_rows_after_saving(version, rows), expected, NETWORK_TOLERANCE)


def test_a_detector_keeps_its_labels():
    module = load(SHARED / "models" / "ssd_mobilenet_v1_coco_uint8.tflite")
    assert b"person" in b"".join(module.attachments.values())
    assert saved(saved(module, ".circle"), ".tflite").attachments == module.attachments


@pytest.mark.skipif(not importlib.util.find_spec("onert"), reason="onert has no wheel for this platform")
@pytest.mark.parametrize("name", ["models/resnet8_f32.tflite", "conformance_circle/net_mobilenet_se.circle"])
def test_onert_runs_what_we_write(name, tmp_path, rng):
    module, model, sample = load(SHARED / name), tmp_path / "model.circle", tmp_path / "sample.npy"
    rows = rows_for(SHARED / name, module, rng)[0][:1]
    save(optimize(module, "all"), model)
    np.save(sample, rows[0])
    subprocess.run([sys.executable, "-c", ONERT, model, sample], check=True)  # some models kill its process
    assert_same_outputs([[np.load(sample)]], run(module, [rows]), NETWORK_TOLERANCE)
