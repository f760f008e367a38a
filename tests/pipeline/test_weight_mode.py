"""What a job computes and says where integer weights meet float activations."""

import numpy as np
import pyarrow.parquet as pq
from ai_edge_litert.interpreter import OpResolverType

import pipeline
from interpreter import save
from tests.support.layers import DYNAMIC, layer
from tests.support.oracle import assert_same_outputs, litert_rows


def test_the_target_decides_the_mode_unless_the_job_does(tmp_path, rng):
    def run(file, **keys):
        job = {"model": tmp_path / file, "data": tmp_path / "x.npy", "out": tmp_path / "out", "backend": "numpy"}
        summary = pipeline.run(job | {"workers": 0, "overwrite": True} | keys)
        results = np.float32(pq.read_table(tmp_path / "out/results")["output"].to_pylist())[:, None]
        return summary["models"][0]["arithmetic"], results

    save(layer("FULLY_CONNECTED", DYNAMIC, rng, (1, 32), (5, 32), 0), tmp_path / "coded.tflite")
    np.save(tmp_path / "x.npy", x := rng.standard_normal((4, 1, 32), np.float32))

    for keys, mode, resolver in [
        ({}, "xnnpack", OpResolverType.AUTO),
        ({"weight_mode": "dynamic-range"}, "dynamic-range", OpResolverType.BUILTIN_REF),
        ({"target": "litert-reference"}, "dynamic-range", OpResolverType.BUILTIN_REF),
        ({"target": "litert-reference", "weight_mode": "xnnpack"}, "xnnpack", OpResolverType.AUTO),
    ]:
        arithmetic, results = run("coded.tflite", **keys)
        assert arithmetic.endswith(mode)
        assert_same_outputs([results], litert_rows(tmp_path / "coded.tflite", [x], resolver))
