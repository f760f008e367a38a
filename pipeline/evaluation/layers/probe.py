"""Measures paired tensors, a few rows at a time."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from interpreter import ModelError, RowError
from interpreter.ir import Module, Value
from interpreter.ir.types import Array
from pipeline.data.binding.binding import Arrays
from pipeline.evaluation.differences import row_cosines
from pipeline.evaluation.layers.pairing import Pair
from pipeline.evaluation.layers.pieces import Piece, Tap
from pipeline.evaluation.rows import alike, as_floats, squeezed
from pipeline.measures.accumulators import Columns, Count, Extreme, Keyed, Record, Sum
from pipeline.models.model import Model

_SLICE_BYTES = 64 << 20
_WORKING_BYTES_PER_VALUE = 64

Tensors: TypeAlias = Mapping[Value, Array]


class LayerTally(Record):
    """One pair of tensors."""

    def __init__(self, _: str = "") -> None:
        self.rows, self.values, self.clipped, self.own_failures = map(
            Count, ("rows", "values", "clipped", "own_failures")
        )
        self.signal, self.noise, self.cosine = map(Sum, ("signal", "noise", "cosine"))
        self.own_signal, self.own_noise = Sum("own_signal"), Sum("own_noise")
        self.baseline_min, self.baseline_max = (Extreme("baseline", largest=largest) for largest in (False, True))
        self.candidate_min, self.candidate_max = (Extreme("candidate", largest=largest) for largest in (False, True))


class Probe:
    def __init__(self, models: Sequence[Model], modules: Sequence[Module], pairs: Sequence[Pair]) -> None:
        self._pairs, self._partner = pairs, {pair.candidate: pair.baseline for pair in pairs}
        self._baseline = Tap(models[0], modules[0], list(self._partner.values()))
        self._candidate = Tap(models[1], modules[1], list(self._partner))
        self._layers = [self._layer(pair) for pair in pairs]
        self._slice_rows = 1

    def _layer(self, pair: Pair) -> tuple[Piece | None, Piece] | None:
        """The baseline's and the candidate's. A conversion has no work for the baseline to match."""
        try:
            ours = Piece(self._candidate, pair.candidate, self._candidate.specs)
            is_given = pair.baseline in (*self._baseline.inputs, *map(self._partner.get, ours.sources))
            return None if is_given else Piece(self._baseline, pair.baseline, self._baseline.specs), ours
        except ModelError:
            return None

    def measure(self, baseline: Arrays, candidate: Arrays) -> Keyed[LayerTally]:
        tally, start = Keyed(LayerTally), 0
        count = len(next(iter(baseline.values()), ())) if self._pairs else 0
        while start < count:
            rows = range(start, min(start + self._slice_rows, count))
            try:
                row_bytes = self._add_slice(tally, baseline, candidate, slice(rows.start, rows.stop))
            except RowError as error:
                raise error.renumbered(rows) from error
            start, self._slice_rows = rows.stop, max(1, _SLICE_BYTES // row_bytes)
        return tally

    def _add_slice(self, tally: Keyed[LayerTally], baseline: Arrays, candidate: Arrays, part: slice) -> int:
        """Returns the bytes that a row's tensors took."""
        found = self._baseline.run({name: rows[part] for name, rows in baseline.items()})
        found |= self._candidate.run({name: rows[part] for name, rows in candidate.items()})
        row_bytes = 1
        for _, stacked in alike(*found.values()):
            tensors = dict(zip(found, stacked))
            tally.add({str(at): own for at in range(len(self._pairs)) if (own := self._measure(at, tensors))})
            # The largest tensor is also held several times over in float64.
            largest = max(rows.size for rows in stacked) * _WORKING_BYTES_PER_VALUE
            row_bytes = max(row_bytes, (sum(rows.nbytes for rows in stacked) + largest) // len(stacked[0]))
        return row_bytes

    def _measure(self, at: int, tensors: Tensors) -> Columns:
        pair = self._pairs[at]
        expected, found = (_real(value, tensors[value]) for value in (pair.baseline, pair.candidate))
        if not expected.size or squeezed(expected.shape[1:]) != squeezed(found.shape[1:]):
            return {}
        a, b = as_floats(expected), as_floats(found)
        signal, gaps = np.vecdot(a, a), a - b
        return {
            "rows": len(a),
            "values": a.size,
            "signal": signal,
            "noise": np.vecdot(gaps, gaps),
            "cosine": row_cosines(signal, np.vecdot(b, b), np.vecdot(a, b))[0],
            "clipped": _clipped(pair.candidate, expected.reshape(found.shape)),
            "baseline": _extremes(expected),
            "candidate": _extremes(found),
            **self._own_error(at, tensors),
        }

    def _own_error(self, at: int, tensors: Tensors) -> Columns:
        """Both layers get the baseline's inputs as the candidate's encoding holds them.

        Were the baseline's layer given them unrounded, a bad range would also be blamed on the layers that read it.
        """
        if layer := self._layers[at]:
            pair, (theirs, ours) = self._pairs[at], layer
            fed = {
                value: tensors[value] for value in (pair.baseline, *ours.sources, *(theirs.sources if theirs else ()))
            }
            # A layer may turn down values that its own model would never give it.
            with suppress(ModelError, ValueError):
                for value in filter(self._partner.__contains__, ours.sources):
                    partner = self._partner[value]
                    fed[value] = _recoded(partner, tensors[partner], value, tensors[value].shape)
                    fed[partner] = _recoded(value, fed[value], partner, tensors[partner].shape)
                a = as_floats(_real(pair.baseline, theirs.run(fed) if theirs else fed[pair.baseline]))
                gaps = a - as_floats(_real(pair.candidate, ours.run(fed)))
                return {"own_failures": 0, "own_signal": np.vecdot(a, a), "own_noise": np.vecdot(gaps, gaps)}
        return {"own_failures": len(next(iter(tensors.values()))), "own_signal": [], "own_noise": []}


def _real(value: Value, rows: Array) -> Array:
    quantization = value.type.quantization if value.type.is_quantized else None
    return quantization.dequantize(rows, len(value.type.shape)) if quantization else rows


def _recoded(source: Value, rows: Array, target: Value, shape: tuple[int, ...]) -> Array:
    kind = target.type
    if (source.type.dtype, source.type.quantization) == (kind.dtype, kind.quantization):
        return rows.reshape(shape)
    real = _real(source, rows).reshape(shape)
    if kind.quantization and kind.is_quantized:
        return kind.quantization.quantize(real, len(kind.shape), kind.dtype)
    return real.astype(kind.dtype.numpy, copy=False)


def _clipped(target: Value, real: Array) -> int:
    """How many of the values have no code in `target`."""
    kind = target.type
    if not (kind.quantization and kind.is_quantized):
        return 0
    codes, (lowest, highest) = kind.quantization.unclipped_codes(real, len(kind.shape)), kind.dtype.bounds
    return int(np.count_nonzero(codes < lowest) + np.count_nonzero(codes > highest))


def _extremes(values: Array) -> list[float]:
    return [float(extreme.reduce(values, axis=None)) for extreme in (np.fmin, np.fmax)]
