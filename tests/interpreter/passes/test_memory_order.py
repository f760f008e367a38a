"""A transpose is a view, so removing one changes how the next kernel's operand lies in memory. No bit may follow."""

import itertools

import numpy as np
import pytest

from interpreter import Interpreter
from tests.support.ir_text import parse
from tests.support.oracle import random_rows, run
from tests.support.rewrites import UNIT_STRIDES, assert_same_bits

SUMMING = [
    *(f"{op}(x, {axes})" for op in ("MEAN", "SUM", "REDUCE_PROD") for axes in ([1], [3], [1, 2])),
    *("SOFTMAX(x, beta=1.0)", "LOG_SOFTMAX(x)", "L2_NORMALIZATION(x)", "CUMSUM(x, 3)"),
    *("RMS_NORM(x, float32[18], epsilon=0.1)", "INSTANCE_NORM(x, float32[18], float32[18], epsilon=0.1)"),
    *(f"{op}(x, filter_height=12, filter_width=10, **S)" for op in ("AVERAGE_POOL_2D", "L2_POOL_2D")),
    *(f"CONV_2D(x, float32[5, {size}, {size}, 18], float32[5], **S)" for size in (1, 3)),
    *(f"DEPTHWISE_CONV_2D(x, float32[1, 3, 3, 18], float32[18], padding='{p}', **S)" for p in ("SAME", "VALID")),
    *(f"FULLY_CONNECTED(x, float32[{units}, 18], None)" for units in (1, 5)),
    *("BATCH_MATMUL(x, float32[18, 5])", "BATCH_MATMUL(x, x, adj_y=True)", "BATCH_MATMUL(x, float32[18, 1])"),
    "TRANSPOSE_CONV([1, 12, 10, 5], float32[5, 3, 3, 18], x, **S)",
]


@pytest.mark.parametrize("node", SUMMING)
@pytest.mark.parametrize("count", [1, 2])
def test_a_kernel_gives_the_same_bits_for_any_strides(node, count, rng):
    module = parse(f"x: float32[1, 12, 10, 18]; y = {node}; return y", S=UNIT_STRIDES)
    interpreter, (rows,) = Interpreter(module, "numpy", "none"), random_rows(module, count, rng)
    for order in ((0, 1, *inner) for inner in itertools.permutations((2, 3, 4))):
        strided = np.ascontiguousarray(rows.transpose(order)).transpose(np.argsort(order))
        assert_same_bits(run(interpreter, [strided]), run(interpreter, [rows]))
