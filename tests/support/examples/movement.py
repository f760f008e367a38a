from functools import partial

import numpy as np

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
