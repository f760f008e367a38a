"""A damaged model that both we and LiteRT still run gives the same, or has a departure."""

from contextlib import suppress

import numpy as np

from interpreter import Interpreter, ModelError, infer_shapes, load
from interpreter.formats.dialect import TFLITE
from interpreter.formats.writer import write_module
from tests.support.examples import EXAMPLES
from tests.support.isolated import in_runtime
from tests.support.mutation import LIMITS, mutated
from tests.support.oracle import assert_same_outputs, random_rows, run

_ROUNDING_GROWS = 2e-2
"""In float16, and where activations are quantized on the fly."""


def originals():
    for name, build in EXAMPLES.items():
        if name not in ("attention", "pow_int32"):  # LiteRT has none; powers of random integers overflow
            module, rows = build(np.random.default_rng(0))
            with suppress(ModelError):
                yield name, write_module(infer_shapes(module), TFLITE), [column[:1] for column in rows]


def test_no_mutant_differs_from_litert_without_a_word():
    sources, cases = list(originals()), []
    for seed in range(4000):
        rng = np.random.default_rng(seed)
        name, content, rows = sources[rng.integers(len(sources))]
        with suppress(ModelError):
            module = load(damaged := mutated(content, rng), limits=LIMITS)
            interpreter = Interpreter(module, "numpy", "none", target="litert", limits=LIMITS)
            if damaged == content or interpreter.departures or not interpreter.inputs:
                continue
            forms = [(np.shape(column[0]), np.asarray(column[0]).dtype) for column in rows]
            if forms != [(spec.shape, spec.dtype) for spec in interpreter.inputs]:
                rows = random_rows(module, 1, rng)
            cases.append((damaged, rows, run(interpreter, rows), name))
    answers = in_runtime("litert", [case[:2] for case in cases])
    compared = [(case, theirs) for case, theirs in zip(cases, answers) if not isinstance(theirs, str)]
    assert len(compared) > 200
    for (damaged, _, ours, name), theirs in compared:
        print(load(damaged))  # the last one that is shown has failed
        assert_same_outputs(ours, theirs, _ROUNDING_GROWS if "dynamic" in name or "float16" in name else 1e-3)
