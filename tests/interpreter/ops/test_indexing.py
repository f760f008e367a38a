"""Operators whose indices are data: gathers, scatters, segments, hash tables and searches."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from interpreter import Interpreter, ModelError, RowError
from interpreter.ir import DType, Quantization, Value
from tests.support.builder import Builder
from tests.support.oracle import assert_matches_litert, assert_same_outputs, run
from tests.support.tensors import NUMBERS, ROWS, Fed, fed, generators, one_node, shapes, values

numbers = st.sampled_from(NUMBERS)
summable = st.sampled_from(["float32", "int32"])
index_types = st.sampled_from(["int32", "int64"])


def check(op, *operands, **options):
    assert_matches_litert(*one_node(op, *operands, **options), tolerance=0)


def below(rng, limit, shape, dtype="int32"):
    return Fed(rng.integers(0, limit, (ROWS, *shape)).astype(dtype))


@given(generators(), shapes(), shapes(0, 2), st.sampled_from([*NUMBERS, "bool"]), index_types)
def test_gather(rng, shape, inner, dtype, index_type):
    axis = int(rng.integers(len(shape)))
    batch_dims = int(rng.integers(axis + 1))
    table, indices = fed(rng, shape, dtype), below(rng, shape[axis], (*shape[:batch_dims], *inner), index_type)
    options = {"axis": axis - len(shape) * int(rng.integers(2)), "batch_dims": -len(inner) or batch_dims}
    for operands in ((table, indices), (table.rows[0], indices), (table, np.asarray(indices.rows[0]))):
        check("GATHER", *operands, out=[dtype], **options)


@given(generators(), shapes(), shapes(0, 2), numbers, index_types)
def test_gather_nd(rng, shape, outer, dtype, index_type):
    depth = int(rng.integers(len(shape))) + 1
    check("GATHER_ND", fed(rng, shape, dtype), below(rng, shape[:depth], (*outer, depth), index_type))


def _coded_table(rng, dtype, shape, quantization):
    return Value.constant("table", rng.integers(*dtype.bounds, shape, endpoint=True), dtype, quantization)


@pytest.mark.parametrize(
    ("dtype", "scales", "block"),
    [
        (DType.INT8, (), 0),
        (DType.UINT8, (), 0),
        (DType.INT8, (5,), 0),
        (DType.INT4, (5,), 0),
        (DType.INT2, (5,), 0),
        (DType.INT4, (5, 2), 32),
    ],
)
def test_embedding_lookup_dequantizes_as_litert(dtype, scales, block, rng):
    quantization = Quantization(rng.uniform(0.1, 1, scales).astype(np.float16), block_size=block)
    check("EMBEDDING_LOOKUP", below(rng, 5, (7,)), _coded_table(rng, dtype, (5, 64), quantization), out=["float32"])


@given(generators(), shapes(2), numbers)
def test_embedding_lookup(rng, shape, dtype):
    check("EMBEDDING_LOOKUP", below(rng, shape[0], (5,)), values(rng, shape, dtype), out=[dtype])


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("scaled", ["tensor", 0, 1, 2, "blocks"])
def test_gather_dequantizes_what_it_reads(axis, scaled, rng):
    shape = (3, 4, 64)
    if scaled == "blocks":
        scale, offset = rng.uniform(0.1, 1, (2, 3, 4, 2)).astype(np.float32)
        table = _coded_table(rng, DType.UINT4, shape, Quantization(scale, 8, block_size=32, offset=offset))
        real = (table.data - 8.0) * scale.repeat(32, -1) + offset.repeat(32, -1)
    else:
        spread = [dim if at == scaled else 1 for at, dim in enumerate(shape)]
        scale, zero = rng.uniform(0.1, 1, spread), rng.integers(16, size=spread)
        quantization = Quantization(scale.ravel(), zero.ravel(), 0 if scaled == "tensor" else scaled)
        table = _coded_table(rng, DType.UINT4, shape, quantization)
        real = (table.data - zero) * scale
    indices = below(rng, shape[axis], (2, 5))
    want = [real.take(row, axis).astype(np.float32) for row in indices.rows]
    assert_same_outputs(run(*one_node("GATHER", table, indices, out=["float32"], axis=axis)), [want])


def test_gather_requantizes_a_table_with_a_scale_for_each_entry():
    table = Value.constant("table", [[8, 4], [8, 4]], DType.UINT8, Quantization([1.0, 0.25]))
    module, inputs = one_node("GATHER", table, Fed(np.int32([1, 0])), out=[("uint8", {"scale": 0.5})])
    assert run(module, inputs)[0].tolist() == [[4, 2], [16, 8]]


@given(generators(), shapes(), shapes(1, 2), st.sampled_from(["float32", "int8", "uint8", "int32", "int64", "bool"]))
def test_scatter_nd_adds_duplicates_in_order(rng, shape, outer, dtype):
    depth = int(rng.integers(len(shape))) + 1
    indices, updates = below(rng, shape[:depth], (*outer, depth)), fed(rng, (*outer, *shape[depth:]), dtype)
    check("SCATTER_ND", indices, updates, np.int32(shape), out=[dtype])


@given(generators(), shapes(), st.sampled_from(["float32", "int8", "int64"]), index_types, st.sampled_from([(), (6,)]))
def test_sparse_to_dense_keeps_the_last_of_duplicates(rng, shape, dtype, index_type, given_shape):
    indices = below(rng, shape, (6, len(shape)) if len(shape) > 1 else (6,), index_type)
    check("SPARSE_TO_DENSE", indices, np.int32(shape), fed(rng, given_shape, dtype), fed(rng, (), dtype), out=[dtype])


@given(generators(), shapes(max_size=6), summable)
def test_segment_sum(rng, shape, dtype):
    ids = np.cumsum(rng.integers(2, size=(ROWS, shape[0])), 1, np.int32)
    ids -= ids[:, :1]
    check("SEGMENT_SUM", fed(rng, shape, dtype), Fed(ids))
    module, inputs = one_node("SEGMENT_SUM", fed(rng, shape, dtype), ids[0])
    assert_matches_litert(module, inputs, 0)
    assert not Interpreter(module, "numpy", "none").outputs[0].ragged


@given(generators(), shapes(), summable, st.sampled_from(["SUM", "PROD", "MAX", "MIN"]))
def test_unsorted_segments_with_empty_and_dropped_ones(rng, shape, dtype, name):
    ids = Fed(rng.integers(-1, 4, (ROWS, *shape[: rng.integers(len(shape)) + 1]), np.int32))
    check(f"UNSORTED_SEGMENT_{name}", fed(rng, shape, dtype), ids, 5)


@given(generators(), shapes(2, 3), shapes(2, 3), st.sampled_from(["SUM", "MEAN", "SQRTN"]))
def test_embedding_lookup_sparse(rng, table_shape, dense_shape, combiner):
    places = np.sort(rng.integers(np.prod(dense_shape), size=(ROWS, 5)))
    indices = Fed(np.stack(np.unravel_index(places, dense_shape), -1).astype(np.int32))
    operands = (
        below(rng, table_shape[0], (5,)),
        indices,
        np.int32(dense_shape),
        fed(rng, (5,)),
        values(rng, table_shape),
    )
    assert_matches_litert(*one_node("EMBEDDING_LOOKUP_SPARSE", *operands, out=["float32"], combiner=combiner))


@given(generators(), shapes(), numbers)
def test_hashtable_lookup(rng, shape, dtype):
    keys = np.cumsum(rng.integers(1, 3, (ROWS, shape[0])), 1, np.int32) - 3
    wanted, entries = Fed(rng.integers(-4, 7, (ROWS, 6), np.int32)), fed(rng, shape, dtype)
    check("HASHTABLE_LOOKUP", wanted, Fed(keys), entries, out=[dtype, "uint8"])
    check("HASHTABLE_LOOKUP", wanted, keys[0], entries.rows[0], out=[dtype, "uint8"])


def _table_model(imports, default):
    """A table that an initializer fills with each pair of keys and values in turn."""
    key_type, value_type = (DType.of(column.dtype) for column in imports[0])

    def table(builder):
        handle = builder.tensor((1,), "resource")
        return builder.op("HASHTABLE", out=handle, table_id=7, key_dtype=key_type, value_dtype=value_type)

    init, b = Builder("init"), Builder()
    for columns in imports:
        init.op("HASHTABLE_IMPORT", table(init), *columns, out=[])
    b.op("CALL_ONCE", out=[], init_subgraph=init.subgraph())
    found = b.op("HASHTABLE_FIND", table(b), b.input((2, 2), key_type), default, out=b.tensor((2, 2), value_type))
    return b.finish(found, b.op("HASHTABLE_SIZE", table(b), out=b.tensor((1,), "int64")))


def test_a_hashtable_keeps_its_first_import_and_the_first_of_equal_keys():
    words, numbers = np.array([b"ant", b"bee", b"ant", b""], object), np.int64([5, 2**40, 6, 5])
    by_word = _table_model([(words, numbers), (words[::-1], numbers)], np.int64(-1))
    assert_matches_litert(by_word, [np.array([[[b"ant", b"cow"], [b"bee", b"Ant"]]] * 2)])
    by_number = _table_model([(numbers, words)], np.array(b"?", object))
    assert_matches_litert(by_number, [np.int64([[[5, 6], [0, 2**40]], [[1, 1], [6, 6]]])])


def test_a_hashtable_that_was_never_filled_cannot_be_read():
    b = Builder()
    table = b.op("HASHTABLE", out=b.tensor((1,), "resource"), key_dtype=DType.STRING, value_dtype=DType.INT64)
    found = b.op("HASHTABLE_FIND", table, b.input((1,), "string"), np.int64(0), out=b.tensor((1,), "int64"))
    with pytest.raises(ModelError, match="never filled"):
        Interpreter(b.finish(found), "numpy", "none")


@pytest.mark.parametrize("item_bytes", [1, 3, 4, 12, 13, 28, 29, 60, 61, 124, 125, 200])
def test_lsh_projection_hashes_items_of_any_length(item_bytes, rng):
    seeds, items = values(rng, (3, 11)), fed(rng, (4, item_bytes), "uint8")
    check("LSH_PROJECTION", seeds, items, out=["int32"], type="DENSE")
    check("LSH_PROJECTION", seeds, fed(rng, (4, item_bytes), "int32"), fed(rng, (4,)), out=["int32"], type="SPARSE")


@given(generators(), shapes(max_rank=3, max_size=40), numbers, st.sampled_from(["int16", "int32"]))
def test_top_k_prefers_the_lower_index(rng, shape, dtype, index_type):
    count = int(rng.integers(shape[-1] + 1))
    check("TOPK_V2", fed(rng, shape, dtype), count, out=[dtype, index_type])


def test_top_k_orders_special_floats():
    x = Fed(np.float32([[0.0, np.nan, -np.inf, -0.0, np.inf, -1e-45, 0.0, -np.nan, -2, 1e-45]]))
    assert run(*one_node("TOPK_V2", x, 10, out=["float32", "int32"]))[1].tolist() == [[4, 9, 0, 3, 6, 5, 8, 2, 1, 7]]


@given(generators(), st.integers(0, 12), numbers, index_types)
def test_unique(rng, size, dtype, index_type):
    check("UNIQUE", below(rng, 5, (size,), dtype), out=[dtype, index_type], idx_out_type=DType(index_type))


@given(generators(), shapes(), st.sampled_from(["bool", "float32", "int8", "int64"]))
def test_where(rng, shape, dtype):
    check("WHERE", below(rng, 2, shape, dtype), out=["int64"])


_TABLE, _BAD = np.zeros((3, 2), np.float32), np.int32([[0], [3], [2], [-1]])


@pytest.mark.parametrize(
    ("op", "operands", "rows", "reason"),
    [
        ("GATHER", [_TABLE, Fed(_BAD)], [1, 3], "index 3 is out of range for a size of 3"),
        ("GATHER", [_TABLE, Fed(np.int64([0, 2**32]))], [1], "index 4294967296"),
        ("GATHER_ND", [_TABLE, Fed(np.int32([[2, 1], [1, 2]]))], [1], "index 2 is out of range for a size of 2"),
        ("EMBEDDING_LOOKUP", [Fed(_BAD), _TABLE], [1, 3], "index 3"),
        ("SCATTER_ND", [Fed(_BAD[..., None]), _TABLE[:1], [3, 2]], [1, 3], "index 3"),
        ("SPARSE_TO_DENSE", [Fed(_BAD), [3], 1.0, 0.0], [1, 3], "index 3"),
        ("UNSORTED_SEGMENT_SUM", [_TABLE[:1], Fed(_BAD), 3], [1], "segment 3"),
        ("SEGMENT_SUM", [_TABLE[:2], Fed(np.int32([[0, 1], [1, 1], [0, 2], [-1, 0]]))], [1, 2, 3], "must start at 0"),
        ("EMBEDDING_LOOKUP_SPARSE", [Fed(_BAD), [[0, 0]], [1, 1], [1.0], _TABLE], [1, 3], "index 3"),
    ],
)
def test_an_index_out_of_range_fails_its_row(op, operands, rows, reason):
    with pytest.raises(RowError, match=reason) as caught:
        run(*one_node(op, *operands, out=["float32"]))
    assert caught.value.rows == rows


@pytest.mark.parametrize(
    ("op", "operands", "options", "problem"),
    [
        ("GATHER", [_TABLE, Fed([[0.5]])], {}, "must hold integer indices"),
        ("GATHER", [_TABLE, Fed(_BAD)], {"axis": 1, "batch_dims": 1}, "batch_dims 1 does not suit"),
        ("GATHER_ND", [_TABLE, Fed([[0, 0, 0]])], {}, "cannot address"),
        ("SCATTER_ND", [Fed(_BAD), _TABLE, [3, 2]], {}, "cannot scatter"),
        ("SPARSE_TO_DENSE", [Fed(_BAD), [3, 3], 1.0, 0.0], {}, "cannot place"),
        ("UNSORTED_SEGMENT_MAX", [_TABLE, Fed(_BAD), 3], {}, "do not suit"),
        ("TOPK_V2", [Fed(_TABLE), 3], {}, "cannot take the top 3"),
    ],
)
def test_a_malformed_node_is_refused_before_any_row(op, operands, options, problem):
    with pytest.raises(ModelError, match=problem):
        Interpreter(one_node(op, *operands, out=["float32"], **options)[0], "numpy", "none")
