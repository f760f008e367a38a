"""Renumbers or drops metadata that refers to operators or tensors by index, which a new file would change."""

from interpreter.ir.module import Module
from interpreter.ir.source_table import SOURCE_TABLE, pack_sources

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
    metadata.pop(SOURCE_TABLE, None)
    if sources := module.source_operators():
        merged = (
            sorted({at for origin in node.origins for at in sources.get(origin, ())}) for node in module.graphs[0]
        )
        metadata[SOURCE_TABLE] = pack_sources({index: found for index, found in enumerate(merged) if found})
    return {name: content for name, content in metadata.items() if name not in _BY_OPERATOR}
