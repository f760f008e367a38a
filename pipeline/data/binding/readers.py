"""Reads columns as samples. If several models read a column in the same way, it is read once for all of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.data.arrow import audio, images
from pipeline.data.arrow.blocks import Block, Faults, gathered
from pipeline.data.arrow.columns import image_blocks, present_cells, raw_samples, tensor_blocks
from pipeline.data.arrow.schemas import stored_name
from pipeline.data.transforms.geometry import Resize


@dataclass(frozen=True)
class Reader(ABC):
    columns: tuple[str, ...]
    dtype: np.dtype[Any]
    kind: ClassVar[str]

    @abstractmethod
    def blocks(self, batch: pa.RecordBatch, faults: Faults) -> Iterator[Block]: ...

    @property
    def names(self) -> tuple[str, ...]:
        """The columns as the user knows them."""
        return tuple(map(stored_name, self.columns))

    @property
    def origin(self) -> object:
        """Equal for readers of the same stored values, whatever they make of them."""
        return self.columns

    def __str__(self) -> str:
        first, *others = self.names
        return f"the group of columns {first!r} to {others[-1]!r}" if others else f"column {first!r}"


class Tensors(Reader):
    kind = "tensors"

    def blocks(self, batch: pa.RecordBatch, faults: Faults) -> Iterator[Block]:
        return tensor_blocks(batch, self.columns[0], faults)


class Features(Reader):
    """Several columns of scalars, side by side."""

    kind = "features"

    def blocks(self, batch: pa.RecordBatch, faults: Faults) -> Iterator[Block]:
        values = np.empty((batch.num_rows, len(self.columns)), self.dtype)
        new_faults = Faults()
        for index, name in enumerate(self.columns):
            column = batch[name]
            if pa.types.is_primitive(column.type) and not column.null_count:
                values[:, index] = column.to_numpy(zero_copy_only=False)
                continue
            for block in tensor_blocks(batch, name, new_faults):
                values[block.rows, index] = block.values
        faults.update(new_faults | faults)
        if (rows := np.delete(np.arange(batch.num_rows), list(new_faults))).size:
            yield Block(rows, values[rows] if new_faults else values)


@dataclass(frozen=True)
class Images(Reader):
    max_pixels: int
    deep: bool
    """Whether images of more than 8 bits keep their values. `dtype` is that of the others."""
    exif: bool
    kind = "images"

    def _decode(self, content: bytes) -> Array:
        return images.decode(content, self.max_pixels, deep=self.deep, exif=self.exif)

    def blocks(self, batch: pa.RecordBatch, faults: Faults) -> Iterator[Block]:
        return image_blocks(batch, self.columns[0], faults, lambda _, content: self._decode(content))

    def resized_blocks(self, batch: pa.RecordBatch, faults: Faults, step: Resize, sizes: Array) -> Iterator[Block]:
        """Decodes the images, and applies `step` to each while it is still in the processor's cache.

        It writes each image's original height and width into `sizes`.
        """

        def decode(row: int, content: bytes) -> Array:
            pixels = self._decode(content)
            if pixels.shape[2] != 3 or pixels.dtype != np.uint8:
                return pixels
            sizes[row] = pixels.shape[:2]
            return np.asarray(step(pixels[None])[0])

        return image_blocks(batch, self.columns[0], faults, decode)


class FeatureSteps(Reader):
    """Several columns of lists, side by side at each step."""

    kind = "features"

    def blocks(self, batch: pa.RecordBatch, faults: Faults) -> Iterator[Block]:
        columns = [
            {
                row: row_values
                for block in tensor_blocks(batch, name, faults)
                for row, row_values in zip(block.rows.tolist(), block.values)
            }
            for name in self.columns
        ]
        for row in sorted(set(columns[0]).intersection(*columns)):
            if len({column[row].shape for column in columns}) > 1:
                faults.setdefault(row, f"{self} has lists of different lengths")
            else:
                yield Block(np.array([row]), np.stack([column[row] for column in columns], -1, dtype=self.dtype)[None])


@dataclass(frozen=True)
class Audio(Reader):
    rate: int
    max_bytes: int
    kind = "audio"

    def blocks(self, batch: pa.RecordBatch, faults: Faults) -> Iterator[Block]:
        for row, content in present_cells(batch, self.columns[0], faults):
            try:
                yield Block(np.array([row]), audio.decode(content, self.rate, self.max_bytes)[None])
            except ValueError as error:
                faults.setdefault(row, f"cannot decode the audio in {self}: {error}")


class Blobs(Reader):
    """Bytes as they are, for an input of strings or for the user's function."""

    kind = "bytes"

    def blocks(self, batch: pa.RecordBatch, faults: Faults) -> Iterator[Block]:
        return gathered((row, np.array(cell, object)) for row, cell in present_cells(batch, self.columns[0], faults))


@dataclass(frozen=True)
class RawBytes(Reader):
    """The memory of an array of `dtype`, or of all inputs' arrays one after another."""

    part: int = 0
    part_bytes: tuple[int, ...] = ()
    kind = "raw"

    @property
    def origin(self) -> object:
        return self.columns, self.part

    def blocks(self, batch: pa.RecordBatch, faults: Faults) -> Iterator[Block]:
        if self.part_bytes:
            return gathered(self._parts(batch, faults))
        return gathered(raw_samples(batch, self.columns[0], self.dtype, faults))

    def _parts(self, batch: pa.RecordBatch, faults: Faults) -> Iterator[tuple[int, Array]]:
        total = sum(self.part_bytes)
        start = sum(self.part_bytes[: self.part])
        for row, content in present_cells(batch, self.columns[0], faults):
            if len(content) != total:
                faults.setdefault(row, f"{self} has {len(content):,} bytes, but the inputs take {total:,} together")
            else:
                yield row, np.frombuffer(content[start : start + self.part_bytes[self.part]], self.dtype)
