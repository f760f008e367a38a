"""A model's results as standard Arrow types."""

from typing import Any

import numpy as np
import pyarrow as pa

from interpreter import TensorSpec


def tensor_column(spec: TensorSpec, rows: Any) -> pa.Array:
    """Without the model's leading 1. The type follows from the spec and the dtype alone, so all parts share it."""
    column = pa.array(np.ravel(rows))
    for size in reversed(spec.shape[1:] if spec.shape[:1] == (1,) else spec.shape):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column
