from functools import partial

import numpy as np

from interpreter.ir import DType
from tests.support.builder import Builder
from tests.support.examples import example


def single(op, inputs, outputs=("float32",), **options):
    """One node whose operands are all graph inputs, and their rows. Lists of Python integers become int32."""
    b = Builder()
    columns = [np.asarray(rows, None if isinstance(rows, np.ndarray) else np.int32) for rows in inputs]
    operands = [b.input(rows.shape[1:], "string" if rows.dtype.hasobject else rows.dtype) for rows in columns]
    results = b.op(op, *operands, out=[b.tensor((), dtype) for dtype in outputs], **options)
    return b.finish(*results), columns


def _from_table(op, inputs, outputs, options, rng):
    drawn = [rng.standard_normal((3, *x)).astype(np.float32) if isinstance(x, tuple) else x for x in inputs]
    return single(op, drawn, outputs, **options)


def row(op, *inputs, outputs=("float32",), name=None, **options):
    """A tuple among `inputs` is the shape of random floats; anything else is an operand's three rows."""
    example(partial(_from_table, op, inputs, outputs, options), name or op.lower())


row("RESHAPE", (1, 2, 6), [[1, -1], [3, 4], [1, 12]])
row("SQUEEZE", (1, 3, 1), squeeze_dims=(-1,))
row("EXPAND_DIMS", (2, 3), [0, -1, 1])
row("TRANSPOSE", (2, 3, 4), [[2, 0, 1], [0, 1, 2], [-1, 1, 0]])
row("SHAPE", (2, 3), outputs=["int32"])
row("RANK", (2, 3), outputs=["int32"])
row("CONCATENATION", (2, 3), (2, 1), axis=-1)
row("PACK", (2, 3), (2, 3), axis=1, values_count=2)
row("UNPACK", (3, 2), outputs=["float32"] * 2, axis=1, num=2)
row("SPLIT", [0, 1, -1], (2, 4), outputs=["float32"] * 2, num_splits=2)
row("SPLIT_V", (4, 4), [[1, -1], [0, 4], [2, 2]], [0, 1, -1], outputs=["float32"] * 2, num_splits=2)
row("SLICE", (4, 5), [[0, 1], [2, 0], [1, 2]], [[2, 3], [1, -1], [0, 2]])
row("STRIDED_SLICE", (4, 5), [[0, 4], [1, -1], [2, 0]], [[3, 0], [9, 1], [3, 5]], [[1, -2], [2, -1], [1, 1]])
row(
    "STRIDED_SLICE",
    (4, 5),
    [[0, 4], [-1, 2], [2, 3]],
    [[1, -3]] * 3,
    [[1, -2]] * 3,
    shrink_axis_mask=1,
    offset=True,
    name="strided_slice_of_fixed_size",
)
row("DYNAMIC_UPDATE_SLICE", (4, 5), (2, 2), [[0, 1], [9, -1], [1, 3]])
row("PAD", (2, 3), [[[0, 1], [2, 0]], [[0, 0], [0, 0]], [[1, 1], [1, 1]]])
row("PADV2", (2,), [[[0, 1]], [[2, 2]], [[0, 1]]], ())
row("MIRROR_PAD", (3,), [[[0, 1]], [[2, 2]], [[1, 0]]])
row("DILATE", (2, 3), [[1, 2], [3, 1], [1, 2]], ())
row("GATHER", (2, 4, 3), [[3, 0], [1, 1], [2, 3]], axis=1)
row("GATHER", (2, 3, 4), [[[3], [0]], [[1], [1]], [[2], [3]]], axis=2, batch_dims=1, name="gather_in_batches")
row("GATHER_ND", (2, 4, 3), [[[1, 3]], [[0, 0]], [[1, 2]]])
row("EMBEDDING_LOOKUP", [[3, 0], [1, 1], [2, 3]], (4, 3))
row("DENSIFY", (2, 3))
row("REVERSE_V2", (2, 3, 4), [[0, 2], [1, 0], [-1, 1]])
row("REVERSE_SEQUENCE", (4, 3, 2), [[4, 2], [0, 1], [3, 3]], seq_dim=0, batch_dim=2)
row("SPACE_TO_DEPTH", (1, 4, 2, 3), block_size=2)
row("DEPTH_TO_SPACE", (1, 2, 1, 8), block_size=2)
row("SPACE_TO_BATCH_ND", (1, 6, 2), [[2], [3], [2]], [[[0, 0]], [[1, 5]], [[3, 3]]])
row("BATCH_TO_SPACE_ND", (6, 2, 2), [[2], [3], [2]], [[[0, 0]], [[1, 1]], [[1, 2]]])
row("FILL", [[2, 3], [1, 0], [2, 3]], ())
row("BROADCAST_TO", (3, 1), [[2, 3, 2], [1, 3, 1], [1, 3, 4]])
row("BROADCAST_ARGS", [[3, 1], [1, 2], [4, 1]], [[2], [1], [2]], outputs=["int32"])
row("TILE", (2, 3), [[1, 2], [3, 0], [2, 2]])
row("RANGE", [0, 2, 1], [5, 9, 7], [1, 3, 2], outputs=["int32"])
row("ONE_HOT", [[0, 2], [-1, 1], [5, 0]], [3, 2, 3], (), (), axis=0)
row("MATRIX_DIAG", (2, 3))
row("MATRIX_SET_DIAG", (2, 3, 4), (2, 3))
row("SCATTER_ND", [[[0], [0]], [[2], [1]], [[1], [0]]], (2, 2), [[3, 2], [4, 2], [3, 2]])
row("SPARSE_TO_DENSE", [[0, 2], [1, 1], [2, 0]], [[3], [4], [3]], (2,), ())
row("SEGMENT_SUM", (3, 2), [[0, 0, 1], [0, 1, 2], [0, 0, 0]])
for _name in ("SUM", "PROD", "MAX", "MIN"):
    row(f"UNSORTED_SEGMENT_{_name}", (3, 2), [[2, 0, 2], [-1, 1, 1], [0, 0, 0]], [3, 4, 3])
row(
    "EMBEDDING_LOOKUP_SPARSE",
    [[1, 3], [0, 0], [2, 1]],
    [[[0, 0], [0, 1]], [[0, 0], [1, 0]], [[1, 0], [1, 1]]],
    [[2, 2], [3, 2], [2, 2]],
    (2,),
    (4, 3),
    combiner="SQRTN",
)
row("HASHTABLE_LOOKUP", [[5, -2], [7, 1], [9, 0]], [[-2, 1], [1, 7], [0, 8]], (2, 3), outputs=["float32", "uint8"])
row("LSH_PROJECTION", (2, 3), (4, 2), (4,), outputs=["int32"], type="SPARSE")
row("TOPK_V2", (2, 5), [2, 5, 0], outputs=["float32", "int32"])
row("UNIQUE", [[3, 1, 3, 2], [0, 0, 0, 0], [4, 3, 2, 1]], outputs=["int32", "int32"])
row("WHERE", [[[0, 1], [1, 1]], [[0, 0], [0, 0]], [[1, 0], [0, 0]]], outputs=["int64"])
row("RFFT2D", (2, 3, 4), [[4, 4], [1, 8], [2, 2]], outputs=["complex64"])
row("REDUCE_WINDOW", (6,), (), [[2], [3], [2]], [[1], [2], [2]], [[2], [1], [1]], reduce_function="ADD")

_OVERLAPS, _FLOORS, _SIGMAS = np.float32([[0.1, 0.5, 0.3], [-9, 0, 0.5], [0.5, 0, 0.2]])
row("NON_MAX_SUPPRESSION_V4", (9, 4), (9,), [4, 4, 12], _OVERLAPS, _FLOORS, outputs=["int32"] * 2)
row(
    "NON_MAX_SUPPRESSION_V5",
    *[(9, 4), (9,), [4, 4, 12], _OVERLAPS, _FLOORS, _SIGMAS],
    outputs=["int32", "float32", "int32"],
)


@example
def hashtable(rng):
    b = Builder()
    table = b.op("HASHTABLE", out=b.tensor((1,), "resource"), key_dtype=DType.STRING, value_dtype=DType.INT64)
    b.op("HASHTABLE_IMPORT", table, b.input((2,), "string"), b.input((2,), "int64"), out=[])
    found = b.op("HASHTABLE_FIND", table, b.input((3,), "string"), b.input((), "int64"), out=b.tensor((3,), "int64"))
    module = b.finish(found, b.op("HASHTABLE_SIZE", table, out=b.tensor((1,), "int64")))
    words = np.array([b"ant", b"bee", b""], object)
    return module, [
        words[[[0, 1], [2, 2], [1, 2]]],
        rng.integers(9, size=(3, 2)),
        np.tile(words, (3, 1)),
        -np.arange(3),
    ]
