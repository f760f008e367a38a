"""Measures each layer's sensitivity, and then checks real candidates along the path that follows from it."""

import bisect
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.execution.group import WorkerGroup
from pipeline.quantization.layers import Layer, Layers
from pipeline.quantization.precisions import FLOAT, Precision
from pipeline.quantization.rewriting.builder import Plan
from pipeline.quantization.search.figures import meets_with_room, noise_of
from pipeline.quantization.search.path import Choice, Step, estimated_bytes, steps_up
from pipeline.quantization.split import Split
from pipeline.quantization.trials import Trials
from pipeline.results.summary import Summary

_MODELS_AT_ONCE, _BYTES_AT_ONCE = 16, 1 << 30
_MEASURED_RUNGS = 2
_FINER = 256
"""By how much four more bits cut the noise."""
_FILLINGS = 12
_CONVERSIONS_SAVED = 500
"""The bytes by which a step may be cheaper than its estimate."""
_NOISE_SPREAD = 4
"""Of the noise's relative standard error, times the root of the rows."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    plan: Plan
    bytes: int
    noise: float
    meets: bool
    has_room: bool
    """Whether there are requirements, and it is likely to meet them on other rows too."""
    summary: Summary
    """Of its comparison on the search's rows."""


@dataclass
class Search:
    layers: Layers
    ladder: Sequence[Precision]
    pinned: Plan
    require: Sequence[str]
    write: Callable[[Plan, Path], object]
    file: Path
    """For candidates, and named as theirs must be."""
    trials: Trials
    split: Split
    group: WorkerGroup

    def __post_init__(self) -> None:
        self._sizes: dict[tuple[Precision, ...], int] = {}
        self._checked: dict[tuple[Precision, ...], Candidate] = {}
        self._rungs = [each for each in self.ladder if each is not FLOAT]
        self.choices = self._sensitivities()
        self._steps = steps_up(self.choices)
        if set(self._after(self._steps).values()) == {FLOAT}:
            del self._steps[-1:]  # that is the float model, and no answer

    @property
    def checked(self) -> list[Candidate]:
        return sorted(self._checked.values(), key=lambda each: each.bytes)

    def best(self, max_bytes: int | None) -> Candidate:
        """The smallest that meets the requirements; without any, or if none does, the most faithful that fits."""
        count = len(self._steps)
        if max_bytes:
            over = bisect.bisect_left(range(count + 1), True, key=lambda at: self._size(self._at(at)) > max_bytes)
            if not over:
                return self._check(self._at(0))
            count = over - 1
        if self.require:
            bisect.bisect_left(range(count + 1), True, key=lambda at: self._check(self._at(at)).has_room)
        # The path takes the layers' noises to add up, and a model in one precision needs no conversions.
        smallest = min((each.bytes - 1 for each in self.checked if each.has_room), default=max_bytes or math.inf)
        for plan in [own for own in map(self._uniform, self._rungs) if self._size(own) <= smallest][-1:]:
            self._check(plan)
        if max_bytes and not any(each.has_room for each in self._fitting(max_bytes)):
            self._check(self._filled(count, max_bytes))
        fitting = self._fitting(max_bytes)
        closest = min([each for each in fitting if each.meets] or fitting, key=lambda each: each.noise)
        return next((each for each in fitting if each.has_room), closest)

    def _fitting(self, max_bytes: int | None) -> list[Candidate]:
        return [each for each in self.checked if each.bytes <= (max_bytes or math.inf)]

    def _filled(self, count: int, max_bytes: int) -> Plan:
        """The path so far, and those of its later steps that still fit."""
        taken, blocked, tries = self._steps[:count], set[Layer](), 0
        for step in self._steps[count:]:
            is_near = self._size(self._after(taken)) + step.added_bytes <= max_bytes + _CONVERSIONS_SAVED
            is_tried = is_near and step.layer not in blocked and (tries := tries + 1) <= _FILLINGS
            if is_tried and self._size(self._after([*taken, step])) <= max_bytes:
                taken = [*taken, step]
            else:
                blocked.add(step.layer)
        return self._after(taken)

    def _at(self, count: int) -> Plan:
        return self._after(self._steps[:count])

    def _after(self, steps: Sequence[Step]) -> Plan:
        return {**self._uniform(self.ladder[0]), **{step.layer: step.choice.precision for step in steps}}

    def _uniform(self, precision: Precision) -> Plan:
        return {**dict.fromkeys(self.layers.all, precision), **self.pinned}

    def _size(self, plan: Plan) -> int:
        if (key := tuple(plan.values())) not in self._sizes:
            self._written(plan)
        return self._sizes[key]

    def _written(self, plan: Plan) -> Path:
        self.write(plan, self.file)
        self._sizes[tuple(plan.values())] = self.file.stat().st_size
        return self.file

    def _check(self, plan: Plan) -> Candidate:
        if (key := tuple(plan.values())) not in self._checked:
            summary = self.trials.compare([self._written(plan)], self.split.search, self.group, gated=True)
            # A model at the very bound on these rows would miss it on the proof's every other time.
            rows = self.split.search.rows, self.split.proof.rows or self.split.search.rows
            factor = 1 + _NOISE_SPREAD * math.sqrt(sum(1 / each for each in rows))
            meets = summary.meets_requirements
            has_room = bool(self.require) and meets and meets_with_room(summary, factor)
            noise = noise_of(summary, summary.models[1].name)
            self._checked[key] = Candidate(plan, self._sizes[key], noise, meets, has_room, summary)
            verdict = "meets the requirements" + " narrowly" * (not has_room) if meets else "misses a requirement"
            log.info("a candidate of %s bytes %s", f"{self._sizes[key]:,}", verdict if self.require else "was measured")
        return self._checked[key]

    def _sensitivities(self) -> dict[Layer, list[Choice]]:
        """The noise of each layer alone in a float model: measured for the lowest rungs, and derived for the others."""
        free = [layer for layer in self.layers.all if layer not in self.pinned]
        measured = self._rungs[:_MEASURED_RUNGS]
        log.info("measuring the sensitivity of %d layers on %d rows", len(free), self.split.sensitivity.rows)
        noises = self._noises([(layer, precision) for layer in free for precision in measured])
        choices = {}
        for layer in free:
            own = [next(noises) for _ in measured]
            for precision in self._rungs[len(own) :]:
                # w8a16 leaves the error of the 8-bit weights, and fp16 next to none.
                own.append(min(own[0] / _FINER, own[-1] / 2) if precision.is_integer else own[-1] / _FINER)
            choices[layer] = [
                Choice(precision, estimated_bytes(layer, self.layers, precision), noise)
                for precision, noise in zip(self.ladder, [*own, 0.0])
            ]
        return choices

    def _noises(self, cases: Sequence[tuple[Layer, Precision]]) -> Iterator[float]:
        files: list[Path] = []
        for at, (layer, precision) in enumerate(cases):
            files.append(self.file.with_stem(f"trial{len(files)}"))
            self.write(dict.fromkeys(self.layers.all, FLOAT) | {layer: precision}, files[-1])
            is_full = len(files) == _MODELS_AT_ONCE or sum(file.stat().st_size for file in files) > _BYTES_AT_ONCE
            if is_full or at == len(cases) - 1:
                summary = self.trials.compare(files, self.split.sensitivity, self.group, gated=False)
                yield from (noise_of(summary, model.name) for model in summary.models[1 : 1 + len(files)])
                files = []
