"""`.onnx` files, on ONNX Runtime."""

import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from interpreter import ModelError, TensorSpec
from pipeline.job.model_options import ModelSpec
from pipeline.runners.flatbuffers import file_of
from pipeline.runners.model import Model, Runtime, SuggestedInputs, register
from pipeline.runners.model_file import ModelFile
from pipeline.runners.outputs import Output
from pipeline.runners.row_by_row import Row, RowByRowRunner
from pipeline.runners.token_inputs import token_inputs_by_name

_PACKAGE = "onnxruntime"
_NAMES_IN_TFLITE = {
    "Softmax": "SOFTMAX",
    "Sigmoid": "LOGISTIC",
    "Tanh": "TANH",
    "ArgMax": "ARG_MAX",
    "ArgMin": "ARG_MIN",
    "LpNormalization": "L2_NORMALIZATION",
}
_REARRANGING = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Cast"}
_CONVERTING = {"QuantizeLinear", "DequantizeLinear"}
_SIZED_BY_DATA = {"NonMaxSuppression", "NonZero", "Unique", "Compress", "Loop"}
_DTYPES = {"float": "float32", "double": "float64", "string": "object"}
_ONLY_FATAL_MESSAGES = 4


class OnnxRuntime(Runtime):
    def claims(self, spec: ModelSpec) -> str | None:
        is_onnx = isinstance(spec.path, str) and spec.path.partition("?")[0].lower().endswith(".onnx")
        return "it is an .onnx file" if is_onnx else None

    def read(self, spec: ModelSpec, suggest_inputs: Callable[[], SuggestedInputs]) -> Model:
        version = self.installed_version(_PACKAGE)
        self.installed_version("onnx")
        file, graph = _with_its_weights(file_of(spec))
        session = _session(file)
        inputs = [_spec(port, ragged=False) for port in session.get_inputs()]
        # A size that no input's explains, or that an operator takes from the data, may differ from row to row.
        has_free_input = any(-1 in port.shape_signature for port in inputs)
        may_be_ragged = not has_free_input or any(node.op_type in _SIZED_BY_DATA for node in graph.node)
        outputs = [_output(_spec(port, ragged=may_be_ragged), graph) for port in session.get_outputs()]
        arithmetic = f"ONNX Runtime's CPU kernels ({_PACKAGE} {version})"
        tokens = token_inputs_by_name(inputs)
        return Model(spec, self, file, inputs, outputs, arithmetic, runtime_version=version, tokens=tokens)

    def open(self, model: Model, capture: Sequence[str]) -> "OnnxRunner":
        self.require_version(_PACKAGE, model)
        return OnnxRunner(model)


class OnnxRunner(RowByRowRunner):
    def __init__(self, model: Model) -> None:
        super().__init__(model.runtime.name, model.inputs, model.output_specs)
        self._session = _session(model.file)

    def invoke(self, rows: Sequence[Row], keeps_state: bool) -> tuple[Sequence[Row | str], float]:
        started = time.perf_counter()
        return list(map(self._outcome, rows)), time.perf_counter() - started

    def _outcome(self, row: Row) -> Row | str:
        try:
            return list(self._session.run(None, {spec.name: value for spec, value in zip(self.inputs, row)}))
        except Exception as error:  # its errors have no common class
            return str(error)


def _session(file: ModelFile) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports its use to Microsoft
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a worker has one core
    options.log_severity_level = _ONLY_FATAL_MESSAGES
    source = file.source()
    try:
        return onnxruntime.InferenceSession(
            source if isinstance(source, str) else bytes(source), options, providers=["CPUExecutionProvider"]
        )
    except Exception as error:
        raise ModelError(f"ONNX Runtime refuses it ({error})") from error


def _with_its_weights(file: ModelFile) -> tuple[ModelFile, Any]:
    """Returns the file and its graph.

    Weights in files beside it are taken in, so that workers and the checksum have them.
    """
    import onnx
    from google.protobuf.message import DecodeError

    source = file.source()
    try:
        if not isinstance(source, str):
            return file, onnx.load_from_string(bytes(source)).graph
        model = onnx.load(source, load_external_data=False)
        if not any(map(onnx.external_data_helper.uses_external_data, model.graph.initializer)):
            return file, model.graph
        onnx.load_external_data_for_model(model, os.path.dirname(source))
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise ModelError(f"it is no whole ONNX model ({error})") from error
    if sum(len(weights.raw_data) for weights in model.graph.initializer) >= onnx.checker.MAXIMUM_PROTOBUF:
        raise ModelError("its weights take 2 GB or more; give it from Python, as a function that calls ONNX Runtime")
    return ModelFile.holding(model.SerializeToString(deterministic=True), file.path), model.graph


def _spec(port: Any, *, ragged: bool) -> TensorSpec:
    if not port.type.startswith("tensor("):
        raise ModelError(f"{port.name!r} is a {port.type}; export the model with tensors alone")
    element = port.type.removeprefix("tensor(").removesuffix(")")
    try:
        dtype = np.dtype(_DTYPES.get(element, element))
    except TypeError:
        raise ModelError(f"{port.name!r} is of {element}; export the model with float32 there") from None
    # Hugging Face's exporter leaves even the number of colours free.
    signature = tuple(size if isinstance(size, int) else 3 if size == "num_channels" else -1 for size in port.shape)
    return TensorSpec(port.name, tuple(map(abs, signature)), signature, dtype, None, ragged=ragged and -1 in signature)


def _output(spec: TensorSpec, graph: Any) -> Output:
    producers = {name: node for node in graph.node for name in node.output}
    node = producers.get(spec.name)
    while node is not None and node.op_type in _REARRANGING | _CONVERTING:
        node = producers.get(node.input[0])
    last_op = _NAMES_IN_TFLITE.get(node.op_type, "") if node is not None else ""
    return Output(spec, last_op=last_op, is_normalized=last_op == "L2_NORMALIZATION")


register(OnnxRuntime("onnxruntime", "onnx"))
