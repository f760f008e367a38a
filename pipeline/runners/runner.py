"""The interface of a model that is ready to run. `interpreter.Interpreter` is the main implementation."""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from interpreter import KernelTiming, TensorSpec
from interpreter.ir.types import Array
from pipeline.tensors import Tensors


class Streams(Protocol):
    """The state of some rows that are sequences."""

    def advance(self, inputs: Tensors, outputs: Collection[str] | None = None) -> dict[str, list[Array]]:
        """Runs the next steps of every row, and returns those outputs, or all, at each step. Raises `RowError`."""


class Runner(Protocol):
    @property
    def captured(self) -> Sequence[TensorSpec]:
        """The inner tensors that it returns beside the outputs."""

    def run(self, inputs: Tensors) -> Tensors:
        """Runs each row of a batch as if it were alone. Raises `RowError`."""

    def streams(self, rows: int, carry: Mapping[str, str]) -> Streams:
        """Fresh state for that many rows. `carry` maps an output to the input that gets it at the next step."""

    def timings(self) -> list[KernelTiming]: ...

    def reset_timings(self) -> None: ...
