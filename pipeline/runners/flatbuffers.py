"""What all runtimes of `.tflite` and `.circle` files share: reading the file, and what its graph tells."""

import tempfile
from collections.abc import Sequence

from interpreter import TensorSpec, load, save
from interpreter.formats import model_bytes
from interpreter.ir import Module
from interpreter.targets import with_target
from pipeline.job.model_options import ModelSpec
from pipeline.runners.graphs import output_of
from pipeline.runners.metadata import NOTHING, Metadata, metadata_of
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
        metadata = metadata_of(module, spec.signature) if spec.metadata else Metadata()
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
    return with_target(load(file.source(), weight_mode=spec.weight_mode, limits=limits_of(spec)), spec.target)
