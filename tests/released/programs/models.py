"""`interpreter.__all__` and `interpreter.ir.__all__`."""

import numpy as np

from interpreter import (
    Interpreter,
    KernelTiming,
    Limits,
    ModelError,
    RowError,
    TensorSpec,
    UnsupportedError,
    infer_shapes,
    load,
    optimize,
    register_kernel,
    save,
    summarize,
)
from interpreter.ir import (
    DType,
    Graph,
    Module,
    Node,
    Quantization,
    Signature,
    TensorType,
    Use,
    Value,
    clone_graph,
    clone_module,
    clone_node,
    extract,
    format_graph,
    format_module,
    verify,
)

model = Interpreter(
    "digits/digits_int8.circle", "numpy", "exact", None, capture=["conv1"], limits=Limits(max_nesting=4)
)
(image,), (output,) = model.inputs, model.outputs
codes, clipped = image.quantize(np.random.default_rng(0).uniform(0, 240, (3, 8, 8, 1)))
results = model.run({image.name: codes})
assert output.dequantize(results[output.name]).shape == (3, 1, 10) and results["conv1"].shape == (3, 1, 8, 8, 16)
assert isinstance(image, TensorSpec) and isinstance(image.quantization, Quantization) and not clipped
assert all(isinstance(timing, KernelTiming) and timing.rows == 3 for timing in model.timings())
assert issubclass(RowError, ModelError) and issubclass(UnsupportedError, ModelError)

module, fired = load("digits/digits_int8.circle", weight_mode="dynamic-range"), {}
save(optimize(infer_shapes(clone_module(module)), "all", keep=["conv1"], fired=fired), "again.tflite")
assert (Interpreter("again.tflite", "numpy").run({image.name: codes})[output.name] == results[output.name]).all()
assert summarize(module).entries[0].macs > 0 and all(isinstance(each, Signature) for each in module.signatures)

graph = module.graphs[0]
first = next(iter(graph))
assert isinstance(graph, Graph) and isinstance(first, Node) and isinstance(next(iter(first.outputs[0].uses)), Use)
assert format_graph(clone_graph(graph)) == format_graph(graph) and format_module(module) == str(module)
assert clone_node(first, {}).op == first.op
verify(part := extract(module, graph.inputs, first.outputs))
assert isinstance(part, Module) and len(part.graphs[0]) == 1

register_kernel("Twice", lambda x: 2 * x)
x, y = (Value(name, TensorType(DType.FLOAT32, (1, 2))) for name in "xy")
graph = Graph("own")
graph.inputs, graph.outputs = [x], [y]
graph.insert(Node("CUSTOM", [x], [y], {"code": "Twice"}))
assert Interpreter(Module([graph])).run({"x": np.ones((1, 2), np.float32)})["y"].tolist() == [[[2, 2]]]
