"""A model that is to be profiled."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

import pipeline.runners.catalog  # noqa: F401 - registers the runtimes
from interpreter import Limits, ModelError
from interpreter.costs import OperatorCost, operator_costs
from interpreter.ir import Graph, Module, Value
from interpreter.ir.types import Array, Shape
from interpreter.targets import target_of
from interpreter.targets.base import Target
from pipeline.errors import JobRefused, cause_of
from pipeline.job.model_options import ModelSpec
from pipeline.runners.catalog.hosted import Hosted
from pipeline.runners.flatbuffers import FlatbufferRuntime, file_of, load_module
from pipeline.runners.model import RUNTIMES, limits_of
from pipeline.runners.model_file import ModelFile
from pipeline.runners.reading import runtime_of


@dataclass(frozen=True)
class Subject:
    spec: ModelSpec
    file: ModelFile
    module: Module

    @classmethod
    def read(cls, spec: ModelSpec) -> Self:
        """Raises `JobRefused`. Our own interpreter need not be able to run the model."""
        runtime, _ = runtime_of(spec)
        if not isinstance(runtime, FlatbufferRuntime):
            raise JobRefused(f"only a .tflite or .circle file has a cost on a target, and {spec.name} is none")
        spec = spec.model_copy(update={"target": runtime.target or spec.target})
        try:
            file = file_of(spec)
            module = load_module(file, spec)
            module.entry_point(spec.signature)
        except (ModelError, OSError, ValueError) as error:
            cause = cause_of(error) if isinstance(error, OSError) else str(error).removeprefix(f"{spec.path}: ")
            raise JobRefused(f"cannot use the model {spec.path}: {cause}") from error
        return cls(spec, file, module)

    @property
    def name(self) -> str:
        return str(self.spec.name)

    @property
    def limits(self) -> Limits:
        return limits_of(self.spec)

    @property
    def graph(self) -> Graph:
        return self.module.entry_point(self.spec.signature).graph

    @property
    def target(self) -> Target:
        return target_of(self.module)

    @property
    def runtime(self) -> Hosted:
        """The target's real one, which may not be installed."""
        hosted = (runtime for runtime in RUNTIMES.values() if isinstance(runtime, Hosted))
        return next(runtime for runtime in hosted if runtime.target == self.target.name)

    @cached_property
    def costs(self) -> list[OperatorCost]:
        try:
            return operator_costs(self.module, self.spec.signature, self.limits)
        except ModelError as error:
            raise JobRefused(f"cannot use the model {self.spec.path}: {error}") from error

    def made_up_row(self) -> list[Array]:
        """Free dimensions have the sizes that the `costs` are for."""
        operands = (pair for cost in self.costs for pair in zip(cost.op.node.inputs, cost.op.operands))
        shapes = {value: operand.shape for value, operand in operands if value and operand}
        return [made_up(value, shapes.get(value, value.type.shape)) for value in self.graph.inputs]


def made_up(value: Value, shape: Shape) -> Array:
    """Plain integers may be indices, for which 0 is safest."""
    dtype = value.type.dtype.numpy
    rng = np.random.default_rng(0)
    if value.type.is_quantized:
        return rng.integers(*value.type.dtype.bounds, shape).astype(dtype)
    if dtype.hasobject:
        return np.full(shape, b"a", object)
    return np.asarray(rng.random(shape), dtype) if dtype.kind in "fc" else np.zeros(shape, dtype)
