"""The whole way from a column to one input of one model."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from interpreter import RowError, TensorSpec
from interpreter.ir.types import Array
from pipeline.data.arrow.blocks import Block, Faults, gathered
from pipeline.data.binding.readers import Images, Reader
from pipeline.data.forms import Form, Misfit
from pipeline.data.transforms.base import Placement
from pipeline.data.transforms.chain import Chain
from pipeline.data.transforms.geometry import Resize
from pipeline.data.transforms.layout import Colours, Reshape, with_channels
from pipeline.data.transforms.numbers import encoded
from pipeline.job.model_options import InputOptions
from pipeline.job.plugins import find_function


@dataclass(frozen=True)
class Coding:
    """The input whose quantized codes a column holds."""

    model: str
    spec: TensorSpec


@dataclass(frozen=True)
class Feed:
    spec: TensorSpec
    reader: Reader
    options: InputOptions
    form: Form
    coding: Coding | None = None
    """None if the column holds real values."""
    normalized_as: str | None = None
    """The model whose metadata the mean and std come from, if the job does not give them."""
    borrowed_from: str | None = None
    """The model whose own `input` the columns come from, for want of any other sign."""

    @cached_property
    def chain(self) -> Chain:
        return Chain.of(
            self.options,
            self.spec,
            self.form,
            self.coding.spec if self.coding else None,
            isinstance(self.reader, Images),
        )

    @cached_property
    def first_resize(self) -> Resize | None:
        """If it is Pillow's, and the first thing to happen to an RGB image. Doing it twice changes nothing."""
        if self.options.preprocess or self.chain.moves[:1] != [Colours(3)]:
            return None
        step = self.chain.moves[1]
        return step if type(step) is Resize and step.method not in ("tensorflow", "opencv") else None

    def placement(self, height: int, width: int) -> Placement:
        """A user's function is taken to stretch the whole picture."""
        if self.options.preprocess and (picture := self.form.picture()) and min(picture.height, picture.width) > 0:
            return Placement.of(height, width).stretched(picture.height, picture.width)
        return self.chain.placement(height, width)

    def convert(self, block: Block, faults: Faults) -> Iterator[tuple[Block, int]]:
        """The rows that the input can take, in its shape and type, each time with the number of clipped values."""
        if name := self.options.preprocess:
            for made in gathered(self._made_by(name, block, faults)):
                yield from self._attempt(self._from_function, made, faults, f"what {name} makes of {self.reader}")
        else:
            yield from self._attempt(self.chain, block, faults, str(self.reader))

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

    def _from_function(self, values: Array) -> tuple[Array, int]:
        meaning, values = self.options.input_values, Reshape(self.form)(values)
        return encoded(values, self.spec, meaning == "codes" or (meaning == "auto" and values.dtype == self.spec.dtype))

    def _made_by(self, name: str, block: Block, faults: Faults) -> Iterator[tuple[int, Array]]:
        function = find_function(name)
        keywords = {"name": self.spec.name} if _takes_name(function) else {}
        samples = block.values
        if isinstance(self.reader, Images):
            picture = self.form.picture()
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
