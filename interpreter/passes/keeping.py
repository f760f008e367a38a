"""Keeps the tensors that the user asked to capture.

The rules are not told about them, so capturing changes no output. A captured tensor that a rule has removed is computed
again afterwards, on a side branch of the original nodes.
"""

from collections import Counter
from collections.abc import Collection

import numpy as np

from interpreter.ir.clone import clone_node, clone_value
from interpreter.ir.graph import Graph, Node, Value
from interpreter.ir.types import DType


class Keeper:
    """Made while `copy` is still a plain clone of `original`."""

    def __init__(self, original: Graph, copy: Graph, names: Collection[str]) -> None:
        self._original = original
        self._copy = copy
        self._twins = dict(zip(original.values(), copy.values()))
        self.wanted = [value for value in self._twins if value.name in names]

    def restore(self, graphs: dict[Graph, Graph]) -> None:
        """`graphs` maps the original module's graphs to their copies."""
        values = self._survivors()
        missing = [value for value in self.wanted if value not in values]
        nodes = set[Node]()
        while missing:
            if (value := missing.pop()) in values:
                continue
            if value.producer is None:
                values[value] = clone_value(value)
            elif value.producer not in nodes:
                nodes.add(value.producer)
                missing += filter(None, value.producer.inputs)
        for node in self._original:
            if node in nodes:
                self._copy.insert(clone_node(node, values, graphs))
        for value in (values[value] for value in self.wanted):
            if value.is_constant and not value.use_count and value not in self._copy.outputs:
                self._mention(value)

    def _survivors(self) -> dict[Value, Value]:
        """A name keeps its meaning, though it may pass to another value."""
        present = self._copy.values()
        alive = set(present)
        by_name = {value.name: value for value in present}
        holders = Counter(value.name for value in self._twins)
        survivors = {}
        for value, twin in self._twins.items():
            if twin in alive and twin.name == value.name:
                survivors[value] = twin
            elif holders[value.name] == 1 and value.name in by_name:
                survivors[value] = by_name[value.name]
        return survivors

    def _mention(self, constant: Value) -> None:
        """A graph holds only the constants that some node reads."""
        shape = Value.constant(f"{constant.name}/shape", np.array(constant.type.shape), DType.INT32)
        self._copy.insert(Node("RESHAPE", [constant, shape], [Value(f"{constant.name}/kept", constant.type)]))
