"""Machine code for 64-bit ARM, run by QEMU: LiteRT's and our own. `make test-arm` sets that up."""

import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest

from interpreter import Interpreter, load
from interpreter.formats.dialect import TFLITE
from interpreter.formats.writer import write_module
from tests.support.isolated import in_runtime
from tests.support.oracle import random_rows, run
from tests.support.random_graphs import single_layers

ROOT = Path(__file__).parents[2]
PYTHON = ROOT / ".tools" / "arm" / "python"
pytestmark = pytest.mark.skipif(not PYTHON.exists(), reason="there is no Python for ARM; run `make test-arm`")

ONE_CODE_APART = {"MUL", "SOFTMAX"}
"""On int8, as docs/arithmetic.md says."""
ON_NEON = """
import pickle, sys
from interpreter import Interpreter, load
from interpreter.backends.native import NativeBackend
from interpreter.backends.native import host_target

NativeBackend.pays_off = lambda *_: True
answers = []
for content, rows in pickle.load(sys.stdin.buffer):
    interpreter = Interpreter(load(content), "native")
    results = interpreter.run({spec.name: column for spec, column in zip(interpreter.inputs, rows)})
    answers.append((list(results.values()), {timing.backend for timing in interpreter.timings()}))
pickle.dump((host_target().name, answers), sys.stdout.buffer)
"""


def digits():
    module = load(write_module(load(ROOT / "jobs" / "digits" / "digits_int8.circle"), TFLITE))
    return module, random_rows(module, 20, np.random.default_rng(0))


def operators_of(module):
    return {node.op for node in module.graphs[0]}


def test_litert_on_arm_gives_the_integers_of_the_target():
    layers = single_layers(seeds=[0, 4, 5], dtypes=["int8"])
    cases = [digits(), *(case for case in layers if not Interpreter(case[0], "numpy", target="litert").departures)]
    assert len(cases) > 100
    for (module, rows), theirs in zip(cases, in_runtime("litert", cases, [PYTHON])):
        assert not isinstance(theirs, str), theirs
        apart = np.abs(run(module, rows, target="litert")[0].astype(float) - theirs[0])
        assert apart.max() <= bool(operators_of(module) & ONE_CODE_APART), module


def test_our_neon_code_gives_the_same_as_numpy():
    wanted = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "MUL", "SOFTMAX", "MEAN", "RESIZE_BILINEAR"}
    cases = [digits(), *(case for case in single_layers([4], ["int8"]) if operators_of(case[0]) <= wanted)]
    request = pickle.dumps([(write_module(module, TFLITE), rows) for module, rows in cases])
    done = subprocess.run([PYTHON, "-c", ON_NEON], input=request, stdout=subprocess.PIPE, check=True)
    target, answers = pickle.loads(done.stdout)
    assert target == "neon-dot"
    for (module, rows), (results, backends) in zip(cases, answers, strict=True):
        assert backends == {"native"}
        np.testing.assert_array_equal(results[0], run(module, rows, target="litert")[0], str(module))
