"""What a job computes and says where integer weights meet float activations."""

import numpy as np
import pyarrow.parquet as pq
from ai_edge_litert.interpreter import OpResolverType

import pipeline
from interpreter import save
from tests.support.layers import DYNAMIC, FLOAT, layer
from tests.support.oracle import assert_same_outputs, litert_rows


def test_a_job_names_its_mode_and_mentions_the_other_unless_it_chose(tmp_path, rng):
    def run(file, **keys):
        job = {"model": tmp_path / file, "data": tmp_path / "x.npy", "out": tmp_path / "out", "backend": "numpy"}
        summary = pipeline.run(job | {"workers": 0, "overwrite": True} | keys)
        results = np.float32(pq.read_table(tmp_path / "out/results")["output"].to_pylist())[:, None]
        return summary["models"][0]["arithmetic"], [note for note in summary["notes"] if "mode" in note], results

    for scheme, file in ((DYNAMIC, "coded.tflite"), (FLOAT, "float.tflite")):
        save(layer("FULLY_CONNECTED", scheme, rng, (1, 32), (5, 32), 0), tmp_path / file)
    np.save(tmp_path / "x.npy", x := rng.standard_normal((4, 1, 32), np.float32))

    arithmetic, (note,), results = run("coded.tflite")
    assert arithmetic.endswith("dynamic-range") and "run as dynamic-range; --weight-mode xnnpack" in note
    assert_same_outputs([results], litert_rows(tmp_path / "coded.tflite", [x]))

    arithmetic, notes, results = run("coded.tflite", weight_mode="xnnpack")
    assert "xnnpack" in arithmetic and not notes
    assert_same_outputs([results], litert_rows(tmp_path / "coded.tflite", [x], OpResolverType.AUTO))

    assert not run("float.tflite")[1]
