"""The public face of the runtime: a model in, batches of rows through it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial

import numpy as np
import numpy.typing as npt

from interpreter.backends import open_backends
from interpreter.errors import ModelError, RowError, UnsupportedError, explaining_memory
from interpreter.formats import load
from interpreter.ir.graph import Graph, Value
from interpreter.ir.module import Module, WeightMode
from interpreter.ir.types import Shape
from interpreter.ir.verifier import verify
from interpreter.limits import DEFAULT_LIMITS, Limits
from interpreter.ops.contract.context import Rows
from interpreter.passes import optimize
from interpreter.passes.fake_quantization import fake_quantized
from interpreter.runtime.plan import Plan
from interpreter.runtime.planner import Planner, working_bytes
from interpreter.runtime.ports import TensorSpec, checked_inputs, input_spec, result_specs, result_tensors
from interpreter.runtime.timing import KernelTiming, Stopwatch
from interpreter.trace.departures import REFERENCE, find_departures
from interpreter.trace.rows import group, merge, row_at, take
from interpreter.trace.shapes import has_free_dimensions, workable_trace
from interpreter.trace.support import refusal, unsupported_parts
from interpreter.trace.tracer import Tracer

_KEPT_PLANS, _KEPT_NATIVE_PLANS = 32, 128
"""The native backend's plans share their weights and their memory, and take longer to make."""


class Interpreter:
    """Runs a model on many rows at once; each row gets what a fresh interpreter would give it alone.

    Args:
        model: A path, or a module, which is left as it is.
        backend: `auto`, `numpy`, `native` or `cuda`. Nodes that the backend does not claim run on numpy.
        passes: `none`, `exact`, `all`, or names of passes.
        signature: The entry point; None is subgraph 0.
        capture: Names of inner tensors that `run` returns beside the outputs.
        weight_mode: Overrides what float activations with integer weights mean in this model.
        fake_quantize: Compute in float and round each result to its codes, as ONE evaluates a quantized model.
        limits: Bounds on sizes and loops.

    Attributes:
        inputs, outputs, captured: Specs, in the order of the file's subgraph and of `capture`.
        simulated: The operators that have no integer definition, and run as dequantize, compute, quantize.
        arithmetic: What the results follow: `reference`, `weight_mode` and `fake_quantize`.
    """

    @explaining_memory
    def __init__(
        self,
        model: str | os.PathLike[str] | Module,
        backend: str = "auto",
        passes: str | Iterable[str] = "exact",
        signature: str | None = None,
        *,
        capture: Iterable[str] = (),
        weight_mode: WeightMode | None = None,
        fake_quantize: bool = False,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        self._backends = open_backends(backend)
        if isinstance(model, Module):
            verify(model, limits)
            module = model.with_weight_mode(weight_mode)
        else:
            module = load(model, weight_mode=weight_mode, limits=limits)
        self._find_departures = partial(find_departures, module, signature, limits)
        self.arithmetic = {"reference": REFERENCE, "weight_mode": module.weight_mode, "fake_quantize": fake_quantize}
        module = fake_quantized(module) if fake_quantize else module
        entry = module.entry_point(signature)
        wanted = [name for name in dict.fromkeys(capture) if name not in entry.output_names]
        _find_tensors(entry.graph, wanted)
        graph = (module := optimize(module, passes, keep=wanted, limits=limits)).entry_point(signature).graph
        self._limits, self._subgraph = limits, graph.origin or 0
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
        self._plans: dict[tuple[Shape, ...], Plan] = {}
        self._stopwatch = Stopwatch()

    @cached_property
    def departures(self) -> list[str]:
        """Where LiteRT would give something else, or refuse the model: each names an operator and says how."""
        return self._find_departures()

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
        specs, stopwatch = [*self.outputs, *self.captured], Stopwatch()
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

    def _plan(self, shapes: tuple[Shape, ...], count: int) -> Plan:
        if (plan := self._plans.pop(shapes, None)) is None:
            first = self._first_trace
            trace = first if shapes == tuple(tensor.shape for tensor in first.inputs) else self._tracer.trace(shapes)
            for problem in trace.problems:
                # The model runs at other sizes, or it would have been refused: these rows are at fault.
                if first.problems or isinstance(problem, UnsupportedError):
                    raise problem
                raise RowError(dict.fromkeys(range(count), str(problem)))
            planner = Planner(self._backends, self._limits, self._subgraph)
            plan = planner.plan(trace, result_tensors(trace, self._captured))
            if len(self._plans) >= (
                _KEPT_NATIVE_PLANS if [x.name for x in self._backends] == ["native"] else _KEPT_PLANS
            ):
                del self._plans[next(iter(self._plans))]
        self._plans[shapes] = plan
        return plan


def _find_tensors(graph: Graph, names: Sequence[str]) -> list[Value]:
    values = {value.name: value for value in reversed(graph.values()) if not value.is_variable} if names else {}
    for name in names:
        if name not in values:
            raise ModelError(f"there is no tensor {name!r} to capture; `circleval inspect --ir` lists them")
    return [values[name] for name in names]
