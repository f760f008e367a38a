"""The interface of a target: what a real runtime loads, what it gets wrong, and how it rounds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from interpreter.errors import ModelError
from interpreter.ir.graph import Node
from interpreter.ir.module import Module, WeightMode
from interpreter.ops.contract.binding import infer
from interpreter.ops.contract.context import NeedsValue, Op, Tensor
from interpreter.ops.contract.numerics import Numerics

Applies: TypeAlias = Callable[[Op], object]


class Fault(NamedTuple):
    """A case in which a runtime's kernel runs, but is wrong. There we keep to the operator's definition."""

    name: str
    operators: tuple[str, ...]
    """Empty for all."""
    there: str
    """What the runtime does, as words that follow its name."""
    here: str
    applies: Applies
    """It is asked about nodes that their shape rule has accepted."""

    def covers(self, node: Node) -> bool:
        return not self.operators or node.label in self.operators


class Faults(list[Fault]):
    def where(self, *operators: str, there: str, here: str) -> Callable[[Applies], Applies]:
        """A decorator for the test of a node."""

        def register(applies: Applies) -> Applies:
            self.append(Fault(applies.__name__, operators, there, here, applies))
            return applies

        return register

    def named(self, *names: str) -> list[Fault]:
        by_name = {fault.name: fault for fault in self}
        return [by_name[name] for name in names]


class Target(ABC):
    """A runtime that models ship on: its arithmetic, and what it refuses or computes wrongly.

    The methods may read a node's types and options, and whether an operand is a constant in the file. Of shapes they
    may only use the rank that the file declares, since an operand's sizes may be unknown.
    """

    name: ClassVar[str]
    runtime: ClassVar[str]
    """What messages call it."""
    kernels: ClassVar[str]
    """Whose integers it gives, with the version."""
    faults: ClassVar[Sequence[Fault]] = ()
    has_signatures: ClassVar[bool] = False
    """Whether apps call its models through their signatures."""
    fast_path: ClassVar[str | None] = None
    """The library that runs most nodes much faster than the runtime's other kernels do, if there is one."""

    @abstractmethod
    def lacks(self, op: Op) -> str | None:
        """Why the runtime refuses the node, as a noun: what it has no kernel for."""

    def numerics(self, op: Op) -> Numerics:
        """How this runtime rounds a node with quantized operands or results."""
        return Numerics()

    def why_slow(self, op: Op) -> str | None:
        """Why the node does not run on the `fast_path`, as a noun: what that has no kernel for."""
        return None

    def why_slower_than_float(self, op: Op) -> str | None:
        """Why a quantized node takes longer than the same node on floats would, as a clause."""
        return None

    def is_unsafe_to_write(self, op: Op) -> bool:
        """Whether a quantizer should avoid a node that the target has a kernel for, since not all devices do."""
        return False

    def oldest_release(self, module: Module) -> str | None:
        """The oldest release of the runtime that loads the model and computes it rightly.

        None if its releases are not known.
        """
        return None

    def minds_storage(self, node: Node, position: int) -> bool:
        """Whether the node may round otherwise if that operand is stored than if it is computed."""
        return False

    def weight_mode(self, stored: WeightMode) -> WeightMode:
        """The weight mode in which this target runs a file whose own mode is `stored`."""
        return stored

    def weight_mode_of(self, module: Module) -> WeightMode:
        return module.weight_mode if module.is_weight_mode_chosen else self.weight_mode(module.weight_mode)

    def faults_in(self, op: Op) -> Iterator[Fault]:
        return (fault for fault in self.faults if fault.covers(op.node) and fault.applies(op))

    def bind(self, node: Node, operands: Sequence[Tensor | None], module: Module) -> Op:
        """The node as its kernel is to see it."""
        op = Op(node, operands, [Tensor.of(value, None) for value in node.outputs], self.weight_mode_of(module))
        if node.inputs and node.outputs and any(x and x.is_quantized for x in (*operands, *op.outputs)):
            try:
                op.numerics = self.numerics(op)
            except ModelError:  # a malformed node, which its shape rule will refuse
                return op
        return op


def as_declared(node: Node) -> list[Tensor | None]:
    """A node's operands, with the shapes that the file states."""
    return [Tensor.of(value, value.type.shape, value.stored) if value else None for value in node.inputs]


def is_stored(op: Op, position: int) -> bool:
    """Whether the file holds that operand. One that is computed from constants does not count."""
    value = op.node.inputs[position] if position < len(op.node.inputs) else None
    return value is not None and value.is_constant


def computed_operand(op: Op, positions: Mapping[str, Sequence[int]]) -> str | None:
    """Objects to a computed operand at one of those positions, for a runtime that needs constants there."""
    is_computed = any(op.optional(at) and not is_stored(op, at) for at in positions.get(op.node.op, ()))
    return f"{op.node.op} with sizes or axes that are computed" if is_computed else None


def has_several_scales(x: Tensor | None) -> bool:
    return x is not None and x.quantization is not None and not x.quantization.per_tensor


def rank_of(op: Op, position: int) -> int:
    value = op.node.inputs[position]
    return len(value.type.shape) if value else 0


def is_over_pixels(op: Op) -> bool:
    """Whether a MEAN is of the one form for which runtimes have a kernel of its own."""
    axes = op.input(1).data
    is_spatial = axes is not None and sorted(axes.ravel().tolist()) == [1, 2]
    return is_spatial and op.options["keep_dims"] and rank_of(op, 0) == 4


def is_simulated(op: Op) -> bool:
    """Whether it runs as dequantize, compute, quantize. Types and scales decide this, so any size will do."""
    if not any(tensor and tensor.is_quantized for tensor in (*op.operands, *op.outputs)):
        return False
    try:
        return infer(op).simulated
    except NeedsValue as need:
        wanted = need.tensor
        ones = wanted.specialized(wanted.shape, np.ones(wanted.shape, wanted.dtype.numpy))
        return wanted in op.operands and is_simulated(
            replace(op, operands=[ones if x is wanted else x for x in op.operands])
        )
    except ModelError:
        return False
