"""Small models in a few lines.

b = Builder()
x = b.input((1, 4), "int8", scale=0.1, zero_point=3)
module = b.finish(b.op("ADD", x, x, out=b.tensor((1, 4), "int8", scale=0.2)))
"""

import numpy as np

from interpreter.ir import DType, Graph, Module, Node, Quantization, TensorType, Value
from interpreter.ir.graph import reachable_graphs


class Builder:
    def __init__(self, name="main"):
        self.graph = Graph(name)
        self._count = 0

    def tensor(self, shape, dtype="float32", *, scale=None, zero_point=0, axis=0, name=None):
        """A value that nothing defines yet; -1 in `shape` is a free dimension."""
        self._count += 1
        quantization = None if scale is None else Quantization(scale, zero_point, axis)
        kind = TensorType(DType(str(dtype)), (), quantization).with_shape(tuple(map(int, shape)))
        return Value(name or f"t{self._count}", kind)

    def input(self, shape, dtype="float32", **details):
        self.graph.inputs.append(self.tensor(shape, dtype, **details))
        return self.graph.inputs[-1]

    def constant(self, data, dtype=None, **details):
        """Python floats become float32 and Python integers int32; arrays keep their dtype."""
        array = np.asarray(data)
        if dtype is None:
            narrowed = {"f": "float32", "i": "int32"}.get(array.dtype.kind)
            dtype = narrowed if narrowed and not isinstance(data, np.ndarray | np.generic) else DType.of(array.dtype)
        value = self.tensor(array.shape, dtype, **details)
        value.data = array.astype(value.type.dtype.numpy)
        return value

    def variable(self, shape, dtype="float32", **details):
        value = self.tensor(shape, dtype, **details)
        value.is_variable = True
        return value

    def op(self, op, *inputs, out=None, version=1, intermediates=(), **options):
        """Append a node and return `out`: a tensor or a list of them, by default one like the first input.

        An input that is neither a value nor None becomes a constant.
        """
        values = [x if x is None or isinstance(x, Value) else self.constant(x) for x in inputs]
        if out is None:
            out = self.tensor(())
            out.type = values[0].type
        outputs = out if isinstance(out, list) else [out]
        origins = [len(self.graph)]
        self.graph.insert(
            Node(op, values, outputs, options, origins=origins, version=version, intermediates=intermediates)
        )
        return out

    def subgraph(self, *outputs):
        self.graph.outputs = list(outputs)
        return self.graph

    def finish(self, *outputs):
        graphs = reachable_graphs([self.subgraph(*outputs)])
        for index, graph in enumerate(graphs):
            graph.origin = index
        return Module(graphs)
