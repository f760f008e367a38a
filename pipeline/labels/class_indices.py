"""Converts labels to indices of the model's classes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array
from pipeline.labels.class_names import ClassNames
from pipeline.metrics.confusion import MOST_CLASSES
from pipeline.tensors import flat

_UNLABELLED = -1


@dataclass(frozen=True)
class ClassReader:
    count: int | None
    offset: int
    names: ClassNames
    by_number: Mapping[int, int]
    """The class that each of the data's numbers is the name of, if they are not the classes themselves."""

    def of_numbers(self, numbers: Array, ignored: Array | None = None) -> Array:
        """`numbers` has any shape after its rows. Raises `RowError`, at positions among those."""
        wide = numbers.astype(np.float64 if numbers.dtype.kind == "f" else np.int64) + self.offset
        if self.by_number:
            distinct, which = np.unique(numbers, return_inverse=True)
            wide = np.array([self.by_number.get(number, -1) for number in distinct.tolist()])[which].reshape(
                numbers.shape
            )
        valid = (wide >= 0) & (wide < (self.count or MOST_CLASSES))
        if self.names.has_unlabelled:
            valid &= numbers != _UNLABELLED
        if numbers.dtype.kind == "f":
            valid &= wide == np.floor(wide)
        if ignored is not None:
            valid = valid | ignored
            wide = np.where(ignored, 0, wide)
        if not valid.all():
            valid, given = flat(valid), flat(numbers)
            bad = np.flatnonzero(~valid.all(axis=1)).tolist()
            raise RowError({at: self._misfit(given[at][~valid[at]][0].item(), ignored is not None) for at in bad})
        return wide.astype(np.int64, copy=False)

    def of_one_hot(self, rows: Array) -> Array:
        """Along the last axis. Raises `RowError`."""
        valid = flat(is_one_hot(rows)).all(axis=1)
        if not valid.all():
            reason = "the label is not one-hot; for other targets give --task regression"
            raise RowError(dict.fromkeys(np.flatnonzero(~valid).tolist(), reason))
        return self.of_numbers(rows.argmax(axis=-1))

    def of_names(self, column: pa.Array) -> Array:
        """Raises `RowError`."""
        encoded = column.dictionary_encode(null_encoding="encode")
        indices = np.zeros(len(encoded.dictionary), np.int64)
        reasons = {}
        for at, name in enumerate(encoded.dictionary.to_pylist()):
            try:
                indices[at] = self._of_name(name)
            except ValueError as error:
                reasons[at] = str(error)
        positions = encoded.indices.to_numpy()
        if reasons:
            raise RowError({row: reasons[at] for row, at in enumerate(positions.tolist()) if at in reasons})
        return np.asarray(indices[positions])

    def _of_name(self, name: str | None) -> int:
        if name is None:
            raise ValueError("the label is null")
        if self.names.by_index:
            index = self.names.index_of(name)
            given = None
        elif name.strip().isdecimal():
            index = int(name) + self.offset
            given = int(name)
        else:
            raise ValueError(f"the label {name!r} is a name; give the classes' names with --labels-file")
        if not 0 <= index < (self.count or MOST_CLASSES):
            raise ValueError(self._misfit(index - self.offset if given is None else given, False))
        return index

    def _misfit(self, label: float, in_mask: bool) -> str:
        if not float(label).is_integer():
            return f"the label {label} is not a class's number; for real targets give --task regression"
        if label == _UNLABELLED and self.names.has_unlabelled and not in_mask:
            return "the label is -1, which stands for none, as in many test splits; use a split that has labels"
        if self.by_number and not in_mask:
            return f"the data's class {label:.0f} is not among the classes' names; add it to --labels-file"
        if in_mask and self.count == 2:
            return f"the mask has the value {label:.0f}; store the classes as 0 and 1, or give --ignore-label for it"
        shifted = f" with --label-offset {self.offset}" if self.offset else ""
        classes = f"classes, 0 to {self.count - 1}" if self.count else "classes, which start at 0"
        remedy = f"give --ignore-label {label:.0f} to leave such pixels out, or " if in_mask else ""
        return (
            f"the label {label:.0f}{shifted} is outside the model's {classes}; "
            f"{remedy}set --label-offset if the data numbers its classes otherwise"
        )


def is_one_hot(rows: Array) -> Array:
    return np.asarray((np.count_nonzero(rows, axis=-1) == 1) & (rows == 1).any(axis=-1))
