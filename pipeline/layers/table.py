"""`layers.parquet`, and the summary's section on it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter.ir import Value
from pipeline.layers.layer import LayerTally
from pipeline.layers.pairing import Pair
from pipeline.layers.study import Study
from pipeline.metrics.accumulators import Keyed
from pipeline.metrics.intervals import decibels, ratio
from pipeline.metrics.metric import Metric
from pipeline.results.summary import LayerStudy

METRICS = (Metric("own_sqnr_db", "own signal to noise", "decibels"), Metric("clipped", "clipped values", "rate"))
_WORST_LISTED = 5
_SCHEMA = pa.schema(
    {"candidate": pa.string(), "node": pa.int32(), "op": pa.string(), "name": pa.string(), "rank": pa.int32()}
    | dict.fromkeys(("sqnr_db", "own_sqnr_db", "mse", "own_mse", "cosine", "clipped"), pa.float64())
    | dict.fromkeys(("baseline_min", "baseline_max", "candidate_min", "candidate_max"), pa.float64())
    | dict.fromkeys(("range_min", "range_max"), pa.float64())
    | {"dtype": pa.string(), "baseline_node": pa.int32(), "baseline_name": pa.string(), "paired_by": pa.string()}
    | {"rows": pa.int64()}
)


def conclude_layers(studies: Sequence[Study], tally: Keyed[Keyed[LayerTally]]) -> tuple[pa.Table, list[LayerStudy]]:
    """The table has each candidate's layers in the order of its graph."""
    everything = []
    section = []
    for study in studies:
        name = study.candidate.name
        pairs, ours, theirs = study.pairing(study.baseline.module(), study.candidate.module())
        layers = [{"candidate": name} | _layer(pair, tally[name][str(at)]) for at, pair in enumerate(pairs)]
        ranked = sorted((layer for layer in layers if layer["own_sqnr_db"] is not None), key=_own_quality)
        for rank, layer in enumerate(ranked, 1):
            layer["rank"] = rank
        everything += layers
        inexact = [layer for layer in ranked if layer["own_sqnr_db"] != math.inf]
        unpaired = {"baseline": list(map(_place, ours)), "candidate": list(map(_place, theirs))}
        found = {"candidate": name, "paired": len(pairs), "worst": inexact[:_WORST_LISTED], "unpaired": unpaired}
        section.append(LayerStudy.model_validate(found))
    return pa.Table.from_pylist(everything, _SCHEMA), section


def _own_quality(layer: dict[str, Any]) -> float:
    return -math.inf if math.isnan(layer["own_sqnr_db"]) else float(layer["own_sqnr_db"])


def _place(value: Value) -> dict[str, Any]:
    node = value.producer
    return {"node": node.origins[0] if node else None, "op": node.label if node else None, "name": value.name}


def _layer(pair: Pair, tally: LayerTally) -> dict[str, Any]:
    rows = tally.rows.value
    values = tally.values.value
    power = {
        key: getattr(tally, key).over(rows and max(values, 1)) for key in ("signal", "noise", "own_signal", "own_noise")
    }
    has_own = rows and not tally.own_failures.value
    layer = _place(pair.candidate) | {
        "sqnr_db": decibels(power["signal"], power["noise"]),
        "own_sqnr_db": decibels(power["own_signal"], power["own_noise"]) if has_own else None,
        "mse": power["noise"],
        "own_mse": power["own_noise"] if has_own else None,
        "cosine": tally.cosine.over(rows),
        "clipped": ratio(tally.clipped.value, values),
        "dtype": str(pair.candidate.type.dtype),
        "baseline_node": _place(pair.baseline)["node"],
        "baseline_name": pair.baseline.name,
        "paired_by": pair.paired_by,
        "rows": rows,
    }
    ends = (f"{side}_{end}" for side in ("baseline", "candidate") for end in ("min", "max"))
    return layer | {end: getattr(tally, end).value for end in ends} | _quantized_range(pair.candidate)


def _quantized_range(value: Value) -> dict[str, float]:
    kind = value.type
    quantization = value.type.quantization
    if not (quantization and kind.is_quantized):
        return {}
    low, high = ((bound - quantization.zero_point) * quantization.scale for bound in kind.dtype.bounds)
    return {"range_min": float(np.min(low)), "range_max": float(np.max(high))}
