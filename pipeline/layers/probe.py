"""Takes both models through their layers side by side, a few rows and a few layers at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from interpreter import ModelError, RowError, TensorSpec
from interpreter.ir import Module, Value
from interpreter.targets import target_of
from pipeline.layers.layer import NO_OWN_ERROR, Layer, LayerTally, Trial
from pipeline.layers.masking import masking_of, scores_in
from pipeline.layers.pairing import Pair
from pipeline.layers.pieces import Piece, Side
from pipeline.layers.twins import Twins
from pipeline.metrics.accumulators import Columns, Keyed
from pipeline.runners.model import Model
from pipeline.tensors import Rows, Tensors, alike, row_bytes_of

_STAGE_BYTES = 16 << 20
"""The most bytes of one row's tensors in a stage."""
_SLICE_BYTES = 32 << 20
_WORKING_COPIES = 4
"""How many copies of the largest tensor exist at once."""


class _Stage(NamedTuple):
    pieces: Sequence[Piece]
    layers: Sequence[Layer]

    @property
    def reads(self) -> list[Value]:
        return list(dict.fromkeys(value for layer in self.layers for value in layer.reads))


class Probe:
    def __init__(
        self, models: Sequence[Model], modules: Sequence[Module], pairs: Sequence[Pair], states: Iterable[Pair] = ()
    ) -> None:
        """`states` are inputs that the data does not feed, and that so bring the candidate's earlier errors along."""
        self._pairs = pairs
        partner = {pair.candidate: pair.baseline for pair in (*pairs, *states)}
        self._sides = Side(models[0], modules[0], list(partner.values())), Side(models[1], modules[1], list(partner))
        settings = {(target_of(module).weight_mode_of(module), m.spec.backend) for m, module in zip(models, modules)}
        twins = Twins(partner, same_products=len(settings) == 1, same_target=models[0].target == models[1].target)
        scores = scores_in(self._sides[0].graph)
        self._reordered: dict[Value, Value] = {}
        layers = list[Layer]()
        for pair in pairs:
            masking = masking_of(pair.candidate, is_score=pair.baseline in scores)
            if source := twins.reordered_from(pair.baseline, pair.candidate):
                self._reordered[pair.candidate] = self._reordered.get(source, source)
            elif twins.compute_alike(pair.baseline, pair.candidate):
                layers.append(Layer(pair, masking, None, is_exact=True))
            else:
                layers.append(Layer(pair, masking, self._trial(pair, partner)))
        self._arrange(layers)

    def _arrange(self, layers: Sequence[Layer]) -> None:
        self._stages = list(self._staged(layers))
        self._last_stage = {
            value: stage
            for stage in self._stages
            for value in (*stage.reads, *(source for piece in stage.pieces for source in piece.sources))
        }
        self._slice_rows = 1

    def _trial(self, pair: Pair, partner: Mapping[Value, Value]) -> Trial | None:
        try:
            return Trial(pair, *self._sides, partner)
        except ModelError:
            return None

    def _staged(self, layers: Sequence[Layer]) -> Iterator[_Stage]:
        known = {value for side in self._sides for value in side.graph.inputs}
        for group in _groups(layers, self._sides[0].specs | self._sides[1].specs):
            new = [value for value in _Stage([], group).reads if value not in known]
            wanted = [(side, [value for value in new if value in side.specs]) for side in self._sides]
            yield _Stage([Piece(side, values, known) for side, values in wanted if values], group)
            known.update(new)

    def measure(self, baseline: Tensors, candidate: Tensors) -> Keyed[LayerTally]:
        inputs = {
            value: given[spec.name]
            for side, given in zip(self._sides, (baseline, candidate))
            for value, spec in zip(side.graph.inputs, side.model.inputs)
        }
        parts = defaultdict[Value, list[Columns]](list)
        start = 0
        count = len(next(iter(baseline.values()), ())) if self._pairs else 0
        while start < count:
            rows = range(start, min(start + self._slice_rows, count))
            try:
                peak = self._add_slice(parts, {value: given[rows.start : rows.stop] for value, given in inputs.items()})
            except RowError as error:
                raise error.renumbered(rows) from error
            start = rows.stop
            self._slice_rows = max(1, _SLICE_BYTES * len(rows) // peak)
        return self._added(Keyed(LayerTally), parts)

    def _added(self, tally: Keyed[LayerTally], parts: Mapping[Value, list[Columns]]) -> Keyed[LayerTally]:
        found = {
            value: {key: np.concatenate([p[key] for p in part]) for key in part[0]} for value, part in parts.items()
        }
        found |= {
            value: {**found[source], **NO_OWN_ERROR} for value, source in self._reordered.items() if source in found
        }
        tally.add({str(at): found[pair.candidate] for at, pair in enumerate(self._pairs) if pair.candidate in found})
        return tally

    def _add_slice(self, parts: defaultdict[Value, list[Columns]], live: dict[Value, Rows]) -> int:
        """Returns the most bytes that its tensors took."""
        peak = 1
        for stage in self._stages:
            for piece in stage.pieces:
                live |= piece.run(live)
            sizes = [
                rows.nbytes if not isinstance(rows, list) else sum(r.nbytes for r in rows) for rows in live.values()
            ]
            peak = max(peak, sum(sizes) + _WORKING_COPIES * max(sizes))
            _measure(stage, live, parts)
            live = {value: rows for value, rows in live.items() if self._last_stage.get(value, stage) is not stage}
        return peak


def _measure(stage: _Stage, live: Mapping[Value, Rows], parts: defaultdict[Value, list[Columns]]) -> None:
    reads = stage.reads
    for _, stacked in alike(*map(live.__getitem__, reads)):
        tensors = dict(zip(reads, stacked))
        for layer in stage.layers:
            if columns := layer.measure(tensors):
                parts[layer.pair.candidate].append(columns)


def _groups(layers: Sequence[Layer], specs: Mapping[Value, TensorSpec]) -> Iterator[list[Layer]]:
    group = list[Layer]()
    size = 0
    for layer in layers:
        layer_bytes = row_bytes_of([specs[layer.pair.baseline], specs[layer.pair.candidate]])
        if group and size + layer_bytes > _STAGE_BYTES:
            yield group
            group = []
            size = 0
        group.append(layer)
        size += layer_bytes
    if group:
        yield group
