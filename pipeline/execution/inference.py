"""How a sweep's models get through a batch: once each, unless a task has its own way, as language models do."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

from interpreter import TensorSpec
from pipeline.data.binding.binding import Arrays
from pipeline.models.model import Model, Opened

Clock: TypeAlias = Callable[[str], AbstractContextManager[None]]
"""Books the time inside it to a stage."""

_WARM_UP_ROWS = 8


class Computed(NamedTuple):
    """Each for each model."""

    inputs: list[Arrays]
    """What its `whole` form would take for the same rows."""
    outputs: list[Arrays]
    reduced: Sequence[Any] = ()
    """What is left of outputs that are too large to keep."""


@dataclass(frozen=True)
class Inference:
    models: Sequence[Model]
    """With the inputs that the data feeds, and the outputs that consumers get."""
    _: KW_ONLY
    notes: Sequence[str] = ()
    row_bytes: int = 0
    """Of the first rows as they are stored, where the models' inputs do not tell how large a row is."""
    is_a_tasks_own: ClassVar[bool] = False
    """Whether it has reduced the outputs for one task, which then needs no labels, and alone compares the models."""

    def entries(self, index: int) -> Sequence[Model]:
        """What a worker opens for that model. The first is its `whole` form, as its file has it."""
        return [self.models[index]]

    def seen(self, index: int, spec: TensorSpec) -> TensorSpec:
        """A tensor of that model, as consumers get it."""
        return spec

    def run(self, opened: Sequence[Sequence[Opened]], inputs: list[Arrays], clock: Clock) -> Computed:
        """Raises `RowError`."""
        with clock("interpret"):
            return Computed(inputs, [own[0].run(arrays) for own, arrays in zip(opened, inputs)])

    def warm_up(self, opened: Sequence[Sequence[Opened]], inputs: list[Arrays]) -> None:
        """The first call of a kernel pays for cold caches and untouched memory, which no timing should show."""
        for own, arrays in zip(opened, inputs):
            own[0].run({name: rows[:_WARM_UP_ROWS] for name, rows in arrays.items()})
