"""The base class of all runtimes of `.tflite` and `.circle` files. It reads the file and describes its graph."""

import tempfile
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from interpreter import Limits, TensorSpec, load, save
from interpreter.formats import bundle_of, model_bytes
from interpreter.formats.loading import ModelSource
from interpreter.ir import Module, clone_module
from interpreter.ir.module import WeightMode
from interpreter.targets import with_target
from pipeline.job.model_options import ModelSpec
from pipeline.runners.graphs import output_of
from pipeline.runners.metadata import NOTHING, Metadata, metadata_of, with_bundle
from pipeline.runners.model import Model, Runtime, limits_of
from pipeline.runners.model_file import ModelFile
from pipeline.runners.token_inputs import token_inputs


class FlatbufferRuntime(Runtime):
    def module(self, model: Model) -> Module:
        return load_module(model.file, model.spec)

    def described(
        self,
        spec: ModelSpec,
        file: ModelFile,
        module: Module,
        ports: tuple[Sequence[TensorSpec], Sequence[TensorSpec]],
        arithmetic: str,
    ) -> Model:
        """The model with all that the file tells. `ports` are its inputs and its outputs."""
        inputs, outputs = ports
        entry = module.entry_point(spec.signature)
        metadata = Metadata()
        if spec.metadata:
            metadata = with_bundle(metadata_of(module, spec.signature), bundle_of(file.source(), limits_of(spec)))
        values = dict(zip(entry.output_names, entry.graph.outputs))
        return Model(
            spec,
            self,
            file,
            inputs,
            [output_of(port, values[port.name], metadata.outputs.get(port.name, NOTHING)) for port in outputs],
            arithmetic,
            target=self.target or module.target,
            metadata=metadata,
            tokens=token_inputs(entry),
            signatures=[signature.key for signature in module.signatures],
        )


def file_of(spec: ModelSpec) -> ModelFile:
    if isinstance(spec.path, str):
        return ModelFile.at(spec.path, limits_of(spec))
    if not isinstance(spec.path.value, Module):
        return ModelFile.holding(model_bytes(bytes(spec.path.value), limits_of(spec)), str(spec.path))
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model{spec.path.value.file_suffix or '.circle'}"  # its format decides its default target
        save(spec.path.value, path)
        return ModelFile.holding(model_bytes(path), str(spec.path))


def load_module(file: ModelFile, spec: ModelSpec) -> Module:
    """A job asks for the graph several times, so that of the last large file is kept. Each caller gets a copy."""
    source = file.source()
    keys = spec.weight_mode, limits_of(spec), spec.bundle_model, spec.target
    if file.mapped_file():
        return clone_module(_kept_module(file.sha256, file.stamp, source, *keys))
    return _loaded(source, *keys)


@lru_cache(maxsize=1)
def _kept_module(sha256: str, stamp: object, *arguments: Any) -> Module:
    return _loaded(*arguments)


def _loaded(
    source: ModelSource, weight_mode: WeightMode | None, limits: Limits, bundle_model: str | None, target: str | None
) -> Module:
    return with_target(load(source, weight_mode=weight_mode, limits=limits, bundle_model=bundle_model), target)
