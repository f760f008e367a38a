"""The first labels of a data set, from which a task is recognized."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array, Shape
from pipeline.data.arrow.columns import arrays_of, element_dtype, holds_encoded
from pipeline.data.arrow.schemas import is_text
from pipeline.data.arrow.tensor_columns import without_rows
from pipeline.errors import JobRefused
from pipeline.labels.class_indices import is_one_hot
from pipeline.labels.mask_colours import WHITE, without_colours
from pipeline.tensors import squeezed


@dataclass(frozen=True)
class LabelSample:
    """The first sound labels, as far as they have one shape."""

    values: Array

    @property
    def shape(self) -> Shape:
        return squeezed(self.values.shape[1:])

    @property
    def is_text(self) -> bool:
        return self.values.dtype.hasobject

    @property
    def is_float(self) -> bool:
        return self.values.dtype.kind == "f"

    @property
    def is_whole(self) -> bool:
        return not self.is_float or bool((self.values == np.floor(self.values)).all())

    @property
    def is_binary(self) -> bool:
        return bool(np.isin(self.values, (0, 1)).all())

    @property
    def is_one_hot(self) -> bool:
        return bool(self.shape) and bool(is_one_hot(self.values.reshape(-1, *self.shape)).all())


def sample_labels(head: pa.RecordBatch, column: str) -> LabelSample:
    field = head.schema.field(column)
    if is_text(field.type):
        return LabelSample(np.empty(0, object))
    if element_dtype(field) is None and not holds_encoded(field.type):
        raise JobRefused(f"the labels are {field.type}; they must be numbers, names or masks, or go to a --metric")
    try:
        rows = arrays_of(head, column)
    except RowError as error:
        if len(error.rows) < head.num_rows:
            return sample_labels(without_rows(head, error.rows), column)
        if field.type.num_fields or holds_encoded(field.type):
            raise JobRefused(f"none of the first labels can be read: {error.reasons[0]}") from None
        return LabelSample(np.empty(0, element_dtype(field)))
    if holds_encoded(field.type):
        rows = list(map(_as_mask, rows))
    values = np.stack([row for row in rows if row.shape == rows[0].shape])
    return LabelSample(values[np.isfinite(values).reshape(len(values), values[0].size).all(axis=1)])


def _as_mask(picture: Array) -> Array:
    with suppress(ValueError):  # its row will say why not
        return without_colours(picture, WHITE)
    return picture
