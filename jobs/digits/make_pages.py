"""Make the detection example from the digits example: pages of digits, and a toy detector as float and as int8.

    python jobs/digits/make_pages.py [FOLDER]

The detector classifies each cell of a page, and gives its boxes in YOLOv8's layout. `make_digits.py` credits the data.
"""

import io
import itertools
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from interpreter import load, save
from interpreter.ir import DType, Graph, Module, Node, TensorType, Value

HERE = Path(__file__).parent
SIDE, DOWN, ACROSS, PAGES = 8, 3, 5, 300
CELLS = DOWN * ACROSS
CORNERS = SIDE * np.array([(cell % ACROSS, cell // ACROSS) for cell in range(CELLS)])


def detector(classifier: Module) -> Module:
    page = Value("page", TensorType(DType.FLOAT32, (1, DOWN * SIDE, ACROSS * SIDE, 1)))
    graph, inner = Graph("pages", [page]), classifier.graphs[0]

    def layer(op: str, name: str, kind: TensorType | tuple[int, ...], *operands: Value, **options: object) -> Value:
        result = Value(name, kind if isinstance(kind, TensorType) else TensorType(DType.FLOAT32, kind))
        graph.insert(Node(op, operands, [result], options))
        return result

    def numbers(name: str, *values: int) -> Value:
        return Value.constant(name, values, DType.INT32)

    def reshaped(name: str, x: Value, *shape: int) -> Value:
        return layer("RESHAPE", name, x.type.with_shape(shape), x, numbers(f"{name}/shape", *shape))

    def for_each_cell(value: Value) -> TensorType:
        return value.type.with_shape((CELLS, *value.type.shape[1:]))

    x = reshaped("lines", page, DOWN, SIDE, ACROSS, SIDE)
    x = layer("TRANSPOSE", "grid", (DOWN, ACROSS, SIDE, SIDE), x, numbers("grid/order", 0, 2, 1, 3))
    x = cells = reshaped("cells", x, CELLS, SIDE, SIDE, 1)
    if is_quantized := inner.inputs[0].type.quantization is not None:
        x = layer("QUANTIZE", "codes", for_each_cell(inner.inputs[0]), x)
    for node in inner:
        kind, constants = for_each_cell(node.outputs[0]), filter(None, node.inputs[1:])
        if node.op == "RESHAPE":
            x = reshaped(node.name, x, *kind.shape)
        else:
            x = layer(node.op, node.name, kind, x, *constants, **node.options)
    x = layer("DEQUANTIZE", "odds", x.type.shape, x) if is_quantized else x
    ink = layer("REDUCE_MAX", "ink", (CELLS, 1), cells, numbers("ink/axes", 1, 2))
    x = layer("MUL", "inked", x.type.shape, x, layer("TANH", "has_ink", (CELLS, 1), ink))
    boxes = Value.constant("boxes", np.hstack([CORNERS + SIDE / 2, np.full((CELLS, 2), SIDE)]), DType.FLOAT32)
    graph.outputs = [reshaped("found", layer("CONCATENATION", "table", (CELLS, 14), boxes, x, axis=1), 1, CELLS, 14)]
    return Module([graph], description="circleval's detection example")


def pages() -> pa.Table:
    digits = itertools.cycle(pq.read_table(HERE / "digits_test.parquet").to_pylist())
    rng = np.random.default_rng(0)
    rows = []
    for number in range(PAGES):
        page, objects, paper = Image.new("L", (ACROSS * SIDE, DOWN * SIDE)), [], ("clean", "faded")[number % 2]
        for left, top in rng.choice(CORNERS, rng.integers(2, 9), replace=False).tolist():
            digit = next(digits)
            page.paste(Image.open(io.BytesIO(digit["image"]["bytes"])), (left, top))
            objects.append({"bbox": [left, top, SIDE, SIDE], "category": digit["label"]})
        (page.point(lambda grey: grey // 5) if paper == "faded" else page).save(png := io.BytesIO(), "PNG")
        rows.append(
            {"image": {"bytes": png.getvalue(), "path": f"{number:03}.png"}, "paper": paper, "objects": objects}
        )
    return pa.Table.from_pylist(rows)


def main(folder: Path) -> None:
    for kind in ("f32", "int8"):
        save(detector(load(HERE / f"digits_{kind}.circle")), folder / f"pages_{kind}.circle")
    pq.write_table(pages(), folder / "pages.parquet", compression="zstd")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else HERE)
