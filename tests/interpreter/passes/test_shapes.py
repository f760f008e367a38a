import pytest

from tests.support.rewrites import leaves, rewrites


@pytest.mark.parametrize(
    "move",
    [
        "RESHAPE(a, [-1, 3])",
        "SLICE(a, [0, 0], [2, -1])",
        "STRIDED_SLICE(a, [0, 0], [9, 9], [1, 1])",
        "SPLIT(1, a, num_splits=1)",
        "PAD(a, [[0, 0], [0, 0]])",
        "TILE(a, [1, 1])",
    ],
)
def test_a_move_that_moves_nothing_goes_and_the_output_keeps_its_name(move):
    rewrites("remove_identity_moves", f"x: float32[2, 3]; a = NEG(x); y = {move}; return y", "y = NEG(x)\nreturn y")


@pytest.mark.parametrize(
    "text",
    [
        "x: float32[2, 3]; y = RESHAPE(x, [2, 3]); return y",
        "x: float32[2, 3]; a = NEG(x); y = RESHAPE(a, [2, 3]); return a, y",
        "x: float32[3]; a = STRIDED_SLICE(x, [2], [0], [-1], end_mask=1); y = NEG(a); return y",
        "x: float32[-1, 3]; a = SLICE(x, [0, 0], [1, 3]); y = NEG(a); return y",
        "x: float32[3]; at: int32[1]; a = SLICE(x, at, [3]); y = NEG(a); return y",
        "x: float32[2, 2]; a = TRANSPOSE(x, [1, 0]); y = NEG(a); return y",
        "x: int8[3](0.1); a: int8(0.2) = RESHAPE(x, [3]); y: float32 = DEQUANTIZE(a); return y",
    ],
)
def test_moves_that_only_seem_idle_stay(text):
    leaves("remove_identity_moves", text)


@pytest.mark.parametrize(
    ("move", "shape"),
    [
        ("SQUEEZE(x)", [2, 3]),
        ("EXPAND_DIMS(x, 0)", [1, 2, 1, 3]),
        ("TRANSPOSE(x, [1, 0, 2])", [1, 2, 3]),
        ("PACK(x, values_count=1, axis=3)", [2, 1, 3, 1]),
        ("STRIDED_SLICE(x, [0, 0, 0], [2, 1, 3], [1, 1, 1], shrink_axis_mask=2)", [2, 3]),
    ],
)
def test_moving_unit_axes_is_a_reshape(move, shape):
    rewrites("use_reshape", f"x: int8[2, 1, 3](0.1); y = {move}; return y", f"y = RESHAPE(x, {shape})\nreturn y")


@pytest.mark.parametrize("shape", ["[2, 1, 3]", "[-1, 1, 3]"])
def test_moving_a_long_or_free_axis_is_no_reshape(shape):
    leaves("use_reshape", f"x: float32{shape}; y = TRANSPOSE(x, [2, 1, 0]); return y")


def test_reshapes_merge():
    before = "x: float32[6]; a = RESHAPE(x, [2, 3]); b = RESHAPE(a, [1, 6]); y = RESHAPE(b, [3, 2]); return y"
    (node,) = rewrites("merge_reshapes", before, "y = RESHAPE(x, [3, 2])\nreturn y").graphs[0]
    assert node.origins == (2, 0, 1)


def test_a_reshape_that_some_sizes_fail_stays():
    leaves("merge_reshapes", "x: float32[-1]; a = RESHAPE(x, [-1, 2]); y = RESHAPE(a, [-1]); return y")


SLICED_TWICE = "x: float32[4, 6]; a = SLICE(x, [1, 1], [3, 4]); y = STRIDED_SLICE(a, [1, -3], [3, 4], [1, {}])"


def test_slices_merge():
    rewrites("merge_slices", SLICED_TWICE.format(1) + "; return y", "y = SLICE(x, [2, 2], [2, 3])\nreturn y")


def test_slices_with_a_step_or_a_second_reader_stay():
    leaves("merge_slices", SLICED_TWICE.format(2) + "; return y")
    leaves("merge_slices", SLICED_TWICE.format(1) + "; return a, y")


SPLIT_TWICE = "x: float32[2, 8]; a, b = SPLIT(1, x, num_splits=2); c, d = SPLIT({}, b, num_splits=2); return d, a, c"


def test_splits_merge():
    rewrites("merge_splits", SPLIT_TWICE.format(-1), "a, c, d = SPLIT_V(x, [4, 2, 2], 1, num_splits=3)\nreturn d, a, c")


def test_splits_along_different_axes_stay():
    leaves("merge_splits", SPLIT_TWICE.format(0))


REJOINED = "x: float32[2, 4]; a, b = SPLIT(1, x, num_splits=2); c = CONCATENATION({}); y = NEG(c); return y"


def test_a_split_that_is_joined_again_goes():
    rewrites("cancel_split", REJOINED.format("a, b, axis=-1"), "y = NEG(x)\nreturn y")


@pytest.mark.parametrize("arguments", ["b, a, axis=1", "a, b, axis=0"])
def test_a_split_that_is_joined_otherwise_stays(arguments):
    leaves("cancel_split", REJOINED.format(arguments))
