"""The interface of a backend. The numpy kernels define what operators mean; a backend claims those it is fast at."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from interpreter.ir.types import Array
from interpreter.ops.contract.context import Tensor
from interpreter.trace.calls import Call


@dataclass(frozen=True)
class Region:
    """Consecutive calls that one backend has claimed. Every shape is known and has passed its operator's rule.

    Each input and each output crosses through a PERMUTE, which the backend carries out and times. Constant
    operands are not inputs: they have their `data`.
    """

    inputs: Sequence[Tensor]
    calls: Sequence[Call]
    outputs: Sequence[Tensor]


class RowsAtFault(Exception):
    """One of a region's first `calls` has met a bad row. The numpy kernels then run again, to say which row and why."""

    def __init__(self, calls: int) -> None:
        self.calls = calls


class RegionKernel(Protocol):
    def __call__(self, inputs: Sequence[Array], count: int) -> tuple[Sequence[Array], Array]:
        """Run `count` rows, at least one.

        Each input is C-contiguous, aligned, in its tensor's dtype and of shape `(count, *tensor.shape)`. Returns the
        outputs in the same form, in memory that is the caller's from then on, and the seconds spent on each input,
        each call and each output, in that order. Raises `RowsAtFault`.
        """


@runtime_checkable
class TakesTurns(Protocol):
    """A `RegionKernel` that can also run many small batches in one call, as the steps of a stream are."""

    slice_rows: int
    """The best size for a batch."""

    def in_turn(self, arrays: Sequence[Array], firsts: Sequence[Array], counts: Array) -> Array:
        """Runs several batches, one after another, and returns the seconds as `__call__` does.

        `counts` has the number of rows in each batch. `arrays` has the inputs and then the outputs, in the form that
        `__call__` takes but of any length. For each array, `firsts` has the row at which each batch begins. A batch may
        read what an earlier one wrote.
        """


class Backend(Protocol):
    name: str
    slice_bytes: int
    """How much a slice of rows may hold in host memory when numpy kernels run between this backend's regions."""

    def claims(self, call: Call) -> bool:
        """Asked only of static calls."""

    def pays_off(self, region: Region) -> bool:
        """Whether running here gains more than the PERMUTEs cost. If not, the calls stay with numpy."""

    def compile(self, region: Region) -> RegionKernel: ...
