"""Jobs whose models give just the outputs that a test wants measured."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import pipeline
from interpreter import save
from interpreter.ir import DType
from pipeline.data.arrow.tensor_columns import fixed_column
from tests.support.builder import Builder


def echo(shape, dtype="float32", op=None, name="y", **details):
    """A model that returns its input, after `op` if there is one."""
    b = Builder()
    x, y = b.input((1, *shape), dtype, name="x", **details), b.tensor((1, *shape), dtype, name=name, **details)
    if op == "ARG_MAX":
        return b.finish(b.op(op, x, -1, out=b.tensor((1, *shape[:-1]), "int64", name=name), output_type=DType.INT64))
    return b.finish(b.op(op, x, out=y, **({"beta": 1.0} if op == "SOFTMAX" else {})) if op else x)


class Bench:
    def __init__(self, folder):
        self.folder, self.out = folder, folder / "out"

    def job(self, models, columns, **keys):
        """`models` maps names to modules. A model is fed the column of its own name, if there is one."""
        arrays = {
            name: fixed_column(rows) if np.ndim(rows[0]) and isinstance(rows, np.ndarray) else rows
            for name, rows in columns.items()
        }
        pq.write_table(pa.table(arrays), self.folder / "data.parquet")
        specs = []
        for name, module in models.items():
            save(module, self.folder / f"{name}.circle")
            specs.append(
                {"path": self.folder / f"{name}.circle", **({"input": {"x": name}} if name in columns else {})}
            )
        fixed = {"data": self.folder / "data.parquet", "out": self.out, "workers": 0, "backend": "numpy"}
        return {"models": specs, **fixed, "overwrite": True, **keys}

    def run(self, models, columns, **keys):
        return pipeline.run(self.job(models, columns, **keys))

    def measure(self, outputs, labels, op=None, **keys):
        """The metrics of one model whose outputs are `op` of `outputs`."""
        summary = self.run(
            {"a": echo(outputs.shape[1:], outputs.dtype, op)}, {"a": outputs, "y": labels}, label="y", **keys
        )
        return summary["models"][0]["metrics"]

    def compare(self, a, b, labels=None, op=None, **keys):
        """The comparison of two models whose outputs are `op` of `a` and of `b`."""
        models = {"a": echo(a.shape[1:], a.dtype, op), "b": echo(b.shape[1:], b.dtype, op)}
        labelled = {} if labels is None else {"y": labels}
        return self.run(models, {"a": a, "b": b, **labelled}, label="y" if labelled else None, **keys)["comparisons"][0]

    def table(self, name="results"):
        return pq.read_table(self.out / name).to_pydict()

    def summary(self):
        return json.loads((self.out / "summary.json").read_text())


def distinct(rows):
    """Each row a little unlike the others, since identical rows count as one observation."""
    return (rows + 1e-5 * np.arange(len(rows)).reshape(-1, *[1] * (rows.ndim - 1))).astype(rows.dtype)
