"""Finds, in the stored results, the rows that are not independent of each other."""

from collections import defaultdict
from collections.abc import Hashable, Mapping

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.conclusion.stored import Slice, StoredScores, slices_in, unit_columns, units_of
from pipeline.measuring.tally import Measures
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.dependence import Dependence
from pipeline.results.columns import KEPT


def read_dependence(measures: Measures, stored: StoredScores) -> Mapping[Slice, Dependence]:
    """Measures how far rows depend on one another, over all rows and in each slice.

    Most data has no repeated unit, and then only the units are read.
    """
    found: defaultdict[Slice, Dependence] = defaultdict(Dependence)
    metrics = (*measures.task_metrics.metrics, *measures.user_metrics.metrics)
    if not any(metric.interval for metric in metrics) or not (repeated := _repeated_units(measures, stored)).size:
        return found
    scores = [metric.column for metric in metrics if metric.column]
    for chunk in stored.chunks([*unit_columns(measures.unit), *scores, *(KEPT + name for name in measures.group_by)]):
        units = units_of(chunk, measures.unit)
        is_repeated = repeated[repeated.searchsorted(units).clip(max=len(repeated) - 1)] == units
        series = _series(measures, chunk)
        for key, positions in slices_in(chunk, measures.group_by):
            chosen = positions[is_repeated[positions]]
            found[key].add(units[chosen], {name: values[chosen] for name, values in series.items()})
    return found


def _repeated_units(measures: Measures, stored: StoredScores) -> Array:
    pieces = [units_of(chunk, measures.unit) for chunk in stored.chunks(unit_columns(measures.unit))]
    units = np.concatenate([np.zeros(0, np.int64), *pieces])
    units.sort()
    return np.unique(units[1:][units[1:] == units[:-1]])


def _series(measures: Measures, chunk: Mapping[str, Columns]) -> dict[Hashable, Array]:
    """Each model's scores under `(model, key)`, and each candidate's losses under `(model, key of the change)`."""
    series: dict[Hashable, Array] = {}
    baseline = measures.models[0]
    for metric in (*measures.task_metrics.metrics, *measures.user_metrics.metrics):
        if metric.column and all(metric.column in columns for columns in chunk.values()):
            for model, columns in chunk.items():
                series[model, metric.key] = columns[metric.column].cast(pa.float64()).to_numpy(zero_copy_only=False)
            for model in measures.models[1:]:
                gain = series[model, metric.key] - series[baseline, metric.key]
                series[model, metric.change.key] = -gain if metric.better == "higher" else gain
    return series
