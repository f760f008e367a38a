"""The interface of a transform."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from interpreter.ir.types import Array


@dataclass(frozen=True)
class Transform(ABC):
    """A small object that is built once for an input. Its fields of plain types are recorded in the summary."""

    @abstractmethod
    def __call__(self, values: Array) -> Array:
        """Rows of one shape. Raises `Misfit` for all of them, or `RowError` for some."""

    def describe(self) -> dict[str, Any]:
        settings = {field.name: getattr(self, field.name) for field in fields(self)}
        name = re.sub(r"(?<=.)(?=[A-Z])", "_", type(self).__name__).lower()
        return {"name": name} | {key: to for key, to in settings.items() if isinstance(to, str | int | float | list)}


class Placement(NamedTuple):
    """Where a picture's pixels have gone: x to `x * scale_x + left`, in an image of `height` and `width`."""

    picture: tuple[int, int]
    """The original picture's height and width, or zeros if the input is not a picture."""
    height: int
    width: int
    scale_y: float = 1.0
    scale_x: float = 1.0
    top: float = 0.0
    left: float = 0.0

    @classmethod
    def of(cls, height: int, width: int) -> "Placement":
        return cls((height, width), height, width)

    def original(self, x: Array, y: Array) -> tuple[Array, Array]:
        return (x - self.left) / self.scale_x, (y - self.top) / self.scale_y

    def stretched(self, height: int, width: int) -> "Placement":
        down, across = height / max(self.height, 1), width / max(self.width, 1)
        return Placement(
            self.picture, height, width, self.scale_y * down, self.scale_x * across, self.top * down, self.left * across
        )

    def framed(self, height: int, width: int, top: int, left: int) -> "Placement":
        return self._replace(height=height, width=width, top=self.top + top, left=self.left + left)


class Geometric(Transform):
    """Moves the pixels of images as `(rows, height, width, channels)`."""

    @abstractmethod
    def place(self, before: Placement) -> Placement: ...
