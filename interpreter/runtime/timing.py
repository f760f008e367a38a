"""The time of every kernel call, kept by the operator of the file that it belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from interpreter.ir.types import Array
from interpreter.trace.calls import Call

_MOST_METERS = 64
"""The most meters that are kept. The plan for each input shape has one, and they must not pile up."""


class Site(NamedTuple):
    """A kernel as users see it."""

    subgraph: int
    origins: tuple[int, ...]
    op: str
    name: str
    backend: str

    @classmethod
    def of(cls, call: Call, backend: str, subgraph: int) -> "Site":
        """`subgraph` stands in for the graph of a PERMUTE, which has none."""
        graph = call.node.graph
        name = call.outputs[0].name if call.outputs else ""
        where = subgraph if graph is None or graph.origin is None else graph.origin
        return cls(where, call.node.origins, call.node.label, call.node.name or name, backend)


@dataclass(frozen=True)
class KernelTiming:
    """Totals for one kernel. The time of an IF or a WHILE is without its bodies, whose kernels have their own."""

    subgraph: int
    node: int | None
    """The operator's index in the file; None for PERMUTE."""
    origins: tuple[int, ...]
    """Every operator of the file that was fused into this kernel."""
    op: str
    name: str
    backend: str
    calls: int
    rows: int
    seconds: float
    macs: int
    """Multiply-adds over all `rows`."""


@dataclass(frozen=True, eq=False)
class Meter:
    """The kernels that one step of a plan calls."""

    sites: Sequence[Site]
    row_macs: Sequence[int] = (0,)
    """For each site, the multiply-adds that every row takes."""


class Stopwatch:
    """Observes runs. Recording is a few additions a step, however many kernels the step has."""

    def __init__(self) -> None:
        self._totals: dict[Meter, tuple[int, int, float | Array, int]] = {}
        self._by_site: dict[Site, tuple[int, int, float, int]] = {}

    def record(self, meter: Meter, rows: int, seconds: float | Array, macs: int = 0, calls: int = 1) -> None:
        """`seconds` has an entry for each of the meter's sites. `macs` are those that its `row_macs` leave out."""
        if (total := self._totals.get(meter)) is None:
            self._totals[meter] = calls, rows, seconds, macs
        else:
            self._totals[meter] = total[0] + calls, total[1] + rows, total[2] + seconds, total[3] + macs

    def absorb(self, other: "Stopwatch") -> None:
        """`other` has only recorded."""
        for meter, (calls, rows, seconds, macs) in other._totals.items():
            self.record(meter, rows, seconds, macs, calls)
        if len(self._totals) > _MOST_METERS + len(other._totals):
            self._settle()

    def timings(self) -> list[KernelTiming]:
        self._settle()
        return [
            KernelTiming(site.subgraph, site.origins[0] if site.origins else None, *site[1:], *total)
            for site, total in self._by_site.items()
        ]

    def _settle(self) -> None:
        """Add the meters' totals to their sites', and let the meters go."""
        for meter, (calls, rows, seconds, macs) in self._totals.items():
            for site, time, row_macs in zip(meter.sites, np.atleast_1d(seconds).tolist(), meter.row_macs):
                old = self._by_site.get(site, (0, 0, 0.0, 0))
                self._by_site[site] = old[0] + calls, old[1] + rows, old[2] + time, old[3] + rows * row_macs + macs
        self._totals.clear()
