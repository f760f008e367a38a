"""TFLite Micro as the judge of its signal operators."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from interpreter.formats.dialect import TFLITE
from interpreter.formats.writer import write_module
from interpreter.ir import Module

needs_micro = pytest.mark.skipif(not find_spec("tflite_micro"), reason="the tflite-micro package is not installed")


def micro_streams(model, inputs, outputs):
    """For each of so many outputs, a list of what a fresh interpreter gives at each step of each row."""
    from tflite_micro import runtime

    content, rows = write_module(model, TFLITE) if isinstance(model, Module) else Path(model).read_bytes(), []
    for row in zip(*inputs):
        micro, steps = runtime.Interpreter.from_bytes(content, arena_size=1 << 20), []
        for step in zip(*row):
            for at, x in enumerate(step):
                micro.set_input(np.array(x), at)
            micro.invoke()
            steps.append([np.array(micro.get_output(at)) for at in range(outputs)])
        rows.append(list(map(np.array, zip(*steps))))
    return [list(output) for output in zip(*rows)]
