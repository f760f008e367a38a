"""Masks that are stored at their photo's size."""

from dataclasses import dataclass, replace
from typing import Self

from interpreter.ir.types import Array
from pipeline.data.binding import Binding
from pipeline.data.forms import Misfit
from pipeline.data.preparation import Preparation


@dataclass(frozen=True)
class MaskGeometry:
    """Resizes and crops a mask as the first model's image is, but to the nearest pixel."""

    preparation: Preparation | None

    @classmethod
    def of(cls, binding: Binding) -> Self:
        for feed in next(iter(binding.feeds.values())):
            preparation, options = feed.preparation, feed.preparation.options
            if options.resize or options.crop:
                layout = None if preparation.from_images else options.layout
                options = options.model_copy(update={"resize_method": "nearest", "layout": layout})
                return cls(replace(preparation, options=options, from_images=False))
        return cls(None)

    def applied(self, mask: Array) -> Array:
        """What it cannot apply to stays as it is, and is then turned down for its shape."""
        if self.preparation is None or mask.squeeze().ndim != 2 or mask.dtype.kind not in "biuf":
            return mask
        try:
            return self.preparation.arranged(mask.squeeze()[None])[0, ..., 0]
        except Misfit:
            return mask
