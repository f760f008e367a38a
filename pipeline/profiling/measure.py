"""Measures models, and returns a profile for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from interpreter import ModelError
from interpreter.costs import OperatorCost, is_unpacking, tensor_bytes
from interpreter.ir import Node
from interpreter.ir.graph import reachable_graphs
from interpreter.summary import count_parameters
from interpreter.targets.micro_arena import Arena, plan_arena
from interpreter.targets.tflite_micro import TfliteMicro, resolver_call
from interpreter.trace.departures import find_departures
from pipeline.profiling.parts import time_operators
from pipeline.profiling.stopwatch import RUNTIME_FAULTS, Loaded, Measured, Stopwatch, open_stopwatch, time_in_turns
from pipeline.profiling.subject import Subject
from pipeline.results.profile import ModelProfile, OperatorProfile
from pipeline.runners.hosted.files import file_for

THOROUGH_SECONDS = 1.0
BRIEF_SECONDS = 0.1


@dataclass
class _Timing:
    """The measurements of one model on a real runtime."""

    runtime: str | None = None
    why_none: str | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    rounds: list[float] = field(default_factory=list)
    operators: Mapping[Node, Measured] = field(default_factory=dict)


def profile_models(subjects: Sequence[Subject], seconds: float, *, by_operator: bool) -> list[ModelProfile]:
    """Each model is timed for about `seconds`, and as long again `by_operator`. With 0, no runtime is asked."""
    timings = [_Timing() for _ in subjects]
    if seconds:
        with open_stopwatch() as stopwatch:
            _time_wholes(subjects, timings, stopwatch, seconds)
            for subject, timing in zip(subjects, timings):
                if by_operator and timing.rounds:
                    timing.operators = time_operators(subject, stopwatch, seconds)
    return [_profile(subject, timing, timings[0]) for subject, timing in zip(subjects, timings)]


def _time_wholes(subjects: Sequence[Subject], timings: list[_Timing], stopwatch: Stopwatch, seconds: float) -> None:
    loaded: dict[int, Loaded] = {}
    # A model that fails takes the others of its runtime with it, and those are loaded again.
    while waiting := [at for at, timing in enumerate(timings) if at not in loaded and not timing.why_none]:
        subject, timing = subjects[waiting[0]], timings[waiting[0]]
        runtime = subject.runtime
        try:
            version = runtime.installed_version(runtime.package)
            loaded[waiting[0]] = stopwatch.load(subject)
            loaded[waiting[0]].clock(0)
            timing.runtime = f"{runtime.kernels} ({runtime.package} {version})"
        except RUNTIME_FAULTS as error:
            timing.why_none = str(error).removesuffix("; run it on another runtime")
            loaded = {at: model for at, model in loaded.items() if not model.host.has_ended}
    try:
        for (at, model), rounds in zip(loaded.items(), time_in_turns(list(loaded.values()), seconds)):
            timings[at].facts = model.facts
            timings[at].rounds = rounds
            model.unload()
    except RUNTIME_FAULTS as error:
        for at in loaded:
            timings[at] = _Timing(why_none=str(error))


def _profile(subject: Subject, timing: _Timing, first: _Timing) -> ModelProfile:
    module = subject.module
    target = subject.target
    departures = find_departures(module, subject.spec.signature, subject.limits)
    is_micro = isinstance(target, TfliteMicro)
    arena = _arena_of(subject) if is_micro and not any(departure.is_refusal for departure in departures) else None
    operators = [_operator(subject, cost, timing, arena) for cost in subject.costs]
    peak = max((operator.live_bytes for operator in operators), default=0)
    whole = Measured.of(timing.rounds) if timing.rounds else None
    is_paired = whole and first.rounds and first is not timing
    ratio = Measured.of([ours / theirs for ours, theirs in zip(timing.rounds, first.rounds)]) if is_paired else None
    parts = sum(measured.value for measured in timing.operators.values())
    labels = sorted({node.label for graph in module.graphs for node in graph})
    return ModelProfile(
        name=subject.name,
        sha256=subject.file.sha256,
        target=target.name,
        fast_path=target.fast_path,
        oldest_runtime=target.oldest_release(module),
        departures=[departure.text for departure in departures],
        bytes=subject.file.size,
        parameters=count_parameters(value for graph in module.graphs for value in graph.values()),
        macs=sum(operator.macs for operator in operators),
        peak_bytes=peak,
        peak_operators=[
            operator.node
            for operator in operators
            if operator.live_bytes == peak and operator.subgraph == operators[0].subgraph
        ],
        arena_head_bytes=arena.head_bytes if arena else None,
        arena_bytes=timing.facts.get("arena_bytes"),
        resolver=list(map(resolver_call, labels)) if is_micro else None,
        timed_on=timing.runtime,
        why_untimed=timing.why_none,
        **_with_ends("seconds", whole),
        **_with_ends("latency_ratio", ratio),
        operators_over_whole=parts / whole.value if whole and timing.operators else None,
        operators=operators,
    )


def _arena_of(subject: Subject) -> Arena | None:
    try:
        file, _ = file_for(subject.runtime.name, subject.file, subject.spec, subject.module, subject.graph)
    except ModelError:  # a .circle file that no .tflite can express
        return None
    with file:
        return plan_arena(file.read(), subject.limits)


def _operator(subject: Subject, cost: OperatorCost, timing: _Timing, arena: Arena | None) -> OperatorProfile:
    node = cost.op.node
    target = subject.target
    assert node.graph is not None
    subgraph = subject.module.graphs.index(node.graph)
    index = node.origins[0]
    is_fast = cost.why_slow is None
    if (delegated := timing.facts.get("delegated")) is not None and node.graph is subject.graph and node.outputs:
        is_fast = index in delegated or (is_fast and (is_unpacking(cost.op) or bool(node.subgraphs)))
    why_slow = f"{target.fast_path} has no kernel for {cost.why_slow}"
    # The runtime gets a file without the subgraphs that the entry point does not call.
    in_file = (
        subgraph if subject.graph is subject.module.graphs[0] else reachable_graphs([subject.graph]).index(node.graph)
    )
    return OperatorProfile(
        subgraph=subgraph,
        node=index,
        op=node.label,
        name=node.name,
        macs=cost.macs,
        parameters=count_parameters(cost.weights),
        weight_bytes=sum(tensor_bytes(value.type.dtype, value.type.shape) for value in cost.weights),
        live_bytes=arena.live_bytes.get((in_file, index), 0) if arena else cost.live_bytes,
        fast_path=is_fast if target.fast_path else None,
        why_slow=None if is_fast else why_slow if cost.why_slow else f"{target.fast_path} declined it",
        **_with_ends("seconds", timing.operators.get(node)),
    )


def _with_ends(key: str, measured: Measured | None) -> dict[str, Any]:
    return dict(zip((key, f"{key}_low", f"{key}_high"), measured or (None, None, None)))
