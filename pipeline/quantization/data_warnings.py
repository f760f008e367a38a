"""Warns of calibration data that the model cannot have been trained on, such as rows that are all the same."""

import math
from collections.abc import Iterator

from interpreter.ir.module import EntryPoint
from pipeline.errors import JobRefused
from pipeline.quantization.calibration.observer import Statistics
from pipeline.quantization.calibration.sweep import Calibration

_FEW_ROWS = 16


def warnings_on_data(entry: EntryPoint, statistics: Statistics, calibration: Calibration, rows: int) -> Iterator[str]:
    """Raises `JobRefused` for data from which nothing can be learned."""
    inputs = dict(zip(entry.input_names, entry.graph.inputs))
    if not statistics.inputs.parts:
        raise JobRefused("the calibration data is empty: none of its rows reached the model; check --data")
    alike = [
        name for name, input_tally in statistics.inputs.parts.items() if len(input_tally.digests) == 1 and rows > 1
    ]
    flat = [
        name
        for name, value in inputs.items()
        if (observed := calibration.spreads.get(value)) and observed.low == observed.high
    ]
    if {*alike, *flat} >= inputs.keys():
        raise JobRefused(
            f"the calibration data is constant: every row gives the input {' and '.join(map(repr, inputs))} the same "
            "values, from which no range can be learned; give rows like those that the model will meet"
        )
    if rows < _FEW_ROWS:
        yield f"the calibration data has only {rows} row{'s' * (rows > 1)}; ranges from so few may clip other rows"
    for name, value in inputs.items():
        if (spread := calibration.spreads.get(value)) is None:
            continue
        if spread.low == -math.inf:
            yield f"the input {name!r} gets values that are not finite (-inf), so what reads it stays in float"
        elif name in alike or name in flat:
            yield f"the calibration data is constant in the input {name!r}; other values there may be clipped"
