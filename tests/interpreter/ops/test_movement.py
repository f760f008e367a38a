"""Operators that rearrange elements: reshaping, joining, slicing, padding, reordering and filling."""

import math

import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from interpreter import Interpreter, ModelError, RowError
from interpreter.ir import DType
from tests.support.builder import Builder
from tests.support.oracle import assert_matches_litert, assert_same_outputs, run
from tests.support.tensors import NUMBERS, ROWS, Fed, fed, generators, one_node, shapes, values

numbers = st.sampled_from(NUMBERS)
elements = st.sampled_from((*NUMBERS, "bool"))
thrice_as_many = settings(max_examples=3 * settings().max_examples)


def check(op, *operands, **options):
    assert_matches_litert(*one_node(op, *operands, **options), tolerance=0)


def any_axis(rng, rank):
    return int(rng.integers(-rank, rank))


@given(generators(), shapes(0, min_size=0), elements, st.booleans())
def test_reshape(rng, shape, dtype, as_option):
    target = rng.permutation([*shape, 1]).astype(np.int32)
    if target.all() or (target == 0).sum() > 1:
        target[rng.integers(len(target))] = -1
    if as_option:
        check("RESHAPE", fed(rng, shape, dtype), new_shape=tuple(target.tolist()))
    else:
        check("RESHAPE", fed(rng, shape, dtype), target)


def test_legacy_reshapes(rng):
    check("RESHAPE", fed(rng, (1, 1)), new_shape=(0,))
    check("RESHAPE", fed(rng, (2, 3)), np.int32([[3, 2]]), new_shape=(6, 1))


def test_a_reshape_without_a_target_takes_the_stored_shape(rng):
    b, x = Builder(), values(rng, (ROWS, 2, 3))
    module = b.finish(b.op("RESHAPE", b.input((2, 3)), out=b.tensor((3, 2))))
    assert_same_outputs(run(module, [x]), [x.reshape(ROWS, 3, 2)])


def test_a_batch_of_one_baked_into_a_reshape_keeps_rows_apart(rng):
    check("RESHAPE", fed(rng, (1, 2, 3)), [1, -1])


@given(generators(), shapes(0, max_size=2), elements)
def test_axes_are_dropped_added_and_counted(rng, shape, dtype):
    units = [axis - len(shape) * int(rng.integers(2)) for axis, dim in enumerate(shape) if dim == 1]
    check("SQUEEZE", fed(rng, shape, dtype), squeeze_dims=tuple(units[: rng.integers(3)]))
    check("EXPAND_DIMS", fed(rng, shape, dtype), any_axis(rng, len(shape) + 1))
    check("RANK", fed(rng, shape, dtype), out=["int32"])
    check("SHAPE", fed(rng, shape, dtype), out=["int64"], out_type=DType.INT64)


@given(generators(), shapes(max_rank=6, max_size=3), elements)
def test_transpose(rng, shape, dtype):
    order = rng.permutation(len(shape)) - len(shape) * rng.integers(2, size=len(shape))
    check("TRANSPOSE", fed(rng, shape, dtype), order.astype(np.int32))


@given(generators(), shapes(), numbers, st.lists(st.integers(0, 3), min_size=1, max_size=3))
def test_joining_and_cutting(rng, shape, dtype, sizes):
    axis, count = any_axis(rng, len(shape)), len(sizes)

    def sized(size):
        return tuple(size if at == axis % len(shape) else dim for at, dim in enumerate(shape))

    check("CONCATENATION", *(fed(rng, sized(size), dtype) for size in [*sizes, 1]), axis=axis)
    pieces = [fed(rng, shape, dtype), *(values(rng, shape, dtype) for _ in sizes)]
    check("PACK", *pieces, axis=any_axis(rng, len(shape) + 1), values_count=count + 1)
    check("SPLIT", axis, fed(rng, sized(2 * count), dtype), out=[dtype] * count, num_splits=count)
    whole = fed(rng, sized(sum(sizes) + 1), dtype)
    check("SPLIT_V", whole, np.int64([-1, *sizes]), axis, out=[dtype] * (count + 1), num_splits=count + 1)
    if dtype != "int64":
        check("UNPACK", fed(rng, sized(count), dtype), out=[dtype] * count, axis=axis, num=count)


@given(generators())
def test_uint8_concatenation_rescales_every_code(rng):
    def quantization():
        return {"scale": rng.uniform(0.01, 0.05), "zero_point": rng.integers(256)}

    pieces = [Fed(np.arange(256, dtype=np.uint8)[None], **quantization()) for _ in range(8)]
    check("CONCATENATION", *pieces, out=[("uint8", pieces[0].details)])


@pytest.mark.parametrize(("op", "dtype"), [("CONCATENATION", "int8"), ("CONCATENATION", "int16"), ("PACK", "int8")])
def test_other_pieces_of_unlike_scales_are_joined_in_float(op, dtype):
    codes = np.array([[-8, 4, 100]], dtype)
    module, inputs = one_node(op, Fed(codes, scale=1.0), Fed(codes, scale=0.25))
    assert run(module, inputs)[0].ravel().tolist() == [-8, 4, 100, -2, 1, 25]
    assert Interpreter(module, "numpy", "none").simulated


def test_a_piece_with_a_scale_for_each_channel_is_rescaled():
    codes = np.uint8([[8, 8]])
    module, inputs = one_node("CONCATENATION", Fed(codes, scale=1.0), Fed(codes, scale=[0.5, 2.0]))
    assert run(module, inputs)[0].tolist() == [[8, 8, 4, 16]]


def test_concatenation_applies_its_activation_to_a_copy():
    module, inputs = one_node("CONCATENATION", Fed(np.float32([[-1, 7]])), fused_activation_function="RELU6")
    assert run(module, inputs)[0].tolist() == [[0, 6]]
    assert inputs[0].tolist() == [[-1, 7]]


def test_constant_scalars_concatenate_into_a_vector():
    check("CONCATENATION", 3, 4, out=["int32"])


@given(generators(), shapes(max_rank=5), elements, st.sampled_from(["int32", "int64"]))
def test_slice(rng, shape, dtype, index_type):
    size = rng.integers(0, shape, endpoint=True).astype(index_type)
    begins = rng.integers(0, shape - size, (ROWS, len(shape)), endpoint=True).astype(index_type)
    check("SLICE", fed(rng, shape, dtype), Fed(begins), size)
    check("SLICE", fed(rng, shape, dtype), begins[0], np.where(rng.random(len(shape)) < 0.5, -1, size))


_bounds = st.none() | st.integers(-6, 6)
_index_entries = st.one_of(
    st.builds(slice, _bounds, _bounds, st.sampled_from([1, 1, 2, -1, -3])),
    st.integers(-2, 1),
    st.sampled_from([None, ...]),
)


def _encoded(index):
    """A numpy index as STRIDED_SLICE's three operands and masks."""
    spans = [
        entry if isinstance(entry, slice) else slice(entry if isinstance(entry, int) else 0, 0, 1) for entry in index
    ]
    flags = {
        "begin_mask": [span.start is None for span in spans],
        "end_mask": [span.stop is None for span in spans],
        "ellipsis_mask": [entry is ... for entry in index],
        "new_axis_mask": [entry is None for entry in index],
        "shrink_axis_mask": [isinstance(entry, int) for entry in index],
    }
    operands = np.int32([(span.start or 0, span.stop or 0, span.step) for span in spans]).T
    return list(operands), {name: sum(bit << at for at, bit in enumerate(bits)) for name, bits in flags.items()}


@thrice_as_many
@given(generators(), shapes(min_size=2), elements, st.lists(_index_entries, min_size=1, max_size=4))
@example(np.random.default_rng(0), (2, 3), "int8", [0, ..., None, -1])
def test_strided_slice_is_numpys_indexing(rng, shape, dtype, index):
    named = sum(entry is not None and entry is not ... for entry in index)
    assume(index.count(...) <= 1 and named <= len(shape))
    (begin, *rest), masks = _encoded(index)
    x = fed(rng, shape, dtype)
    for first in (begin, Fed([begin] * ROWS)):
        module, inputs = one_node("STRIDED_SLICE", x, first, *rest, **masks)
        assert_same_outputs(run(module, inputs), [x.rows[(slice(None), *index)]], 0)
    if ... not in index or named < len(shape):  # LiteRT lets an ellipsis that stands for nothing swallow an axis
        assert_matches_litert(module, inputs, 0)


@given(generators(), shapes(2, min_size=3, max_size=6))
def test_a_strided_slice_of_fixed_size_moves_with_each_row(rng, shape):
    steps = rng.choice(np.int32([1, 2]), len(shape))
    begins = rng.integers(0, np.subtract(shape, 2), (ROWS, len(shape)), np.int32)
    operands = fed(rng, shape), Fed(begins), np.full(len(shape), 3, np.int32), steps
    module, inputs = one_node("STRIDED_SLICE", *operands, offset=True, shrink_axis_mask=1)
    assert_matches_litert(module, inputs, 0)
    assert not Interpreter(module, "numpy", "none").outputs[0].ragged


def test_a_moving_strided_slice_may_run_backwards(rng):
    check("STRIDED_SLICE", fed(rng, (8,)), Fed(np.int32([[7], [4], [-2]])), [-4], [-2], offset=True)


@pytest.mark.parametrize(
    ("op", "rest", "options"), [("SLICE", [[2]], {}), ("STRIDED_SLICE", [[0], [1]], {"shrink_axis_mask": 1})]
)
def test_a_slice_that_sticks_out_fails_its_row(op, rest, options, rng):
    with pytest.raises(RowError, match=r"at \[4\] does not fit into \[4\]") as caught:
        run(*one_node(op, fed(rng, (4,)), Fed(np.int32([[0], [4], [2]])), *rest, **options))
    assert caught.value.rows == [1]


@given(generators(), shapes(), st.sampled_from(["float32", "int8", "int32", "int64", "bool"]))
def test_dynamic_update_slice(rng, shape, dtype):
    update = fed(rng, rng.integers(1, shape, endpoint=True), dtype)
    check(
        "DYNAMIC_UPDATE_SLICE", fed(rng, shape, dtype), update, Fed(rng.integers(-2, 5, (ROWS, len(shape)), np.int32))
    )


@given(generators(), shapes(max_rank=5, max_size=3), numbers, st.sampled_from(["int32", "int64"]))
def test_pad(rng, shape, dtype, index_type):
    details = {"scale": 0.5, "zero_point": rng.integers(100)} if dtype.endswith("int8") else {}
    x, amounts = fed(rng, shape, dtype, **details), rng.integers(3, size=(len(shape), 2)).astype(index_type)
    check("PAD", x, amounts)
    check("PADV2", x, amounts, fed(rng, (), dtype, **details))


def test_a_pad_value_of_another_scale_is_converted():
    operands = Fed(np.int8([[1]]), scale=1.0), [[1, 0]], Fed(np.int8([40]), scale=0.25)
    assert run(*one_node("PADV2", *operands))[0].tolist() == [[10, 1]]


@given(generators(), shapes(), numbers, st.sampled_from(["REFLECT", "SYMMETRIC"]))
def test_mirror_pad(rng, shape, dtype, mode):
    amounts = rng.integers(0, shape, (2, len(shape)), np.int32, endpoint=mode == "SYMMETRIC").T
    check("MIRROR_PAD", fed(rng, shape, dtype), amounts, mode=mode)


@given(generators(), shapes(), numbers)
def test_dilate(rng, shape, dtype):
    check("DILATE", fed(rng, shape, dtype), rng.integers(1, 4, len(shape), np.int32), fed(rng, (), dtype))


@given(generators(), shapes(2), st.sampled_from(["float32", "uint8", "int16", "int32", "int64"]))
def test_reversals(rng, shape, dtype):
    first = int(rng.integers(len(shape)))
    check("REVERSE_V2", fed(rng, shape, dtype), np.arange(first, min(first + 2, len(shape)), dtype=np.int32))
    time, batch = rng.permutation(len(shape))[:2].tolist()
    lengths = Fed(rng.integers(0, shape[time], (ROWS, shape[batch]), endpoint=True))
    check("REVERSE_SEQUENCE", fed(rng, shape, dtype), lengths, seq_dim=time, batch_dim=batch)


def test_any_axes_can_be_reversed(rng):
    x = fed(rng, (2, 3, 4))
    assert_same_outputs(run(*one_node("REVERSE_V2", x, [-1, 0])), [x.rows[:, ::-1, :, ::-1]])


def test_a_sequence_longer_than_its_axis_fails_its_row(rng):
    with pytest.raises(RowError, match="sequence length 4") as caught:
        run(*one_node("REVERSE_SEQUENCE", fed(rng, (2, 3)), Fed([[3, 3], [0, 4], [1, -1]]), seq_dim=1))
    assert caught.value.rows == [1, 2]


@given(generators(), shapes(4, 4, max_size=3), st.sampled_from(["float32", "int8", "int64"]), st.integers(1, 3))
def test_space_and_depth(rng, shape, dtype, block):
    check("SPACE_TO_DEPTH", fed(rng, np.multiply(shape, (1, block, block, 1)), dtype), block_size=block)
    check("DEPTH_TO_SPACE", fed(rng, np.multiply(shape, (1, 1, 1, block**2)), dtype), block_size=block)


@given(generators(), shapes(3, 4), numbers)
def test_space_and_batch(rng, shape, dtype):
    details = {"scale": 0.5, "zero_point": rng.integers(100)} if dtype.endswith("int8") else {}
    block, before = rng.integers(1, 4, (2, len(shape) - 2), np.int32)
    paddings = np.int32([before, -(shape[1:-1] + before) % block]).T
    check("SPACE_TO_BATCH_ND", fed(rng, shape, dtype, **details), block, paddings)
    crops = rng.integers(0, (shape[1:-1] * block + 1) // 2, (2, len(block)), np.int32).T
    check("BATCH_TO_SPACE_ND", fed(rng, (shape[0] * math.prod(block), *shape[1:]), dtype, **details), block, crops)


@given(generators(), shapes(max_size=3), st.sampled_from(["float32", "int8", "int32", "int64", "bool"]))
def test_repetition(rng, shape, dtype):
    check("FILL", np.int64(shape), fed(rng, (), dtype))
    check("TILE", fed(rng, shape, dtype), rng.integers(1, 4, len(shape)))
    target = np.int32([2, *(3 if dim == 1 else dim for dim in shape)])
    check("BROADCAST_TO", fed(rng, shape, dtype), target, version=2)
    check("BROADCAST_ARGS", Fed(np.int32([shape])), target)


@given(generators(), st.sampled_from(["float32", "int32", "int64"]))
def test_range(rng, dtype):
    start, delta = rng.uniform(-50, 50, ROWS), rng.uniform(1, 4, ROWS) * rng.choice([-1, 1], ROWS)
    check("RANGE", *(Fed(x.astype(dtype)) for x in (start, start + delta * rng.uniform(0, 60, ROWS), delta)))


@given(generators(), shapes(0, 3), st.sampled_from(["float32", "int8", "uint8", "int32", "int64", "bool"]))
def test_one_hot(rng, shape, dtype):
    indices, axis = Fed(rng.integers(-1, 5, (ROWS, *shape))), int(rng.integers(-1, len(shape) + 1))
    check("ONE_HOT", indices, 4, fed(rng, (), dtype), fed(rng, (), dtype), out=[dtype], axis=axis)


@given(generators(), shapes(2), numbers)
def test_diagonals(rng, shape, dtype):
    diagonal = fed(rng, (*shape[:-2], min(shape[-2:])), dtype)
    check("MATRIX_DIAG", diagonal)
    check("MATRIX_SET_DIAG", fed(rng, shape, dtype), diagonal)


@given(generators(), shapes(max_rank=3, min_size=2, max_size=7), numbers)
def test_reduce_window(rng, shape, dtype):
    geometry = rng.integers(1, 3, (3, len(shape)))
    for name in ("ADD", "MUL", "MINIMUM", "MAXIMUM", "ALL", "ANY"):
        kind = "bool" if name in ("ALL", "ANY") else dtype
        operands = fed(rng, shape, kind), fed(rng, (), kind), *geometry
        assert_matches_litert(*one_node("REDUCE_WINDOW", *operands, reduce_function=name))


@given(generators(), shapes(2, 3, max_size=9), st.sampled_from([1, 2, 8]), st.sampled_from([2, 4, 16]))
def test_rfft2d(rng, shape, height, width):
    assert_matches_litert(*one_node("RFFT2D", fed(rng, shape), [height, width], out=["complex64"]))


def test_strings_are_moved_like_numbers():
    words = Fed(np.array([[b"a", b"", b"ccc"], [b"d", b"ee", b"f"]], object))
    assert run(*one_node("SLICE", words, Fed(np.int32([[1], [0]])), [2]))[0].tolist() == [[b"", b"ccc"], [b"d", b"ee"]]
    assert run(*one_node("PAD", words, [[1, 0]]))[0][0].tolist() == [b"", b"a", b"", b"ccc"]


_MATRIX, _IMAGE = Fed(np.zeros((1, 2, 3), np.float32)), Fed(np.zeros((1, 1, 3, 4, 2), np.float32))


@pytest.mark.parametrize(
    ("op", "operands", "options", "problem"),
    [
        ("RESHAPE", [_MATRIX, [4, -1]], {}, r"cannot reshape \[2, 3\] to \[4, -1\]"),
        ("RESHAPE", [_MATRIX, [-1, -1]], {}, "cannot reshape"),
        ("RESHAPE", [_MATRIX, [-2, -3]], {}, "cannot reshape"),
        ("SQUEEZE", [_MATRIX], {"squeeze_dims": (1,)}, "cannot squeeze"),
        ("EXPAND_DIMS", [_MATRIX, 3], {}, "axis 3 is out of range"),
        ("TRANSPOSE", [_MATRIX, [0, 0]], {}, "not a permutation"),
        ("CONCATENATION", [_MATRIX, [[1.0, 2.0]]], {}, "cannot join"),
        ("CONCATENATION", [_MATRIX, [[1, 2, 3]]], {}, "no kernel for inputs of float32, int32"),
        ("PACK", [_MATRIX, [1.0]], {}, "cannot join"),
        ("SPLIT", [1, _MATRIX], {"out": ["float32"] * 2}, "cannot cut 3 into 2"),
        ("SPLIT_V", [_MATRIX, [4, -1], 1], {"out": ["float32"] * 2}, "cannot cut 3 into 2"),
        ("UNPACK", [_MATRIX], {}, "cannot cut 2 into 1"),
        ("SLICE", [_MATRIX, [0, 2], [1, 2]], {}, "does not fit"),
        ("SLICE", [_MATRIX, [-1, 0], [1, 1]], {}, "does not fit"),
        ("SLICE", [_MATRIX, [0], [1]], {}, "1 bounds for 2 axes"),
        ("STRIDED_SLICE", [_MATRIX, [0], [1], [0]], {}, "strides is 0"),
        ("STRIDED_SLICE", [_MATRIX, [0] * 3, [1] * 3, [1] * 3], {}, "more bounds"),
        ("DYNAMIC_UPDATE_SLICE", [_MATRIX, [[1.0] * 4], [0, 0]], {}, "does not fit"),
        ("PAD", [_MATRIX, [[0, -1], [0, 0]]], {}, "negative amount"),
        ("PAD", [_MATRIX, [[0, 1]]], {}, "must have shape"),
        ("PAD", [_MATRIX, [[0, 2**30], [0, 2**30]]], {}, "over the limit"),
        ("MIRROR_PAD", [_MATRIX, [[2, 0], [0, 0]]], {}, "wider"),
        ("DILATE", [_MATRIX, [0, 1], 0.0], {}, "positive dilations"),
        ("REVERSE_V2", [_MATRIX, [1, -1]], {}, "twice"),
        ("SPACE_TO_DEPTH", [_IMAGE], {"block_size": 2}, "do not tile"),
        ("DEPTH_TO_SPACE", [_IMAGE], {"block_size": 2}, "does not make blocks"),
        ("SPACE_TO_BATCH_ND", [_IMAGE, [2, 2], [[0, 0]] * 2], {}, "do not tile"),
        ("BATCH_TO_SPACE_ND", [_IMAGE, [1, 1], [[2, 2]] * 2], {}, "crops more"),
        ("BROADCAST_TO", [_MATRIX, [3]], {}, "cannot broadcast"),
        ("TILE", [_MATRIX, [1, -1]], {}, "negative size"),
        ("RANGE", [0, 5, -1], {"out": ["int32"]}, "do not lead"),
        ("MATRIX_SET_DIAG", [_MATRIX, [1.0] * 3], {}, "no diagonal"),
    ],
)
def test_a_malformed_node_is_refused_before_any_row(op, operands, options, problem):
    with pytest.raises(ModelError, match=problem):
        Interpreter(one_node(op, *operands, **options)[0], "numpy", "none")
