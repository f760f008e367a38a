"""The whole way from a column to one input of one model."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from interpreter import RowError, TensorSpec
from interpreter.ir.types import Array
from pipeline.data.blocks import Block, Faults, gathered
from pipeline.data.byte_table import ByteTable
from pipeline.data.encoding import encoded
from pipeline.data.forms import Misfit
from pipeline.data.geometry import with_channels
from pipeline.data.preparation import Preparation
from pipeline.data.readers import Reader
from pipeline.plugins import find_function


@dataclass(frozen=True)
class Coding:
    """The input whose quantized codes a column holds."""

    model: str
    spec: TensorSpec

    def suits(self, spec: TensorSpec) -> bool:
        return (self.spec.dtype, self.spec.quantization) == (spec.dtype, spec.quantization)


@dataclass(frozen=True)
class Feed:
    spec: TensorSpec
    reader: Reader
    preparation: Preparation
    coding: Coding | None = None
    """None if the column holds real values."""

    @property
    def passes_codes(self) -> bool:
        return self.coding is not None and self.coding.suits(self.spec) and not self.preparation.normalizes

    def convert(self, block: Block, faults: Faults) -> Iterator[tuple[Block, int]]:
        """The rows that the input can take, in its shape and type, each time with the number of clipped values."""
        if name := self.preparation.options.preprocess:
            for made in gathered(self._made_by(name, block, faults)):
                yield from self._attempt(self._from_function, made, faults, f"what {name} makes of {self.reader}")
        else:
            yield from self._attempt(self._from_column, block, faults, str(self.reader))

    def _attempt(
        self, step: Callable[[Array], tuple[Array, int]], block: Block, faults: Faults, subject: str
    ) -> Iterator[tuple[Block, int]]:
        try:
            values, clipped = step(block.values)
        except Misfit as misfit:
            for row in block.rows.tolist():
                faults.setdefault(row, f"{subject} {misfit}")
        except RowError as error:
            for row, reason in error.renumbered(block.rows.tolist()).reasons.items():
                faults.setdefault(row, f"{subject} {reason}")
            if (rest := np.delete(np.arange(len(block.rows)), error.rows)).size:
                yield from self._attempt(step, Block(block.rows[rest], block.values[rest]), faults, subject)
        else:
            yield Block(block.rows, values), clipped

    def _from_column(self, values: Array) -> tuple[Array, int]:
        values = self.preparation.arranged(values)
        if table := self._byte_table(values):
            values, clipped = table(values)
            return self.preparation.in_model_order(values), clipped
        return encoded(self.preparation.in_model_order(self._meaning(values)), self.spec, self.passes_codes)

    def _meaning(self, values: Array) -> Array:
        if self.coding is not None and not self.passes_codes:
            values = self._dequantized(values, self.coding.spec)
        return self.preparation.normalized(values)

    def _byte_table(self, values: Array) -> ByteTable | None:
        """For bytes that take arithmetic, in which only their channel has a say."""
        options, specs = self.preparation.options, [self.spec, *([self.coding.spec] if self.coding else [])]
        scales = [spec.quantization for spec in specs if spec.quantization]
        channels = max(len(options.mean), len(options.std), 1)
        if values.dtype not in (np.uint8, np.int8) or self.passes_codes or self.spec.dtype.kind not in "iuf":
            return None
        if not (scales or self.preparation.normalizes) or not all(scale.per_tensor for scale in scales):
            return None
        lengths = {len(options.mean), len(options.std)}
        if channels > 1 and (values.shape[1:][-1:] != (channels,) or not lengths <= {0, 1, channels}):
            return None
        if values.dtype not in self._tables:
            self._tables[values.dtype] = ByteTable.of(self._meaning, values.dtype, channels, self.spec)
        return self._tables[values.dtype]

    @cached_property
    def _tables(self) -> dict[np.dtype[Any], ByteTable | None]:
        return {}

    def _dequantized(self, codes: Array, owner: TensorSpec) -> Array:
        if owner.quantization and not owner.quantization.per_tensor:
            codes = self.preparation.in_model_order(codes)
        return owner.dequantize(encoded(codes, owner, are_codes=True)[0])

    def _from_function(self, values: Array) -> tuple[Array, int]:
        meaning = self.preparation.options.input_values
        if values.dtype.kind == "c":
            values = np.stack([values.real, values.imag], axis=-1)
        values = values.reshape(len(values), *self.preparation.form.fitted(values.shape[1:]))
        return encoded(values, self.spec, meaning == "codes" or (meaning == "auto" and values.dtype == self.spec.dtype))

    def _made_by(self, name: str, block: Block, faults: Faults) -> Iterator[tuple[int, Array]]:
        function = find_function(name)
        keywords = {"name": self.spec.name} if _takes_name(function) else {}
        samples = block.values
        if self.preparation.from_images:
            picture = self.preparation.form.picture()
            samples = with_channels(samples, picture.channels if picture and picture.channels in (1, 4) else 3)
        for row, sample in zip(block.rows.tolist(), samples):
            try:
                # A copy, since other models read the same memory.
                made = np.asarray(function(sample.copy() if isinstance(sample, np.ndarray) else sample, **keywords))
            except Exception as error:  # the user's code may raise anything, and it costs one row
                faults.setdefault(row, f"{name} failed on {self.reader}: {type(error).__name__}: {error}")
            else:
                yield row, made


def _takes_name(function: Callable[..., Any]) -> bool:
    try:
        return "name" in inspect.signature(function).parameters
    except ValueError:  # a built-in function need not have a signature
        return False
