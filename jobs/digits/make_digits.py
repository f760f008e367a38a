"""Train the example's network, and write it as float and int8 models beside the held-out digits.

    python jobs/digits/make_digits.py [FOLDER]

The data is the Optical Recognition of Handwritten Digits set (E. Alpaydin and C. Kaynak, 1998; UCI Machine Learning
Repository, CC BY 4.0), as scikit-learn ships it. Its grey levels 0 to 16 are stored here as 0 to 240.
"""

import io
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from interpreter import Interpreter, save
from interpreter.ir import DType, Graph, Module, Node, Quantization, TensorType, Value, clone_module
from interpreter.ir.types import Array

CONVOLUTIONS = ((1, 16, 1), (16, 32, 2))  # channels in, channels out, stride; all 3 x 3 with ReLU
FEATURES, CLASSES, WHITE = 4 * 4 * 32, 10, 240
EPOCHS, BATCH = 30, 32


def padding(stride: int) -> tuple[int, int]:
    """SAME padding of a 3 x 3 window on an even size."""
    return (1, 1) if stride == 1 else (0, 1)


def patches(x: Array, stride: int) -> Array:
    padded = np.pad(x, [(0, 0), padding(stride), padding(stride), (0, 0)])
    return sliding_window_view(padded, (3, 3), axis=(1, 2))[:, ::stride, ::stride]


def gradients(parameters: list[Array], x: Array, labels: Array) -> list[Array]:
    """Of the cross-entropy, for weights and biases in turn."""
    activations = [x]
    for (_, _, stride), weights, bias in zip(CONVOLUTIONS, parameters[0::2], parameters[1::2]):
        sums = np.einsum("nhwcij,oijc->nhwo", patches(activations[-1], stride), weights, optimize=True)
        activations.append(np.maximum(sums + bias, 0))
    features = activations[-1].reshape(len(x), FEATURES)
    logits = features @ parameters[-2].T + parameters[-1]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    error = (odds / odds.sum(axis=1, keepdims=True) - np.eye(CLASSES)[labels]) / len(x)
    found = [error.T @ features, error.sum(axis=0)]
    error = (error @ parameters[-2]).reshape(activations[-1].shape)
    for layer in reversed(range(len(CONVOLUTIONS))):
        stride, below, error = CONVOLUTIONS[layer][2], activations[layer], error * (activations[layer + 1] > 0)
        found[:0] = np.einsum("nhwo,nhwcij->oijc", error, patches(below, stride), optimize=True), error.sum((0, 1, 2))
        size, (before, after) = below.shape[1], padding(stride)
        spread = np.zeros((len(x), before + size + after, before + size + after, below.shape[3]))
        for i, j in np.ndindex(3, 3):
            spread[:, i : i + size : stride, j : j + size : stride] += error @ parameters[2 * layer][:, i, j]
        error = spread[:, before : before + size, before : before + size]
    return found


def train(images: Array, labels: Array) -> list[Array]:
    rng = np.random.default_rng(0)
    parameters = []
    for shape in [*((outputs, 3, 3, inputs) for inputs, outputs, _ in CONVOLUTIONS), (CLASSES, FEATURES)]:
        parameters += [rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape), np.zeros(shape[0])]
    velocities = [np.zeros_like(parameter) for parameter in parameters]
    for epoch in range(EPOCHS):
        rate = 0.05 * (1 - epoch / EPOCHS)
        for batch in np.array_split(rng.permutation(len(images)), len(images) // BATCH):
            step = gradients(parameters, images[batch] / WHITE, labels[batch])
            for parameter, velocity, gradient in zip(parameters, velocities, step):
                velocity[...] = 0.9 * velocity - rate * (gradient + 1e-4 * parameter)
                parameter += velocity
    parameters[0] /= WHITE  # so that the model takes pixels as they are
    return parameters


def float_model(parameters: list[Array]) -> Module:
    x = Value("image", TensorType(DType.FLOAT32, (1, 8, 8, 1)))
    graph, remaining = Graph("digits", [x]), iter(parameters)

    def layer(op: str, name: str, shape: tuple[int, ...], *operands: Value, **options: object) -> Value:
        result = Value(name, TensorType(DType.FLOAT32, shape))
        graph.insert(Node(op, operands, [result], options))
        return result

    def trained(name: str) -> list[Value]:
        return [Value.constant(f"{name}/{part}", next(remaining), DType.FLOAT32) for part in ("weights", "bias")]

    for number, (_, channels, stride) in enumerate(CONVOLUTIONS, 1):
        name, size = f"conv{number}", x.type.shape[1] // stride
        options = {"stride_h": stride, "stride_w": stride, "fused_activation_function": "RELU"}
        x = layer("CONV_2D", name, (1, size, size, channels), x, *trained(name), **options)
    x = layer("RESHAPE", "flatten", (1, FEATURES), x, Value.constant("flatten/shape", [1, FEATURES], DType.INT32))
    x = layer("FULLY_CONNECTED", "logits", (1, CLASSES), x, *trained("logits"))
    graph.outputs = [layer("SOFTMAX", "scores", (1, CLASSES), x, beta=1.0)]
    return Module([graph], description="circleval's digits example")


def int8_model(model: Module, images: Array) -> Module:
    """Per-channel weights, and activations over the ranges that `images` reach."""
    module = clone_module(model)
    graph = module.graphs[0]
    calibration = Interpreter(model, "numpy", capture=[node.name for node in graph])
    reached = calibration.run({"image": images.astype(np.float32)})

    def retype(value: Value, dtype: DType, quantization: Quantization) -> None:
        value.type = TensorType(dtype, value.type.shape, quantization)
        if value.data is not None:
            value.data = quantization.quantize(value.data, value.data.ndim, dtype)

    retype(graph.inputs[0], DType.INT8, Quantization(1, -128))
    for node in graph:
        x, *constants = filter(None, node.inputs)
        assert x.type.quantization is not None
        low, high = min(np.min(reached[node.name]), 0), max(np.max(reached[node.name]), 0)
        observed = Quantization((high - low) / 255, round(-128 - low * 255 / (high - low)))
        fixed = {"RESHAPE": x.type.quantization, "SOFTMAX": Quantization(1 / 256, -128)}
        retype(node.outputs[0], DType.INT8, fixed.get(node.op, observed))
        if node.op not in fixed:
            weights, bias = constants
            scales = np.abs(np.reshape(weights.data, (weights.type.shape[0], -1))).max(axis=1) / 127
            retype(weights, DType.INT8, Quantization(scales))
            retype(bias, DType.INT32, Quantization(scales * x.type.quantization.scale))
    return module


def png(image: Array) -> bytes:
    sink = io.BytesIO()
    Image.fromarray(image[..., 0]).save(sink, "PNG")
    return sink.getvalue()


def main(folder: Path) -> None:
    digits = load_digits()
    images, labels = (digits.images[..., None] * (WHITE // 16)).astype(np.uint8), digits.target
    seen, held_out = train_test_split(np.arange(len(labels)), test_size=600, random_state=0, stratify=labels)
    model = float_model(train(images[seen], labels[seen]))
    save(model, folder / "digits_f32.circle")
    save(int8_model(model, images[seen]), folder / "digits_int8.circle")
    columns = {
        "id": [f"digit-{index:04}" for index in held_out],
        "image": [{"bytes": png(images[index]), "path": f"{index:04}.png"} for index in held_out],
        "label": labels[held_out],
    }
    pq.write_table(pa.table(columns), folder / "digits_test.parquet", row_group_size=150, compression="zstd")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
