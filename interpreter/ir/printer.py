"""The IR as text, for people and for tests."""

import json
import re
from collections import Counter
from typing import Any

from interpreter.ir.graph import Graph, Node, Value
from interpreter.ir.options import DEFAULT_OPTIONS

_SHOWN_ELEMENTS = 8


def format_graph(graph: Graph, labels: dict[Graph, str] | None = None) -> str:
    """Constants and variables are declared ahead of their first use; options at their default are left out."""
    labels = labels or {}
    names = _unique_names(graph)
    declared = set(graph.inputs)

    def typed(value: Value) -> str:
        return f"{names[value]}: {value.type}"

    def declarations(values: tuple[Value | None, ...]) -> list[str]:
        fresh = [value for value in dict.fromkeys(values) if value and not value.producer and value not in declared]
        declared.update(fresh)
        return [f"  {typed(value)} = {_source(value)}" for value in fresh]

    lines = [f"graph {labels.get(graph, '@' + quoted(graph.name))}({', '.join(map(typed, graph.inputs))}) {{"]
    for node in graph:
        results = f"{', '.join(map(typed, node.outputs))} = " if node.outputs else ""
        arguments = [names[value] if value else "_" for value in node.inputs] + _options(node, labels)
        lines += [*declarations(node.inputs), f"  {results}{node.op}({', '.join(arguments)})"]
    lines += declarations(tuple(graph.outputs))
    return "\n".join([*lines, f"  return {', '.join(names[value] for value in graph.outputs)}".rstrip(), "}"])


def _unique_names(graph: Graph) -> dict[Value, str]:
    seen: Counter[str] = Counter()
    names = {}
    for value in graph.values():
        names[value] = f"%{quoted(value.name)}" + (f"#{seen[value.name]}" if seen[value.name] else "")
        seen[value.name] += 1
    return names


def quoted(name: str) -> str:
    return name if re.fullmatch(r"[\w./]+", name, re.ASCII) else json.dumps(name)


def _source(value: Value) -> str:
    if value.is_variable:
        return "variable"
    if value.type.size > _SHOWN_ELEMENTS or value.data is None:
        return "constant"
    return f"constant [{', '.join(map(str, value.data.flat))}]"


def _options(node: Node, labels: dict[Graph, str]) -> list[str]:
    def show(option: Any) -> str:
        if isinstance(option, Graph):
            return labels.get(option, "@" + quoted(option.name))
        if isinstance(option, tuple):
            return f"[{', '.join(map(show, option))}]"
        if isinstance(option, bytes):
            return f"<{len(option)} bytes>"
        return (
            f"{option:.7g}"
            if isinstance(option, float)
            else quoted(str(option))
            if type(option) is str
            else str(option)
        )

    defaults = DEFAULT_OPTIONS.get(node.op, {})
    return [f"{name}={show(option)}" for name, option in node.options.items() if option != defaults.get(name)]
