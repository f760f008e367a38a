"""Turns a module into one that LiteRT loads and that means the same, or says what stands in the way."""

from collections import defaultdict
from dataclasses import replace

from interpreter.errors import UnsupportedError
from interpreter.export import decompositions, quantized, spellings
from interpreter.formats.dialect import TFLITE
from interpreter.ir.clone import clone_module
from interpreter.ir.forms import form_of
from interpreter.ir.graph import Node, Value
from interpreter.ir.module import Module
from interpreter.ir.types import DType
from interpreter.ir.versions import least_version
from interpreter.limits import Limits
from interpreter.passes import custom
from interpreter.passes.driver import rewrite
from interpreter.passes.operators import unmarked_state
from interpreter.passes.rule import NodeRule, Rule, rules_in
from interpreter.targets.litert_refusals import is_in_tflite, litert_lacks


def _was_in_tflite(node: Node, module: Module) -> bool:
    """Whether a node like this was read from a `.tflite` file.

    Such a node is written unchanged, since some kernel or delegate expects it in that form.
    """
    same_format = module.file_suffix == TFLITE.suffix and is_in_tflite(node)
    return same_format and form_of(node, module.weight_mode) in module.file_forms


def _for_new_nodes(rule: Rule) -> Rule:
    assert isinstance(rule, NodeRule)
    return replace(rule, apply=lambda node, edit: not _was_in_tflite(node, edit.module) and rule.apply(node, edit))


_RULES = [*map(_for_new_nodes, rules_in(custom, quantized, spellings, decompositions))]


def lowered_to_tflite(module: Module, limits: Limits) -> Module:
    lowered = clone_module(module)
    rewrite(lowered, _RULES, limits)
    obstacles: defaultdict[str, list[Node]] = defaultdict(list)
    for node in (node for graph in lowered.graphs for node in graph):
        if node.op == "BROADCAST_TO":  # the one operator that has no version 1
            node.version = max(node.version, least_version(node))
        _mark_state(node)
        if not _was_in_tflite(node, lowered) and (obstacle := _obstacle(node, lowered)):
            obstacles[obstacle].append(node)
    if obstacles:
        parts = [
            f"{obstacle} ({nodes[0]}{f' and {len(nodes) - 1} more' if nodes[1:] else ''})"
            for obstacle, nodes in obstacles.items()
        ]
        raise UnsupportedError(f".tflite cannot express {'; '.join(parts)}. Save the model as .circle")
    return lowered


def _mark_state(node: Node) -> None:
    """LiteRT wants what a node updates marked as a variable, even where another node computes it first."""
    for position, value in unmarked_state(node).items():
        if value.data is None:
            value.is_variable = True
        elif value.type.dtype is DType.FLOAT32 and not value.data.any():
            node.set_input(position, Value(value.name, value.type, is_variable=True))


def _obstacle(node: Node, module: Module) -> str | None:
    values = filter(None, (*node.inputs, *node.outputs))
    if unmarked_state(node) or any(value.is_variable and value.data is not None for value in values):
        return litert_lacks(node) or "state that does not start at zero"
    if node.options.get("quant_spec") and module.weight_mode == "weight-only":
        return "a quant_spec without its quantized activations"
    return litert_lacks(node)
