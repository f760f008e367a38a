"""A view of a graph in which nodes that only change a tensor's encoding, such as QUANTIZE, are skipped."""

from collections import defaultdict
from collections.abc import Container, Iterator

from interpreter.ir import Graph, Node, Value
from pipeline.runners.graphs import is_conversion

_FOLDABLE = frozenset(
    {"RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "TANH", "ADD", "SUB", "MUL", "DIV", "MINIMUM", "MAXIMUM"}
)
"""Converters merge these operators into the one before them, if their other operands are constants."""


class Flow:
    """A *root* is a tensor that depends on the inputs and is not a conversion of another."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.root = {value: value for value in graph.inputs}
        """For each tensor that depends on the inputs, in the graph's order."""
        self.readers: dict[Value, list[Node]] = defaultdict(list)
        self.forms: dict[Value, list[Value]] = defaultdict(list)
        """Each root, and then its conversions."""
        for node in graph:
            operands = self.operands(node)
            if operands and is_conversion(node):
                self.root[node.outputs[0]] = operands[0]
            elif operands:
                self.root |= {value: value for value in node.outputs}
                for operand in operands:
                    self.readers[operand].append(node)
        for value, root in self.root.items():
            self.forms[root].append(value)

    def operands(self, node: Node) -> list[Value]:
        return list(dict.fromkeys(self.root[value] for value in node.inputs if value in self.root))

    def chain(self, root: Value) -> list[Value]:
        """`root`, and the results of the operators after it that could be fused into its own."""
        chain = [root]
        while len(readers := self.readers[chain[-1]]) == 1 and self._folds(readers[0]):
            chain.append(readers[0].outputs[0])
        return chain

    def ends_a_chain(self, root: Value) -> bool:
        return len(self.chain(root)) == 1

    def _folds(self, node: Node) -> bool:
        operands = [value for value in node.inputs if value in self.root]
        return node.op in _FOLDABLE and len(operands) == 1 and self.root[operands[0]].producer is not None

    def anchors(self, node: Node, paired: Container[Value]) -> set[Value]:
        """The nearest paired roots that `node` is computed from."""
        found = set()
        seen = set()
        waiting = self.operands(node)
        while waiting:
            if (value := waiting.pop()) not in seen:
                seen.add(value)
                if value in paired:
                    found.add(value)
                elif value.producer:
                    waiting += self.operands(value.producer)
        return found

    def following(self, root: Value, paired: Container[Value]) -> Iterator[Node]:
        """The nodes after `root` and before the next paired roots, nearest first."""
        nodes = list(self.readers[root])
        for node in nodes:
            yield node
            beyond = (reader for value in node.outputs if value not in paired for reader in self.readers[value])
            nodes += [reader for reader in dict.fromkeys(beyond) if reader not in nodes]
