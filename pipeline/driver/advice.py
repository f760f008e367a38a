"""Warns of a job's problems, and adds notes on where it could save time or space."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pipeline.data.arrow.columns import element_type
from pipeline.data.binding.readers import Tensors
from pipeline.execution.sweep import Sweep, SweepTally
from pipeline.planning.plan import Plan
from pipeline.predictors.predictor import RawOutputs
from pipeline.tensors import row_bytes_of

_OPERATORS_SHOWN = 3
_LARGE_RESULTS = 10e9
_LARGE_ROW = 1e6
_NOTICEABLE_SECONDS = 2
_NOTICEABLE_SHARE = 0.3
_CONVERSION = (
    "import pyarrow as a, pyarrow.dataset as d; "
    "r = d.dataset('DATA', partitioning='hive').scanner(batch_size=256, use_threads=False).to_reader(); "
    "w = a.ipc.new_file('data.arrow', r.schema); [w.write(b) for b in r]; w.close()"
)

log = logging.getLogger(__name__)


def announce(notes: Iterable[str], warnings: Iterable[str]) -> None:
    for note in notes:
        log.info("%s", note)
    for warning in warnings:
        log.warning("%s", warning)


def warnings_of(plan: Plan, total: SweepTally[Any]) -> list[str]:
    """The warnings about the models and the data that the rows in `total` call for."""
    sweep = plan.sweep
    found = []
    for model in sweep.models:
        if count := len(model.simulated):
            more = f" and {count - _OPERATORS_SHOWN} more" if count > _OPERATORS_SHOWN else ""
            found.append(
                f"{model.name}: with no integer definition, and so run as dequantize, compute, quantize: "
                f"{', '.join(model.simulated[:_OPERATORS_SHOWN])}{more}"
            )
        found += [f"{model.name} would not run so on {model.target}: {departure}" for departure in model.departures]
        if model.metadata.problem:
            found.append(f"{model.name}: {model.metadata.problem}; it is not used")
    if (size := sweep.dataset.rows * row_bytes_of(sweep.stored)) > _LARGE_RESULTS:
        found.append(
            f"results/ will take about {size / 1e9:,.0f} GB; store fewer outputs with --outputs, or --outputs none"
        )
    return [*found, *plan.choices.warnings, *sweep.binding.warnings(total.binding)]


def notes_on_cost(sweep: Sweep, seconds: Mapping[str, float]) -> Iterator[str]:
    """`seconds` are the workers', by stage."""
    row_bytes = row_bytes_of(sweep.stored)
    if row_bytes > _LARGE_ROW and not isinstance(sweep.predictor, RawOutputs):
        yield f"the raw outputs take {row_bytes / 1e6:,.1f} MB a row; --outputs none stores only the predictions"
    readers = (feed.reader for feeds in sweep.binding.feeds.values() for feed in feeds)
    kinds = [sweep.dataset.schema.field(reader.names[0]).type for reader in readers if isinstance(reader, Tensors)]
    waited = seconds.get("read", 0)
    total = sum(seconds.values())
    is_slow = waited > max(_NOTICEABLE_SECONDS, _NOTICEABLE_SHARE * total)
    if is_slow and sweep.dataset.format == "parquet" and any(element_type(kind) != kind for kind in kinds):
        yield (
            f"the workers waited {waited / total:.0%} of their time for Parquet's lists, which are decoded value by "
            f'value. An Arrow copy is read in place; for the file or folder DATA: python -c "{_CONVERSION}"'
        )
