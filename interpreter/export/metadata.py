"""Metadata that counts a file's operators or tensors, and would point at the wrong ones in a new file."""

import struct
from collections.abc import Iterator

from interpreter.ir.module import Module

_OPERATOR_TABLE = "ONE_op_table"
_BY_OPERATOR = ("ONE_execution_plan_table", "model_control_dependencies")
_BY_TENSOR = ("OfflineMemoryAllocation",)


def current_metadata(module: Module) -> dict[str, bytes]:
    """ONE's table of source operators follows the nodes' origins. Plans, which runtimes can do without, are dropped."""
    metadata = {name: content for name, content in module.metadata.items() if name not in _BY_TENSOR}
    if all(
        graph.origin == index and all(node.origins == (at,) for at, node in enumerate(graph))
        for index, graph in enumerate(module.graphs)
    ):
        return metadata
    if _OPERATOR_TABLE in metadata:
        try:
            metadata[_OPERATOR_TABLE] = _renumbered(module, _entries(metadata[_OPERATOR_TABLE]))
        except (struct.error, StopIteration):
            del metadata[_OPERATOR_TABLE]
    return {name: content for name, content in metadata.items() if name not in _BY_OPERATOR}


def _entries(table: bytes) -> dict[int, list[int]]:
    """A count, then for each operator its index, the number of its sources, and those."""
    words: Iterator[int] = (word for (word,) in struct.iter_unpack("<I", table))
    entries = {}
    for _ in range(next(words)):
        index, count = next(words), next(words)
        entries[index] = [next(words) for _ in range(count)]
    return entries


def _renumbered(module: Module, sources: dict[int, list[int]]) -> bytes:
    merged = (sorted({at for origin in node.origins for at in sources.get(origin, ())}) for node in module.graphs[0])
    entries = [(index, len(found), *found) for index, found in enumerate(merged) if found]
    words = [len(entries), *(word for entry in entries for word in entry)]
    return struct.pack(f"<{len(words)}I", *words)
