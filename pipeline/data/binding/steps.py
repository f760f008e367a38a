"""Cuts a row that holds a whole sequence into the steps that a model takes."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from interpreter import RowError
from interpreter.ir.types import Array, Shape
from pipeline.data.arrow.blocks import Block, Faults
from pipeline.data.binding.feed import Feed, Made
from pipeline.data.forms import Form, Misfit, show_shape

_VALUES_AT_ONCE = 1 << 20


@dataclass(frozen=True, kw_only=True)
class StepFeed(Feed):
    """A feed that gives an array of `(steps, *shape)` for each row. Windows that overlap share their memory."""

    hop: int | None

    @cached_property
    def _window(self) -> Shape:
        """The input's sizes other than 1. The first is its time."""
        sizes = tuple(size for size in self.form.signature if size != 1)
        return (self.hop, *sizes[1:]) if sizes[:1] == (-1,) and self.hop else sizes

    @cached_property
    def _of_step(self) -> Feed:
        return Feed(self.spec, self.reader, self.options, self.form, self.coding)

    @cached_property
    def _of_frame(self) -> Feed:
        return replace(self._of_step, form=Form(self._window[1:]))

    def convert(self, block: Block, faults: Faults, made: Made | None = None) -> Iterator[tuple[Block, int]]:
        name = self.options.preprocess
        subject = str(self.reader)
        if name:
            subject = f"what {name} makes of {subject}"
        for row, sequence in (
            self._made_by(name, block, faults, {} if made is None else made)
            if name
            else zip(block.rows.tolist(), block.values)
        ):
            try:
                steps, clipped = self._steps(np.asarray(sequence))
            except Misfit as misfit:
                faults.setdefault(row, f"{subject} {misfit}")
            except RowError as error:
                faults.setdefault(row, f"{subject} {error.reasons[error.rows[0]]}")
            else:
                (held := np.empty(1, object))[0] = steps
                yield Block(np.array([row]), held), clipped

    def _steps(self, sequence: Array) -> tuple[Array, int]:
        window = self._window
        size = self.form.size
        if sequence.ndim and not len(sequence):
            return np.empty((0, *self.spec.shape), self.spec.dtype), 0
        sequence = np.atleast_1d(sequence)
        while sequence.ndim > 1 and len(sequence) == 1 and not self.form.accepts(sequence.shape[1:]):
            sequence = sequence[0]
        if self.form.accepts_rows(sequence.shape) and (sequence.ndim > 1 or not window):
            if self.hop:
                raise Misfit(f"has the shape {list(sequence.shape)}, which is in steps already; leave out --hop")
            return self._converted(self._of_step, sequence)
        if sequence.ndim == 1 and len(window) > 1 and size and not sequence.size % (frame := math.prod(window[1:])):
            sequence = (
                sequence.reshape(-1, frame) if self.reader.kind != "audio" or self.options.preprocess else sequence
            )
        if not window or not self._of_frame.form.accepts_rows(sequence.shape):
            taken = show_shape(self.form.signature)
            raise Misfit(
                f"has the shape {list(sequence.shape)}, which is no sequence of the input's {taken} or of its frames"
            )
        if window[0] < 0:
            raise Misfit("is to be cut for an input of any length; give the length of a step as --hop")
        return self._windows(sequence)

    def _windows(self, frames: Array) -> tuple[Array, int]:
        """Samples are followed by silence to fill the last window. Nothing can stand in for other frames."""
        length = self._window[0]
        hop = self.hop or self._window[0]
        if frames.ndim == 1:
            count = min(1 + max(0, math.ceil((len(frames) - length) / hop)), math.ceil(len(frames) / hop))
            needed = (count - 1) * hop + length
        else:
            count = max(0, 1 + (len(frames) - length) // hop)
            needed = max(len(frames), length)
        codes, clipped = self._converted(self._of_frame, frames[:needed], needed)
        windows = np.moveaxis(sliding_window_view(codes, length, axis=0)[::hop][:count], -1, 1)
        return windows.reshape(count, *self.form.fitted(self._window)), clipped

    def _converted(self, feed: Feed, items: Array, length: int | None = None) -> tuple[Array, int]:
        """A piece at a time, since the arithmetic takes several times a piece's memory. Zeros fill the `length`."""
        length = length or len(items)
        step = max(1, _VALUES_AT_ONCE // max(math.prod(items.shape[1:]), 1))
        codes = np.empty((length, *feed.form.fitted(items.shape[1:])), self.spec.dtype)
        clipped = 0
        for start in range(0, length, step):
            piece = items[start : start + step]
            if missing := min(step, length - start) - len(piece):
                silence = self.coding.spec.quantize(np.zeros(1))[0].item() if self.coding else 0
                piece = np.concatenate([piece, np.full((missing, *items.shape[1:]), silence, items.dtype)])
            codes[start : start + step], more = feed.encode(piece)
            clipped += more
        return codes, clipped

    def counts(self, block: Block, part: Block) -> dict[str, int]:
        steps = part.values[0]
        return {"values": steps.size, "steps": len(steps)}

    def describe(self, counts: Mapping[str, int]) -> dict[str, Any]:
        described = super().describe(counts)
        described["transforms"].append({"name": "steps", "hop": self.hop})
        return described | ({"steps": counts["steps"]} if counts else {})
