"""The transforms of one input, in their order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from interpreter import TensorSpec
from interpreter.ir.types import Array
from pipeline.data.forms import Form, Misfit
from pipeline.data.transforms.base import Geometric, Placement, Transform
from pipeline.data.transforms.byte_table import ByteTable
from pipeline.data.transforms.geometry import Crop, Letterbox, Resize
from pipeline.data.transforms.layout import ChannelsLast, Colours, FitImage, Reshape, ToBgr
from pipeline.data.transforms.numbers import Dequantize, Normalize, encoded
from pipeline.job.model_options import InputOptions


@dataclass(frozen=True)
class Chain:
    moves: Sequence[Transform]
    """All that moves values and leaves their meaning."""
    arithmetic: Sequence[Transform]
    reshape: Reshape
    spec: TensorSpec
    passes_codes: bool
    table_channels: int | None
    """The number of channels, if a value's result depends only on itself and its channel.

    Bytes then go through a table.
    """
    _tables: dict[np.dtype[Any], ByteTable | None] = field(default_factory=dict)

    @classmethod
    def of(cls, options: InputOptions, spec: TensorSpec, form: Form, codes_of: TensorSpec | None, images: bool) -> Self:
        """Builds the chain for a column of `images` or of tensors.

        The column holds real values, or the codes of some input.
        """
        picture = form.picture(None if images else options.layout)
        lengths = {len(options.mean), len(options.std)}
        is_whole = codes_of is not None or (spec.dtype.kind != "f" and not spec.quantization and not options.normalizes)
        resizing = str(options.resize), picture, options.resize_method, is_whole
        steps: list[tuple[object, Transform]] = [
            (images and picture, Colours(picture.channels if picture else 0)),
            (options.resize and options.letterbox is None, Resize(*resizing)),
            (options.resize and options.letterbox is not None, Letterbox(*resizing, options.letterbox or 0)),
            (options.crop, Crop(str(options.crop), picture)),
            (images, FitImage(form, ("--crop" if options.resize and not options.crop else "--resize",))),
            (options.channel_order == "bgr", ToBgr()),
        ]
        moves = [step for wanted, step in steps if wanted]
        if not images and (moves or options.layout or (picture and picture.channels in lengths - {1})):
            moves.insert(0, ChannelsLast(picture, options.layout))
        reshape = Reshape(form, bool(moves and picture and picture.channels_first))
        passes_codes = codes_of is not None and same_codes(codes_of, spec) and not options.normalizes
        by_axis = any(port and port.quantization and not port.quantization.per_tensor for port in (spec, codes_of))
        arithmetic: list[Transform] = []
        if codes_of and codes_of.quantization and not passes_codes:
            arithmetic += (
                [Dequantize(codes_of)] if codes_of.quantization.per_tensor else [reshape, Dequantize(codes_of)]
            )
        if options.normalizes:
            arithmetic.append(Normalize(options.mean, options.std, form))
        computes = (arithmetic or spec.quantization) and not passes_codes and spec.dtype.kind in "iuf"
        is_tabular = computes and not by_axis and len(lengths - {0, 1}) < 2
        return cls(moves, arithmetic, reshape, spec, passes_codes, max(1, *lengths) if is_tabular else None)

    def __call__(self, values: Array) -> tuple[Array, int]:
        """Rows in the input's shape and type, and how many values were clipped."""
        values = _through(self.moves, values)
        channels = self.table_channels
        if channels and values.dtype in (np.uint8, np.int8) and channels in (1, *values.shape[1:][-1:]):
            if values.dtype not in self._tables:
                meaning = partial(_through, self.arithmetic)
                self._tables[values.dtype] = ByteTable.of(meaning, values.dtype, channels, self.spec)
            if table := self._tables[values.dtype]:
                values, clipped = table(values)
                return self.reshape(values), clipped
        return encoded(self.reshape(_through(self.arithmetic, values)), self.spec, self.passes_codes)

    def describe(self) -> list[dict[str, Any]]:
        last = "quantize" if self.spec.quantization and not self.passes_codes else "cast"
        return [*(step.describe() for step in (*self.moves, *self.arithmetic, self.reshape)), {"name": last}]

    @property
    def geometry(self) -> list[Geometric]:
        return [step for step in self.moves if isinstance(step, Geometric)]

    def placement(self, height: int, width: int) -> Placement:
        placement = Placement.of(height, width)
        for step in self.geometry:
            placement = step.place(placement)
        return placement

    def picture_size(self, values: Array) -> tuple[int, int]:
        """The height and width of rows as they come in; 0 if they are no pictures."""
        first = next(iter(self.moves), ChannelsLast(self.reshape.form.picture(), None))
        if isinstance(first, ChannelsLast):
            try:
                values = first(values[:1]) if first.picture or self.moves else np.empty((0, 0, 0))
            except Misfit:
                return 0, 0
        return values.shape[1], values.shape[2]

    def move_mask(self, mask: Array, padding: int) -> Array:
        """`(height, width)` as its picture is moved, but to the nearest pixel."""
        steps = [replace(step, method="nearest") if isinstance(step, Resize) else step for step in self.geometry]
        steps = [replace(step, value=padding) if isinstance(step, Letterbox) else step for step in steps]
        return _through(steps, mask[None, ..., None])[0, ..., 0]


def same_codes(a: TensorSpec, b: TensorSpec) -> bool:
    return (a.dtype, a.quantization) == (b.dtype, b.quantization)


def _through(steps: Iterable[Transform], values: Array) -> Array:
    for step in steps:
        values = step(values)
    return values
