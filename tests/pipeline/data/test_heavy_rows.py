"""No source reads, and no worker decodes, many heavy rows at once."""

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.data.arrow import batches
from pipeline.data.binding.binding import Binding
from pipeline.data.opening import open_dataset
from pipeline.data.sources.files import Folder
from pipeline.execution import worker
from pipeline.job.file import as_job
from tests.support.feeding import echo_model, encode, tensor

ROWS, ROW_BYTES, LIMIT = 40, 10_000, 35_000
CELLS = [bytes([row]) * ROW_BYTES for row in range(ROWS)]
NAMES = [f"{row:02}.png" for row in range(ROWS)]


def stored(form, folder):
    """The data, and its heavy column."""
    table, path = pa.table({"x": CELLS}), folder / f"data.{form.split()[-1]}"
    (folder / "in").mkdir()
    for name, cell in zip(NAMES, CELLS):
        (folder / "in" / name).write_bytes(cell)
    arrays = np.frombuffer(b"".join(CELLS), np.uint8).reshape(ROWS, -1)
    match form:
        case "folder":
            return folder / "in", "image"
        case "txt":
            path.write_text("".join(f"in/{name} 0\n" for name in NAMES))
            return path, "image"
        case "csv":
            path.write_text("x\n" + "".join(f"in/{name}\n" for name in NAMES))
        case "parquet" | "scanned parquet":
            pq.write_table(table, path)
        case "repetitive parquet":
            pq.write_table(pa.table({"x": CELLS[:1] * ROWS}), path)
        case "arrow":
            feather.write_feather(table, path, "uncompressed")
        case "npz":
            np.savez(path, x=arrays)
        case "h5":
            with h5py.File(path, "w") as file:
                for row in range(ROWS):
                    file[f"value/{row}/0"] = arrays[row]
            return path, "0"
    return {"table": table}.get(form, path) if form != "scanned parquet" else ds.dataset(path), "x"


@pytest.mark.parametrize(
    "form", ["folder", "txt", "csv", "parquet", "repetitive parquet", "scanned parquet", "arrow", "npz", "h5", "table"]
)
def test_batches_are_bounded_by_their_bytes(tmp_path, monkeypatch, form):
    monkeypatch.setattr(batches, "READ_BYTES", LIMIT)
    data, column = stored(form, tmp_path)
    dataset = open_dataset(as_job({"model": "unused", "data": data, "out": "unused"}), [], "unused")
    files, read_each, rows = [], Folder.read_each, []
    monkeypatch.setattr(
        Folder, "read_each", lambda self, names, *rest: files.extend(names) or read_each(self, names, *rest)
    )
    for batch in dataset.read(0, ROWS, [dataset.loaded(column)], 1000):
        rows += batch[dataset.loaded(column)].to_pylist()
        assert batch.nbytes < LIMIT + ROW_BYTES
        assert len(files) <= len(rows) + 4
    contents = [bytes(row.get("bytes") or row["data"] if isinstance(row, dict) else row) for row in rows]
    assert contents == (CELLS[:1] * ROWS if "repetitive" in form else CELLS)


@pytest.mark.parametrize("heavy", ["masks", "pictures of a free size"])
def test_what_is_held_at_full_size_is_bounded_by_its_pixels(tmp_path, monkeypatch, heavy):
    monkeypatch.setattr(worker, "_BATCH_PIXELS", 3 * 32 * 32)
    lengths, inputs = [], Binding.inputs
    monkeypatch.setattr(Binding, "inputs", lambda self, batch: lengths.append(len(batch)) or inputs(self, batch))
    picture, mask = encode(np.zeros((32, 32, 3), np.uint8), "JPEG"), encode(np.zeros((32, 32), np.uint8))
    job = {"data": pa.table({"image": [picture] * 10, "mask": [mask] * 10}), "input": {"x": "image"}}
    job |= {"label": "mask", "resize": "model", "task": "segmentation"} if heavy == "masks" else {}
    model = echo_model(tmp_path / "m.circle", x=tensor((1, 4, 4, 3) if heavy == "masks" else (1, -1, -1, 3)))
    summary = pipeline.run(job | {"model": model, "out": tmp_path / "out", "workers": 0, "backend": "numpy"})
    assert (summary["rows"]["ok"], lengths[-4:]) == (10, [3, 3, 3, 1])
