import numpy as np
import pytest

from tests.support.rewrites import leaves, rewrites

TWICE = "x: float32[-1, 3, 4]; a = TRANSPOSE(x, [1, 2, 0]); b = TRANSPOSE(a, {}); y = NEG(b); return y"
ROWS = [np.arange(48, dtype=np.float32).reshape(2, 2, 3, 4)]


def test_transposes_compose_or_cancel():
    rewrites(
        "merge_transposes", TWICE.format([0, 2, 1]), "b = TRANSPOSE(x, [1, 0, 2])\ny = NEG(b)\nreturn y", rows=ROWS
    )
    rewrites("merge_transposes", TWICE.format([-1, 0, 1]), "y = NEG(x)\nreturn y", rows=ROWS)


def test_a_transpose_by_a_computed_order_stays():
    leaves("merge_transposes", "p: int32[3]; " + TWICE.format("p"))


def test_a_residual_block_changes_its_layout_as_a_whole():
    result = rewrites(
        "cancel_transposes",
        """
        x: float32[1, 4, 5, 3]; z: float32[1, 4, 5, 3]
        a = TRANSPOSE(x, [0, 3, 1, 2]); b = TRANSPOSE(z, [0, 3, 1, 2])
        scaled = MUL(a, float32[3, 1, 1]); gate = LOGISTIC(scaled); swish = MUL(scaled, gate)
        both = CONCATENATION(swish, b, axis=1); padded = PAD(both, [[0, 0], [0, 0], [1, 2], [3, 4]])
        y = TRANSPOSE(padded, [0, 2, 3, 1])
        return y
        """,
        """
        scaled/mul = MUL(x, float32[1, 1, 1, 3])
        gate/logistic = LOGISTIC(scaled/mul)
        swish/mul = MUL(scaled/mul, gate/logistic)
        both/concatenation = CONCATENATION(swish/mul, z, axis=3)
        y = PAD(both/concatenation, [[0, 0], [1, 2], [3, 4], [0, 0]])
        return y
        """,
    )
    assert [node.origins for node in result.graphs[0]] == [(2,), (3,), (4,), (5,), (6,)]


def test_a_lone_transpose_moves_behind_quantized_operators_with_free_dimensions():
    rewrites(
        "cancel_transposes",
        "x: int8[-1, 3, 4](0.1); a = TRANSPOSE(x, [0, 2, 1]); y: int8(0.3, 5) = ADD(a, int8[4, 1](0.2, 1)); return y",
        "y/add = ADD(x, int8[1, 1, 4])\ny = TRANSPOSE(y/add, [0, 2, 1])\nreturn y",
    )


def test_two_transposes_are_traded_for_one():
    rewrites(
        "cancel_transposes",
        """
        x: float32[2, 3]; z: float32[3, 2]
        a = TRANSPOSE(x, [1, 0]); b = SUB(z, a); y = TRANSPOSE(b, [1, 0]); return y
        """,
        "z/transpose = TRANSPOSE(z, [1, 0])\ny = SUB(z/transpose, x)\nreturn y",
    )


@pytest.mark.parametrize(
    "rest",
    [
        "y = ADD(a, z); return y",
        "y = NEG(a); return a, y",
        "b = NEG(a); y = EXP(b); return b, y",
        "b = SOFTMAX(a, beta=1.0); y = TRANSPOSE(b, [1, 0]); return y",
        "b = NEG(z); c = TRANSPOSE(b, [1, 0]); y = ADD(b, c); return a, y",
        "b: int8[3, 3]([0.1, 0.2, 0.3], 0, 1) = QUANTIZE(a); return b",
    ],
)
def test_transposes_stay_where_moving_gains_nothing_or_changes_the_meaning(rest):
    leaves("cancel_transposes", f"x: float32[3, 3]; z: float32[3, 3]; a = TRANSPOSE(x, [1, 0]); {rest}")


POOLED = "x: float32[2, 4, 5, 3]; a = TRANSPOSE(x, [0, 3, 1, 2]); y = MEAN(a, {}); return y"


def test_a_reduction_reads_through_a_transpose():
    rewrites("reduce_before_transpose", POOLED.format("[-1, 2]"), "y = MEAN(x, [1, 2])\nreturn y")
    after = "y/mean = MEAN(x, [1, 2], keep_dims=True)\ny = TRANSPOSE(y/mean, [0, 3, 1, 2])\nreturn y"
    rewrites("reduce_before_transpose", POOLED.format("[2, 3], keep_dims=True"), after)


def test_a_reduction_that_leaves_its_axes_transposed_stays():
    leaves("reduce_before_transpose", POOLED.format("[3]"))
