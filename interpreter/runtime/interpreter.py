"""`Interpreter`, the public class that runs batches of rows through a model."""

import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from interpreter.backends import open_backends
from interpreter.backends.base import Backend
from interpreter.errors import ModelError, RowError, UnsupportedError, explaining_memory
from interpreter.formats import load
from interpreter.ir.collector import collector_paused
from interpreter.ir.graph import Graph, Value
from interpreter.ir.module import Module, WeightMode
from interpreter.ir.types import Shape
from interpreter.ir.verifier import verify
from interpreter.limits import DEFAULT_LIMITS, Limits
from interpreter.ops.contract.context import Rows, Tensor
from interpreter.passes import optimize
from interpreter.passes.fake_quantization import fake_quantized
from interpreter.runtime.carrying import carried_positions
from interpreter.runtime.plan import Plan
from interpreter.runtime.planner import Planner, working_bytes
from interpreter.runtime.ports import TensorSpec, checked_inputs, input_spec, result_specs, result_tensors, row_count
from interpreter.runtime.streams import Stepper, Streams
from interpreter.runtime.timing import KernelTiming, Stopwatch
from interpreter.targets import target_of, with_target
from interpreter.targets.litert import LitertReference
from interpreter.targets.one import One
from interpreter.trace.calls import Trace
from interpreter.trace.departures import find_departures
from interpreter.trace.rows import compact, group, merge, row_at, take
from interpreter.trace.shapes import has_free_dimensions, workable_trace
from interpreter.trace.stepping import drawing_node, trace_steps
from interpreter.trace.support import refusal, unsupported_parts
from interpreter.trace.tracer import Tracer

_KEPT_PLANS, _KEPT_NATIVE_PLANS = 32, 128
"""The native backend's plans share their weights and their memory, and take longer to make."""
_Traced: TypeAlias = tuple[Trace, list[Tensor]]
"""A trace, with the state tensors that are to follow its results."""


class Interpreter:
    """Runs a model on many rows at once; each row gets what a fresh interpreter would give it alone.

    Args:
        model: A path, or a module, which is left as it is.
        backend: `auto`, `numpy`, `native` or `cuda`. Nodes that the backend does not claim run on numpy.
            Interpreters that are given one result of `open_backends` share their working memory.
        passes: `none`, `exact`, `all`, or names of passes.
        signature: The entry point; None is subgraph 0.
        capture: Names of inner tensors that `run` returns beside the outputs.
        target: Whose numbers and limits apply: `litert`, `litert-reference`, `tflite-micro` or `one`. By default
            `litert` for a `.tflite` file and `one` for a `.circle` file, unless only another can run it.
        weight_mode: Overrides what float activations with integer weights mean in this model.
        fake_quantize: Compute in float and round each result to its codes, as ONE evaluates a quantized model.
        limits: Bounds on sizes and loops.

    Attributes:
        inputs, outputs, captured: Specs, in the order of the file's subgraph and of `capture`.
        simulated: The operators that have no integer definition, and run as dequantize, compute, quantize.
        target: Its name.
        arithmetic: What the results follow: `target`, its kernels as `reference`, `weight_mode` and `fake_quantize`.
        has_state: Whether an invocation may read what the one before it wrote, so that `stream` differs from `run`.
    """

    @explaining_memory
    @collector_paused()
    def __init__(
        self,
        model: str | os.PathLike[str] | Module,
        backend: str | Sequence[Backend] = "auto",
        passes: str | Iterable[str] = "exact",
        signature: str | None = None,
        *,
        capture: Iterable[str] = (),
        target: str | None = None,
        weight_mode: WeightMode | None = None,
        fake_quantize: bool = False,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        self._backends = open_backends(backend) if isinstance(backend, str) else list(backend)
        if isinstance(model, Module):
            verify(model, limits)
            module = model.with_weight_mode(weight_mode)
        else:
            module = load(model, weight_mode=weight_mode, limits=limits)
        module = with_target(module, target)
        followed = target_of(module)
        self.target = followed.name
        self.arithmetic = {
            "target": followed.name,
            "reference": followed.kernels,
            "weight_mode": followed.weight_mode_of(module),
            "fake_quantize": fake_quantize,
        }
        shipped = module
        if fake_quantize:
            module = with_target(fake_quantized(module), LitertReference.name)  # whose QUANTIZE rounds as ONE's does
            if isinstance(followed, One):  # ONE itself runs that float graph in the model's place
                shipped = with_target(module, One.name)
        self._find_departures = partial(find_departures, shipped, signature, limits)
        entry = module.entry_point(signature)
        wanted = [name for name in dict.fromkeys(capture) if name not in entry.output_names]
        _find_tensors(entry.graph, wanted)
        graph = (module := optimize(module, passes, keep=wanted, limits=limits)).entry_point(signature).graph
        self._limits = limits
        self._graph = graph
        self._captured = _find_tensors(graph, wanted)
        self._tracer = Tracer(module, graph, limits)
        trace = self._first_trace = workable_trace(self._tracer, graph)
        if parts := unsupported_parts(graph, trace):
            raise refusal(parts)
        if trace.problems and not has_free_dimensions(graph):
            raise trace.problems[0]

        self.inputs: list[TensorSpec] = list(map(input_spec, entry.input_names, graph.inputs))
        results = result_specs([*entry.output_names, *wanted], graph, self._captured, self._tracer, trace)
        self.outputs: list[TensorSpec] = results[: len(graph.outputs)]
        self.captured: list[TensorSpec] = results[len(graph.outputs) :]
        self.simulated: list[str] = [str(c.node) for c in trace.all_calls() if c.inferred and c.inferred.simulated]
        self.has_state: bool = trace.accesses.lasting or drawing_node(graph) is not None
        self._plans: dict[Hashable, Plan] = {}
        self._stopwatch = Stopwatch()

    @cached_property
    def departures(self) -> list[str]:
        """Where the target would give something else, or refuse the model: each names an operator and says how."""
        return [departure.text for departure in self._find_departures()]

    @explaining_memory
    def run(self, inputs: Mapping[str, npt.ArrayLike]) -> dict[str, Rows]:
        """Run a batch.

        Each input has the shape `(rows, *spec.shape)`, in which a leading 1 of the model's may be left out; rows
        that differ in a free dimension come as a list. Each result is `(rows, *shape)`, or a list of arrays where
        it is ragged or the rows' shapes differ.

        Raises:
            RowError: With every row that fails. The call then adds nothing to the timings.
        """
        operands, count = checked_inputs(self.inputs, inputs)
        specs = [*self.outputs, *self.captured]
        stopwatch = Stopwatch()
        if not count:
            return {spec.name: [] if spec.ragged else np.empty((0, *spec.shape), spec.dtype) for spec in specs}
        try:
            results = self._run_by_shape(operands, count, stopwatch)
        except RowError as error:
            raise self._with_later_failures(error, operands, count) from error.__cause__
        self._stopwatch.absorb(stopwatch)
        return {
            spec.name: [row_at(rows, at) for at in range(count)] if spec.ragged else rows
            for spec, rows in zip(specs, results)
        }

    def stream(self, inputs: Mapping[str, Any], carry: Mapping[str, str] | None = None) -> dict[str, Rows]:
        """Run rows that are sequences: each gets what a fresh interpreter gives when it is invoked step after step.

        Each input is `(rows, steps, *spec.shape)`, or a list of `(steps, *spec.shape)`, and the results are alike.

        Args:
            carry: For each of these outputs, the input that takes it at the next step. Such an input starts at real
                zero, or at its entry in `inputs`, which has no step axis.

        Raises:
            RowError: With every row that fails, and at which step.
        """
        stepper = self._stepper(carry or {})
        fed = [spec for spec in stepper.fed if spec.name in inputs]
        count = row_count(fed[0], inputs[fed[0].name]) if fed else 0
        results = Streams(stepper, count).advance(inputs)
        if any(isinstance(inputs[spec.name], (list, tuple)) for spec in fed):
            return dict(results)
        if not count:
            steps = np.shape(inputs[fed[0].name])[1:2]
            return {x.name: [] if x.ragged else np.empty((0, *steps, *x.shape), x.dtype) for x in stepper.results}
        return {x.name: results[x.name] if x.ragged else compact(results[x.name]) for x in stepper.results}

    def streams(self, rows: int, carry: Mapping[str, str] | None = None) -> Streams:
        """Starts `rows` fresh streams, which `Streams.advance` takes through their steps a chunk at a time."""
        return Streams(self._stepper(carry or {}), rows)

    def activation_bytes(self, rows: int = 1, shapes: Sequence[Shape] | None = None) -> int:
        """A generous estimate of the memory that a call of `run` takes in this process, beside the weights.

        It plans nothing and reads no weights. `shapes` are one row's inputs; by default free dimensions are small.
        """
        trace = self._first_trace if shapes is None else self._tracer.trace(list(map(tuple, shapes)))
        return working_bytes(trace, result_tensors(trace, self._captured), rows)

    def timings(self) -> list[KernelTiming]:
        """Totals for each kernel since the last reset. Planning and compiling are in none of them."""
        return self._stopwatch.timings()

    def reset_timings(self) -> None:
        self._stopwatch = Stopwatch()

    def _with_later_failures(self, error: RowError, operands: list[Rows], count: int) -> RowError:
        """A kernel stops the batch, so the rows that it passed may still fail in a later one."""
        reasons = dict(error.reasons)
        while (rest := np.setdiff1d(np.arange(count), list(reasons))).size:
            try:
                self._run_by_shape([take(rows, rest) for rows in operands], rest.size, Stopwatch())
                break
            except RowError as later:
                reasons |= later.renumbered(rest.tolist()).reasons
        return RowError(reasons)

    def _run_by_shape(self, operands: list[Rows], count: int, stopwatch: Stopwatch) -> list[Rows]:
        shapes = tuple([rows.shape[1:] for rows in operands if not isinstance(rows, list)])
        if len(shapes) == len(operands):
            return self._plan(shapes, count).run_in_slices(operands, count, stopwatch)
        groups = group(tuple(row_at(rows, at).shape for rows in operands) for at in range(count))
        parts = []
        for indices in groups:
            try:
                parts.append(self._run_by_shape([take(rows, indices) for rows in operands], len(indices), stopwatch))
            except RowError as error:
                raise error.renumbered(indices.tolist()) from error.__cause__
        return [merge(list(zip(groups, results)), count) for results in zip(*parts)]

    def _stepper(self, carry: Mapping[str, str]) -> Stepper:
        if node := drawing_node(self._graph):
            raise UnsupportedError(f"{node}: its random numbers cannot go on along a stream")
        positions = carried_positions(self.inputs, self.outputs, carry)
        stateful = self.has_state or bool(positions)
        return Stepper(
            fed=[spec for at, spec in enumerate(self.inputs) if at not in positions],
            carried=[self.inputs[at] for at in sorted(positions)],
            results=[*self.outputs, *self.captured],
            stateful=stateful,
            plan=partial(self._step_plan, positions) if stateful else lambda shapes, _: self._plan(shapes, 1),
            record=lambda stopwatch: self._stopwatch.absorb(stopwatch),  # which `reset_timings` replaces
        )

    def _step_plan(self, carry: Mapping[int, int], shapes: tuple[Shape, ...], first: bool) -> Plan:
        def traced() -> _Traced:
            step = trace_steps(self._tracer, self._graph, shapes, carry)[0 if first else 1]
            return step.trace, step.state

        return self._kept_plan((frozenset(carry.items()), shapes, first), traced, 1)

    def _plan(self, shapes: tuple[Shape, ...], count: int) -> Plan:
        def traced() -> _Traced:
            first = self._first_trace
            return first if shapes == tuple(tensor.shape for tensor in first.inputs) else self._tracer.trace(shapes), []

        return self._kept_plan(shapes, traced, count)

    def _kept_plan(self, key: Hashable, traced: Callable[[], _Traced], count: int) -> Plan:
        if (plan := self._plans.pop(key, None)) is None:
            trace, state = traced()
            for problem in trace.problems:
                # The model runs at other sizes, or it would have been refused: these rows are at fault.
                if self._first_trace.problems or isinstance(problem, UnsupportedError):
                    raise problem
                raise RowError(dict.fromkeys(range(count), str(problem)))
            planner = Planner(self._backends, self._limits, self._graph.origin or 0)
            plan = planner.plan(trace, [*result_tensors(trace, self._captured), *state], offer_copies=bool(state))
            if len(self._plans) >= (
                _KEPT_NATIVE_PLANS if [x.name for x in self._backends] == ["native"] else _KEPT_PLANS
            ):
                del self._plans[next(iter(self._plans))]
        self._plans[key] = plan
        return plan


def _find_tensors(graph: Graph, names: Sequence[str]) -> list[Value]:
    values = {value.name: value for value in reversed(graph.values()) if not value.is_variable} if names else {}
    for name in names:
        if name not in values:
            raise ModelError(f"there is no tensor {name!r} to capture; `circleval inspect --ir` lists them")
    return [values[name] for name in names]
