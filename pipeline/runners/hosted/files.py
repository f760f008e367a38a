"""Chooses the file that a runtime gets. It is the user's own file wherever the runtime can read that."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from interpreter import save
from interpreter.formats import flatbuffer_of
from interpreter.formats.dialect import CIRCLE, TFLITE, schema_class
from interpreter.formats.mapping import Content
from interpreter.ir import Graph, Module
from interpreter.ir.graph import reachable_graphs
from pipeline.job.model_options import ModelSpec
from pipeline.runners.hosted.host import ModelFacts, Shapes
from pipeline.runners.model import limits_of
from pipeline.runners.model_file import ModelFile


def file_for(runtime: str, file: ModelFile, spec: ModelSpec, module: Module, graph: Graph) -> tuple[BinaryIO, str]:
    """Open, and with its format's suffix. A copy has no name, so that none is left behind however a worker ends."""
    source = file.source()
    limits = limits_of(spec)
    content = flatbuffer_of(source, limits, spec.bundle_model)
    suffix = str(module.file_suffix)
    rewritten = None
    # onert and TFLite Micro run only the first subgraph, and crash on weights that lie behind the flatbuffer.
    if runtime in ("onert", "tflite-micro") and (graph is not module.graphs[0] or _has_outer_buffers(content)):
        rewritten = replace(module, graphs=reachable_graphs([graph]), signatures=[], metadata={})
        suffix = CIRCLE.suffix
    if runtime != "onert" and suffix != TFLITE.suffix:
        rewritten = rewritten or module
        suffix = TFLITE.suffix
    if not rewritten and isinstance(source, str) and _is_bare(Path(source), content):
        return Path(source).open("rb"), suffix
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"model{suffix}")
        if rewritten:
            save(rewritten, path, limits=limits)
        else:
            path.write_bytes(content)
        return path.open("rb"), suffix


def facts_of(module: Module, signature: str | None, suffix: str, shapes: Shapes | None, has_state: bool) -> ModelFacts:
    entry = module.entry_point(signature)
    is_first = entry.graph is module.graphs[0]
    return ModelFacts(
        suffix,
        entry=None if is_first else (str(signature), entry.input_names, entry.output_names),
        shapes=shapes,
        outputs=len(entry.output_names),
        has_state=has_state,
        arena_bytes=ample_arena_bytes(module),
    )


def ample_arena_bytes(module: Module) -> int:
    """Room for every tensor at once, each as if its elements were sums of 64 bits. Unused pages cost nothing."""
    elements = sum(value.type.size for graph in module.graphs for value in graph.values() if not value.is_constant)
    nodes = sum(map(len, module.graphs))
    return min((1 << 20) + 8 * elements + (nodes << 16), 2**31 - 1)


def _has_outer_buffers(content: Content) -> bool:
    model = schema_class("Model").GetRootAs(content)
    return any(model.Buffers(at).Offset() > 1 for at in range(model.BuffersLength()))


def _is_bare(path: Path, content: Content) -> bool:
    """Whether it is the model itself, and no package around it."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(8) == content[:8]
