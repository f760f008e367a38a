"""The runtimes whose numbers and limits the interpreter can follow. Each is one module."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from interpreter.errors import ModelError
from interpreter.formats.dialect import CIRCLE
from interpreter.ir.graph import Node
from interpreter.ir.module import Module
from interpreter.ops.contract.binding import KERNEL_FAULTS
from interpreter.targets.base import Target, as_declared
from interpreter.targets.litert import Litert, LitertReference
from interpreter.targets.one import One
from interpreter.targets.tflite_micro import TfliteMicro

TARGETS: dict[str, Target] = {target.name: target for target in (Litert(), LitertReference(), TfliteMicro(), One())}


def with_target(module: Module, name: str | None = None) -> Module:
    """A module with the same graphs, for that target.

    With None, it keeps the module's target if it has one, and otherwise takes the default.
    """
    if name is not None and name not in TARGETS:
        raise ValueError(f"target must be one of {', '.join(TARGETS)}, not {name!r}")
    return replace(module, target=name or target_of(module).name)


def target_of(module: Module) -> Target:
    """The module's own. By default that of its format, unless only another can run it."""
    if module.target:
        return TARGETS[module.target]
    usual = usual_target(module)
    return next((target for target in (usual, *TARGETS.values()) if not any(_refused(module, target))), usual)


def usual_target(module: Module) -> Target:
    return TARGETS[One.name if module.file_suffix == CIRCLE.suffix else Litert.name]


def _refused(module: Module, target: Target) -> Iterator[Node]:
    for node in (node for graph in module.graphs for node in graph):
        with suppress(ModelError, *KERNEL_FAULTS):  # a malformed node is refused elsewhere
            if target.lacks(target.bind(node, as_declared(node), module)):
                yield node
