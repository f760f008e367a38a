"""A feed reads one column, transforms it, and gives one input of one model."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from interpreter import RowError, TensorSpec
from interpreter.ir.types import Array
from pipeline.choices import Choice
from pipeline.data.arrow.blocks import Block, Faults, gathered
from pipeline.data.binding.readers import Audio, Images, Reader
from pipeline.data.forms import Form, Misfit
from pipeline.data.transforms.base import Placement
from pipeline.data.transforms.chain import Chain
from pipeline.data.transforms.geometry import Resize
from pipeline.data.transforms.layout import Colours, Reshape, with_channels
from pipeline.data.transforms.numbers import encoded
from pipeline.job.model_options import InputOptions
from pipeline.job.plugins import find_function
from pipeline.runners.token_inputs import Role, role_called

BUILT_IN_STEPS = ("layout", "resize", "letterbox", "crop", "channel_order", "mean", "std")
Made: TypeAlias = dict[tuple[str, int], Mapping[str, Any]]
"""The dictionaries that a user's function has returned, by function and row. One call serves several inputs."""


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
    role: Role | None = None
    """For a text model, whether this input takes the ids, the mask, the segments or the positions."""
    reason: str = ""
    """Why the input gets these columns."""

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
        """The feed's resize, if it is the first step on an RGB image and its result is bytes too.

        The reader can then resize while it decodes. The feed's own resize finds the right size, and does nothing.
        """
        if self.options.preprocess or self.chain.moves[:1] != [Colours(3)]:
            return None
        step = self.chain.moves[1]
        return step if type(step) is Resize and step.method != "tensorflow" else None

    def placement(self, height: int, width: int) -> Placement:
        """A user's function is taken to stretch the whole picture."""
        if self.options.preprocess and (picture := self.form.picture()) and min(picture.height, picture.width) > 0:
            return Placement.of(height, width).stretched(picture.height, picture.width)
        return self.chain.placement(height, width)

    def convert(self, block: Block, faults: Faults, made: Made | None = None) -> Iterator[tuple[Block, int]]:
        """The rows that the input can take, in its shape and type, each time with the number of clipped values."""
        if name := self.options.preprocess:
            for made_block in gathered(self._made_by(name, block, faults, {} if made is None else made)):
                yield from self._attempt(made_block, faults, f"what {name} makes of {self.reader}")
        else:
            yield from self._attempt(block, faults, str(self.reader))

    def encode(self, values: Array) -> tuple[Array, int]:
        """Rows as the reader or the user's function gives them. Raises `Misfit`, or `RowError` for some rows."""
        if not self.options.preprocess:
            return self.chain(_as_pcm(values, self.spec) if isinstance(self.reader, Audio) else values)
        meaning = self.options.input_values
        values = Reshape(self.form)(values)
        return encoded(values, self.spec, meaning == "codes" or (meaning == "auto" and values.dtype == self.spec.dtype))

    def counts(self, block: Block, part: Block) -> dict[str, int]:
        """The counts to report for a `part` that this feed has converted from the `block`."""
        return {"values": part.values.size}

    def describe(self, counts: Mapping[str, int]) -> dict[str, Any]:
        function = self.options.preprocess
        description: dict[str, Any] = {
            "values": "function" if function else "codes" if self.coding else "real",
            "preprocessing": {"preprocess": function} if function else self.options.given(BUILT_IN_STEPS),
            "transforms": [{"name": "function"}] if function else self.chain.describe(),
        }
        if isinstance(self.reader, Audio):
            description["transforms"].insert(0, {"name": "resample", "rate": self.reader.rate})
        if self.normalized_as:
            description["normalization_from"] = f"the metadata of {self.normalized_as}"
        if self.coding:
            description["codes_of"] = self.coding.model
        if counts and self.spec.quantization and not self.chain.passes_codes:
            description |= {"clipped": counts["clipped"], "clipped_share": counts["clipped"] / max(counts["values"], 1)}
        return description

    def choices(self, subject: str) -> Iterator[Choice]:
        yield Choice(subject, f"{self.reader}, read as {self.reader.kind}", self.reason)
        if self.coding:
            reason = "--codes-of, --input-values, or the column has the type of that model's codes"
            yield Choice(f"values of {subject}", f"codes of {self.coding.model}", reason)
        if self.normalized_as:
            value = f"mean {self.options.mean or [0.0]}, std {self.options.std or [1.0]}"
            yield Choice(f"normalization of {subject}", value, f"the metadata of {self.normalized_as} states it")

    def warnings(self, model: str, counts: Mapping[str, int]) -> list[str]:
        """The warnings that its counts call for."""
        return []

    def _attempt(self, block: Block, faults: Faults, subject: str) -> Iterator[tuple[Block, int]]:
        try:
            values, clipped = self.encode(block.values)
        except Misfit as misfit:
            for row in block.rows.tolist():
                faults.setdefault(row, f"{subject} {misfit}")
        except RowError as error:
            for row, reason in error.renumbered(block.rows.tolist()).reasons.items():
                faults.setdefault(row, f"{subject} {reason}")
            if (rest := np.delete(np.arange(len(block.rows)), error.rows)).size:
                yield from self._attempt(Block(block.rows[rest], block.values[rest]), faults, subject)
        else:
            yield Block(block.rows, values), clipped

    def _made_by(self, name: str, block: Block, faults: Faults, made: Made) -> Iterator[tuple[int, Array]]:
        function = find_function(name)
        keywords = {"name": self.spec.name} if _takes_name(function) else {}
        samples = block.values
        if isinstance(self.reader, Images):
            picture = self.form.picture()
            samples = with_channels(samples, picture.channels if picture and picture.channels in (1, 4) else 3)
        for row, sample in zip(block.rows.tolist(), samples):
            try:
                if (result := made.get((name, row))) is None:
                    # A copy, since other models read the same memory.
                    result = function(sample.copy() if isinstance(sample, np.ndarray) else sample, **keywords)
                if isinstance(result, Mapping) and not keywords:
                    made[name, row] = result
                values = self._entry_in(result) if isinstance(result, Mapping) else np.asarray(result)
            except Exception as error:  # the user's code may raise anything, and it costs one row
                faults.setdefault(row, f"{name} failed on {self.reader}: {type(error).__name__}: {error}")
            else:
                yield row, values

    def _entry_in(self, result: Mapping[str, Any]) -> Array:
        """Finds this input's entry by its name, or by what that name stands for in a text model.

        A document comes without its padding.
        """
        by_role = {role_called(str(key)): key for key in result}
        keys = (self.spec.name, plain_name(self.spec), self.role and by_role.get(self.role))
        if (key := next((key for key in keys if key in result), None)) is None:
            raise ValueError(f"its dictionary has {', '.join(map(repr, result))}, and no {plain_name(self.spec)!r}")
        values = np.asarray(result[key])
        return values[np.asarray(result[by_role["mask"]]) != 0] if self.spec.ragged and "mask" in by_role else values


def _as_pcm(signal: Array, spec: TensorSpec) -> Array:
    """An input of plain integers takes samples over its whole range."""
    if spec.quantization or spec.dtype.kind not in "iu":
        return signal
    bounds = np.iinfo(spec.dtype)
    half = (bounds.max - bounds.min + 1) / 2
    return np.asarray(np.clip(np.rint(signal.astype(np.float64) * half) + half + bounds.min, bounds.min, bounds.max))


def plain_name(spec: TensorSpec) -> str:
    """The input's name without the prefix and suffix that the converter adds."""
    return spec.name.removeprefix("serving_default_").removesuffix(":0")


def _takes_name(function: Callable[..., Any]) -> bool:
    try:
        return "name" in inspect.signature(function).parameters
    except ValueError:  # a built-in function need not have a signature
        return False
