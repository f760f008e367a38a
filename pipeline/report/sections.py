"""Prepares the folder's tables for the page, cut to a size that people can read."""

import base64
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from pipeline.storage.store import Store

Row = Mapping[str, Any]

_MATRIX_CLASSES = 24
_CLASSES_LISTED = 24
_CONFUSIONS_LISTED = 12
_KERNELS_LISTED = 12


def rows_of(store: Store, name: str) -> list[Row]:
    """The rows of one of the folder's tables. There are none if the job did not write it."""
    return store.read_table(name).to_pylist() if store.exists(name) else []


def grouped(rows: Sequence[Row], key: Callable[[Row], Hashable]) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def class_section(classes: Sequence[Row], cells: Sequence[Row], rate: str) -> dict[str, Any]:
    """The section on classes.

    With many classes, it shows those that the last model gets wrong most, and what it takes them for.
    """
    by_model = grouped(classes, lambda row: row["model"])
    indices = sorted({row["class"] for row in classes})
    rates = {model: {row["class"]: row for row in rows} for model, rows in by_model.items()}
    first, last = rates[next(iter(rates))], rates[next(reversed(rates))]

    def trouble(index: int) -> tuple[float, ...]:
        ours, theirs = first.get(index, {}), last.get(index, {})
        before = ours.get(rate) or 0
        after = theirs.get(rate) or 0
        weight = ours.get("support", 0) if rate == "recall" else 1
        return (after - before) * weight, (after - 1) * weight, -ours.get("support", 0)

    return {
        "count": len(indices),
        "rates": rates,
        "listed": indices if len(indices) <= _CLASSES_LISTED else sorted(indices, key=trouble)[:_CLASSES_LISTED],
        "support": {row["class"]: row["support"] for row in classes},
        "matrices": {
            model: _matrix(model_cells, indices)
            for model, model_cells in grouped(cells, lambda row: row["model"]).items()
        },
    }


def _matrix(cells: Sequence[Row], indices: Sequence[int]) -> dict[str, Any]:
    mistakes = sorted((cell for cell in cells if cell["label"] != cell["prediction"]), key=lambda cell: -cell["count"])
    if len(indices) > _MATRIX_CLASSES:
        return {"mistakes": mistakes[:_CONFUSIONS_LISTED]}
    totals = Counter[int]()
    for cell in cells:
        totals[cell["label"]] += cell["count"]
    counts = {(cell["label"], cell["prediction"]): cell["count"] for cell in cells}
    return {
        "columns": [*indices, *{cell["prediction"] for cell in cells} & {None}],
        "rows": indices,
        "cells": {at: {"count": count, "share": count / totals[at[0]]} for at, count in counts.items()},
    }


def galleries(examples: Sequence[Row]) -> dict[tuple[str, str, str], list[Row]]:
    """Groups the examples by kind, model and output."""
    rows = [
        {**row, "picture": _data_uri(row["thumbnail"]), "sketches": json.loads(row.get("sketches") or "[]")}
        for row in examples
    ]
    return grouped(rows, lambda row: (row["kind"], row["model"], row["output"]))


def _data_uri(picture: bytes | None) -> str | None:
    kind = "png" if picture and picture.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}" if picture else None


def time_section(timings: Sequence[Row]) -> dict[str, Any]:
    def kernel(row: Row) -> Hashable:
        return tuple(row[key] for key in ("subgraph", "node", "op", "name", "backend"))

    models = {}
    for model, rows in grouped(timings, lambda row: row["model"]).items():
        kernels = _totals(rows, kernel)
        models[model] = {
            "seconds": sum(row["seconds"] for row in rows),
            "kernels": kernels[:_KERNELS_LISTED],
            "kernel_count": len(kernels),
            "operators": _totals(rows, lambda row: row["op"]),
        }
    by_worker = grouped(timings, lambda row: row["worker"])
    workers = _totals(timings, lambda row: row["worker"])
    return {
        "models": models,
        "workers": [worker | {"rows": _rows_run(by_worker[worker["worker"]])} for worker in workers],
    }


def _rows_run(timings: Sequence[Row]) -> int:
    """The number of rows that one model's first operator saw. Operators in a loop's body see a row many times."""
    operators = grouped(
        timings, lambda row: (row["node"] is None, row["model"], row["subgraph"], row["node"], row["name"])
    )
    return sum(row["rows"] for row in operators[min(operators)])


def _totals(timings: Sequence[Row], key: Callable[[Row], Hashable]) -> list[dict[str, Any]]:
    """Slowest first. `share` is of the whole, and `length` of the slowest."""
    totals = []
    for rows in grouped(timings, key).values():
        seconds, macs = (sum(row[column] for row in rows) for column in ("seconds", "macs"))
        rate = macs / seconds / 1e9 if macs and seconds else None
        totals.append({**rows[0], "seconds": seconds, "rate": rate})
    totals.sort(key=lambda total: -total["seconds"])
    whole, slowest = (gather([total["seconds"] for total in totals] or [0]) or 1 for gather in (sum, max))
    return [total | {"share": total["seconds"] / whole, "length": total["seconds"] / slowest} for total in totals]
