"""Checks real candidates along the path that follows from the layers' sensitivities."""

import bisect
import logging
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from interpreter.ir import Module
from pipeline.execution.group import WorkerGroup
from pipeline.quantization.layers import Layer, Layers
from pipeline.quantization.precisions import FLOAT, KEPT_FAST, Precision
from pipeline.quantization.rewriting.builder import Builder, Plan
from pipeline.quantization.search.figures import meets_with_room, noise_of
from pipeline.quantization.search.path import Step, steps_up
from pipeline.quantization.search.sensitivity import sensitivities
from pipeline.quantization.split import Split
from pipeline.quantization.trials import Trials
from pipeline.results.summary import Summary

_MODELS_AT_ONCE = 16
_BYTES_AT_ONCE = 1 << 30
_FILLINGS = 12
_CONVERSIONS_SAVED = 500
"""The bytes by which a step may be cheaper than its estimate."""
_NOISE_SPREAD = 4
"""The noise's relative standard error, times the square root of the number of rows."""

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
    """The summary of its comparison on the search's rows."""


@dataclass
class Search:
    layers: Layers
    ladder: Sequence[Precision]
    pinned: Plan
    builder: Builder
    save: Callable[[Module, Path], None]
    file: Path
    """The file to which each candidate is written. It has the name that a candidate must have."""
    trials: Trials
    split: Split
    group: WorkerGroup

    def __post_init__(self) -> None:
        self.require = self.trials.gates_on_rows
        self._sizes: dict[tuple[Precision, ...], int] = {}
        self._checked: dict[tuple[Precision, ...], Candidate] = {}
        self._rungs = [rung for rung in self.ladder if rung is not FLOAT]
        free = [layer for layer in self.layers.all if layer not in self.pinned]
        log.info("measuring the sensitivity of %d layers on %d rows", len(free), self.split.sensitivity.rows)
        self.choices = sensitivities(free, self.ladder, self.builder.constants, self._noises)
        self._lay_path(self._slow_layers())

    def _slow_layers(self) -> set[Layer]:
        """The layers that the lowest precision makes slower on the target than float would."""
        built = self.builder.build(dict.fromkeys(self.layers.all, self.ladder[0]))
        return set() if self.ladder[0] in KEPT_FAST else {self.layers.of[node] for node in built.slow}

    def _lay_path(self, slow: Collection[Layer]) -> None:
        """The `slow` layers start from the second rung."""
        self._allowed = {layer: choices[layer in slow :] for layer, choices in self.choices.items()}
        self._steps = steps_up(self._allowed)
        if set(self._after(self._steps).values()) == {FLOAT}:
            del self._steps[-1:]  # that is the float model, and no answer

    @property
    def checked(self) -> list[Candidate]:
        return sorted(self._checked.values(), key=lambda candidate: candidate.bytes)

    def best(self, max_bytes: int | None) -> Candidate:
        """The smallest that meets the requirements; without any, or if none does, the most faithful that fits."""
        if max_bytes and self._size(self._at(0)) > max_bytes:
            self._lay_path(slow=())  # speed is given up only for a size that cannot be had otherwise
        count = len(self._steps)
        if max_bytes:
            over = bisect.bisect_left(range(count + 1), True, key=lambda at: self._size(self._at(at)) > max_bytes)
            if not over:
                return self._check(self._at(0))
            count = over - 1
        if self.require:
            bisect.bisect_left(range(count + 1), True, key=lambda at: self._check(self._at(at)).has_room)
        # The path takes the layers' noises to add up, and a model in one precision needs no conversions.
        smallest = min(
            (candidate.bytes - 1 for candidate in self.checked if candidate.has_room), default=max_bytes or math.inf
        )
        for plan in [
            uniform_plan for uniform_plan in map(self._uniform, self._rungs) if self._size(uniform_plan) <= smallest
        ][-1:]:
            self._check(plan)
        if max_bytes and not any(candidate.has_room for candidate in self._fitting(max_bytes)):
            self._check(self._filled(count, max_bytes))
        fitting = self._fitting(max_bytes)
        closest = min(
            [candidate for candidate in fitting if candidate.meets] or fitting, key=lambda candidate: candidate.noise
        )
        return next((candidate for candidate in fitting if candidate.has_room), closest)

    def _fitting(self, max_bytes: int | None) -> list[Candidate]:
        return [candidate for candidate in self.checked if candidate.bytes <= (max_bytes or math.inf)]

    def _filled(self, count: int, max_bytes: int) -> Plan:
        """The path so far, and those of its later steps that still fit."""
        taken = self._steps[:count]
        blocked = set[Layer]()
        tries = 0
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
        """The plan with all layers in one precision. A layer that may not have it gets its lowest one."""

        def precision_of(layer: Layer) -> Precision:
            allowed = [choice.precision for choice in self._allowed[layer]]
            return precision if precision in allowed else allowed[0]

        return {layer: self.pinned.get(layer) or precision_of(layer) for layer in self.layers.all}

    def _size(self, plan: Plan) -> int:
        if (key := tuple(plan.values())) not in self._sizes:
            self._written(plan)
        return self._sizes[key]

    def _written(self, plan: Plan) -> Path:
        self.save(self.builder.build(plan).module, self.file)
        self._sizes[tuple(plan.values())] = self.file.stat().st_size
        return self.file

    def _check(self, plan: Plan) -> Candidate:
        if (key := tuple(plan.values())) not in self._checked:
            summary = self.trials.compare([self._written(plan)], self.split.search, self.group, gated=True)
            # A model at the very bound on these rows would miss it on the proof's every other time.
            rows = self.split.search.rows, self.split.proof.rows or self.split.search.rows
            factor = 1 + _NOISE_SPREAD * math.sqrt(sum(1 / entry for entry in rows))
            meets = summary.meets_requirements
            has_room = bool(self.require) and meets and meets_with_room(summary, factor)
            noise = noise_of(summary, summary.models[1].name)
            self._checked[key] = Candidate(plan, self._sizes[key], noise, meets, has_room, summary)
            verdict = "meets the requirements" + " narrowly" * (not has_room) if meets else "misses a requirement"
            log.info("a candidate of %s bytes %s", f"{self._sizes[key]:,}", verdict if self.require else "was measured")
        return self._checked[key]

    def _noises(self, cases: Sequence[Plan]) -> Iterator[float]:
        """The noise at the outputs for each case, with that case's layers quantized and all others in float."""
        files: list[Path] = []
        for at, case in enumerate(cases):
            files.append(self.file.with_stem(f"trial{len(files)}"))
            self.save(self.builder.build({**dict.fromkeys(self.layers.all, FLOAT), **case}).module, files[-1])
            is_full = len(files) == _MODELS_AT_ONCE or sum(file.stat().st_size for file in files) > _BYTES_AT_ONCE
            if is_full or at == len(cases) - 1:
                summary = self.trials.compare(files, self.split.sensitivity, self.group, gated=False)
                yield from (noise_of(summary, model.name) for model in summary.models[1 : 1 + len(files)])
                files = []
