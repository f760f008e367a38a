"""Measures one pair of tensors."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from interpreter import ModelError
from interpreter.ir import Value
from interpreter.ir.types import Array
from pipeline.layers.masking import Masking
from pipeline.layers.pairing import Pair
from pipeline.layers.pieces import Piece, Side
from pipeline.layers.sums import row_sums
from pipeline.layers.twins import encoded_alike
from pipeline.metrics.accumulators import AccumulatorGroup, Columns, Count, Extreme, Sum
from pipeline.tensors import row_cosines, squeezed

Tensors: TypeAlias = Mapping[Value, Array]


class LayerTally(AccumulatorGroup):
    def __init__(self, _: str = "") -> None:
        self.rows, self.values, self.clipped, self.own_failures = map(
            Count, ("rows", "values", "clipped", "own_failures")
        )
        self.signal, self.noise, self.cosine = map(Sum, ("signal", "noise", "cosine"))
        self.own_signal = Sum("own_signal")
        self.own_noise = Sum("own_noise")
        self.baseline_min, self.baseline_max = (Extreme("baseline", largest=largest) for largest in (False, True))
        self.candidate_min, self.candidate_max = (Extreme("candidate", largest=largest) for largest in (False, True))


NO_OWN_ERROR: Columns = {"own_failures": [], "own_signal": [], "own_noise": []}


class Trial:
    """Runs both models' layers on the same inputs: the baseline's, rounded to the candidate's codes.

    If the baseline's layer got them unrounded, a tensor's bad range would also be blamed on the layers that read it.
    """

    def __init__(self, pair: Pair, baseline: Side, candidate: Side, partner: Mapping[Value, Value]) -> None:
        self._pair = pair
        self._ours = Piece(candidate, [pair.candidate], candidate.specs, on_trial=True)
        self._partner = {value: partner[value] for value in self._ours.sources if value in partner}
        self._theirs: Piece | None = None
        # A conversion has no work for the baseline to match.
        if pair.baseline not in (*baseline.graph.inputs, *self._partner.values()):
            # On its own inputs, a compiled layer would only repeat what it gave in the whole model.
            is_repeated = self._ours.is_compiled and all(encoded_alike(*pair) for pair in self._partner.items())
            self._theirs = None if is_repeated else Piece(baseline, [pair.baseline], baseline.specs, on_trial=True)
        self.reads = [*self._ours.sources, *self._partner.values(), *(self._theirs.sources if self._theirs else ())]
        self.pieces = [self._ours, *filter(None, [self._theirs])]

    def run(self, tensors: Tensors) -> tuple[Array, Array]:
        """The real values that the baseline's layer gives, and the candidate's."""
        pair = self._pair
        fed = {value: tensors[value] for value in (self._pair.baseline, *self.reads)}
        for value, partner in self._partner.items():
            fed[value] = _recoded(partner, tensors[partner], value, tensors[value].shape)
            fed[partner] = _recoded(value, fed[value], partner, tensors[partner].shape)
        expected = (self._theirs.run(fed) if self._theirs else fed)[pair.baseline]
        found = self._ours.run(fed)[pair.candidate]
        return _real(pair.baseline, np.asarray(expected)), _real(pair.candidate, np.asarray(found))


class Layer:
    def __init__(self, pair: Pair, masking: Masking, trial: Trial | None, *, is_exact: bool = False) -> None:
        """Without a `trial`, the layer's own error is unknown, unless the layer is exact."""
        self.pair = pair
        self._masking = masking
        self.trial = trial
        self._is_exact = is_exact
        self.reads = [pair.baseline, pair.candidate, *(trial.reads if trial else ())]

    def measure(self, tensors: Tensors) -> Columns:
        pair = self.pair
        mark, hidden = self._masking
        expected, found = (_real(value, tensors[value]) for value in (pair.baseline, pair.candidate))
        if not expected.size or squeezed(expected.shape[1:]) != squeezed(found.shape[1:]):
            return {}
        expected = expected.reshape(found.shape)
        extremes = _extremes(expected)
        masked = expected <= np.float32(mark) if extremes[0] <= mark else None
        sums = row_sums(expected, found, masked, hidden)
        columns = {
            "rows": [len(found)],
            "values": [found.size - (0 if masked is None else np.count_nonzero(masked))],
            "signal": sums.expected,
            "noise": sums.gaps,
            "cosine": row_cosines(sums.expected, sums.found, sums.both)[0],
            "clipped": [_clipped(pair.candidate, expected, masked)],
            "baseline": extremes if masked is None else _extremes(expected[~masked]),
            "candidate": _extremes(found if masked is None else found[~masked]),
            **NO_OWN_ERROR,
        }
        # A layer may turn down values that its own model would never give it.
        with suppress(ModelError, ValueError):
            if self.trial:
                layer_sums = row_sums(*self.trial.run(tensors), masked, hidden)
                return columns | {"own_signal": layer_sums.expected, "own_noise": layer_sums.gaps}
        return columns if self._is_exact else columns | {"own_failures": [len(found)]}


def _real(value: Value, rows: Array) -> Array:
    quantization = value.type.quantization if value.type.is_quantized else None
    return quantization.dequantize(rows, len(value.type.shape)) if quantization else rows


def _recoded(source: Value, rows: Array, target: Value, shape: tuple[int, ...]) -> Array:
    if encoded_alike(source, target):
        return rows.reshape(shape)
    kind = target.type
    real = _real(source, rows).reshape(shape)
    if kind.quantization and kind.is_quantized:
        return kind.quantization.quantize(real, len(kind.shape), kind.dtype)
    return real.astype(kind.dtype.numpy, copy=False)


def _clipped(target: Value, real: Array, masked: Array | None) -> int:
    """How many of the values have no code in `target`."""
    kind = target.type
    if not (kind.quantization and kind.is_quantized):
        return 0
    codes = kind.quantization.unclipped_codes(real, len(kind.shape))
    lowest, highest = kind.dtype.bounds
    codes = codes if masked is None else codes[~masked]
    return int(np.count_nonzero(codes < lowest) + np.count_nonzero(codes > highest))


def _extremes(values: Array) -> list[float]:
    return [float(extreme.reduce(values, axis=None, initial=np.nan)) for extreme in (np.fmin, np.fmax)]
