"""One set of samples, in every form that data comes in, reaches a model as the same numbers."""

import json
import pickle

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest

import pipeline
from tests.support.feeding import echo_model, encode, lists, tensor

PIXELS = np.random.default_rng(0).integers(0, 256, (14, 4, 5, 3), np.uint8)
FLOATS = PIXELS.astype(np.float32)
FLAT = FLOATS.reshape(len(FLOATS), -1)
TABLE = pa.table({"id": [f"s{row}" for row in range(len(FLAT))], "features": lists(FLAT)})
FEATURES = pd.DataFrame(FLAT).add_prefix("f")


def nested(wrap, leaf=pa.float32()):  # noqa: B008
    return pa.array(FLOATS.tolist(), wrap(wrap(wrap(leaf, 3), 5), 4))


def foreign(name, details, storage):
    """A column of another library's extension type, as a reader without that library sees it."""
    metadata = {"ARROW:extension:name": name, "ARROW:extension:metadata": details}
    return pa.table([storage], pa.schema([pa.field("v", storage.type, metadata=metadata)]))


def permuted():
    stored = np.ascontiguousarray(FLOATS.transpose(0, 3, 1, 2))
    kind = pa.fixed_shape_tensor(pa.float32(), [3, 4, 5], permutation=[1, 2, 0])
    return pa.ExtensionArray.from_storage(kind, pa.FixedSizeListArray.from_arrays(stored.ravel(), 60))


SELF_SHAPED = pa.StructArray.from_arrays([lists(FLAT), pa.array([[4, 5, 3]] * len(FLAT))], ["data", "shape"])
COLUMNS = {
    "list": lambda: lists(FLAT),
    "large list of doubles": lambda: pa.array(FLAT.tolist(), pa.large_list(pa.float64())),
    "list view": lambda: pa.array(FLAT.tolist(), pa.list_view(pa.float32())),
    "fixed list of bytes": lambda: pa.FixedSizeListArray.from_arrays(PIXELS.ravel(), 60),
    "half floats": lambda: lists(FLAT.astype(np.float16)),
    "nested": lambda: nested(lambda kind, _: pa.list_(kind)),
    "nested fixed": lambda: nested(pa.list_),
    "with the leading 1": lambda: pa.array(FLOATS[:, None].tolist()),
    "arrow tensor": lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(FLOATS),
    "permuted arrow tensor": permuted,
    "ray tensor": lambda: foreign("ray.data.arrow_tensor_v2", json.dumps([4, 5, 3]), lists(FLAT)),
    "pickled ray tensor": lambda: foreign("ray.data.arrow_tensor", pickle.dumps((4, 5, 3)), lists(FLAT)),
    "ragged ray tensor": lambda: foreign("ray.data.arrow_variable_shaped_tensor", "3", SELF_SHAPED),
    "raw bytes": lambda: pa.array([row.tobytes() for row in FLAT]),
    "png": lambda: pa.array(map(encode, PIXELS)),
    "png view": lambda: pa.array(list(map(encode, PIXELS)), pa.binary_view()),
    "bmp struct": lambda: pa.array({"bytes": encode(image, "BMP"), "path": None} for image in PIXELS),
    "scalars": lambda: pa.Table.from_pandas(FEATURES.set_axis(range(100, 114)).sample(frac=1).sort_index()),
}


def at(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def spark_folder(root):
    for index, part in enumerate([TABLE[:5], TABLE[:0], TABLE[5:]]):
        pq.write_table(part, at(root / f"año={index}" / "part 0.snappy.PARQUET"), row_group_size=4)
    for name in ("_SUCCESS", ".part-0.parquet.crc", "_temporary/0/part.parquet", "README.md", "._part.parquet"):
        at(root / name).write_text("noise")
    (root / "empty.parquet").touch()
    return root


def glob(root):
    spark_folder(root)
    pq.write_table(TABLE, root / "other.parquet")
    return root / "a?o=*" / "*.PARQUET"


def without_suffix(root):
    pq.write_table(TABLE, root / "000000_0")
    return root


def ipc(opener, name):
    def write(root):
        with opener(root / name, TABLE.schema) as writer:
            writer.write_table(TABLE, max_chunksize=3)
        return root / name

    return write


def saved_by_datasets(root):
    ipc(pa.ipc.new_stream, "data-00000-of-00001.arrow")(root)
    ipc(pa.ipc.new_stream, "cache-0123456789abcdef.arrow")(root)
    (root / "state.json").write_text("{}")
    return root


def hdf5(is_raw):
    def write(root):
        with h5py.File(root / "d.h5", "w") as file:
            for row, sample in enumerate(FLOATS):
                file[f"value/{row}/0"] = sample.ravel().view(np.uint8) if is_raw else sample[None].astype(">f4")
            if is_raw:
                file["value"].attrs["rawData"] = "0"
        return root / "d.h5"

    return write


def each(suffix, write):
    def write_all(root):
        for row, image in enumerate(PIXELS):
            write(at(root / "the files" / f"{row:02}{suffix}"), image)
        return root / "the files"

    return write_all


raw_files = each("", lambda path, image: image.astype(np.float32).tofile(path))
image_files = each(".PNG", lambda path, image: path.write_bytes(encode(image)))


def listed(write_files, name, line):
    def write(root):
        paths = sorted(write_files(root).iterdir())
        (root / name).write_text("".join(line.format(path.relative_to(root)) for path in paths))
        return root / name

    return write


def single(name, write):
    def write_one(root):
        write(root / name)
        return root / name

    return write_one


SOURCES = {
    "spark folder": spark_folder,
    "glob": glob,
    "parts without a suffix": without_suffix,
    "arrow file": ipc(pa.ipc.new_file, "d.arrow"),
    "arrow stream": ipc(pa.ipc.new_stream, "d.arrows"),
    "feather": single("d.feather", lambda path: feather.write_feather(TABLE, path, "zstd", chunksize=6)),
    "datasets folder": saved_by_datasets,
    "hdf5": hdf5(is_raw=False),
    "raw hdf5": hdf5(is_raw=True),
    "raw folder": raw_files,
    "list file": listed(raw_files, "list.txt", "{}\r\n"),
    "npy": single("d.npy", lambda path: np.save(path, FLOATS)),
    "big-endian fortran npy": single("d.npy", lambda path: np.save(path, np.asfortranarray(FLOATS, ">f8"))),
    "npz": single("d.npz", lambda path: np.savez_compressed(path, a=np.asfortranarray(PIXELS), y=np.arange(14))),
    "npy for each sample": each(".npy", np.save),
    "npy for each batch of one": each(".npy", lambda path, image: np.save(path, image[None])),
    "image folder": image_files,
    "csv": single("d.csv", lambda path: FEATURES.to_csv(path)),
    "european csv": single("d.csv", lambda path: FEATURES.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig")),
    "tsv without a header": single("d.tsv", lambda path: np.savetxt(path, FLAT, delimiter="\t")),
    "csv of image paths": listed(image_files, "d.csv", "{},cat\n"),
    "table": lambda _: TABLE,
    "dataset": lambda root: ds.dataset(sorted(spark_folder(root).glob("a*/*"))),
    "stream": lambda _: TABLE.to_reader(max_chunksize=4),
    "data frame": lambda _: FEATURES,
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return echo_model(tmp_path_factory.mktemp("model") / "m.circle", x=tensor((1, 4, 5, 3)))


def check(model, data, out):
    job = {"model": model, "data": data, "out": out, "workers": 0, "shard_rows": 5, "batch_size": 4, "backend": "numpy"}
    assert pipeline.run(job)["rows"] == {"total": 14, "ok": 14, "failed": 0}
    results = pq.read_table(out / "results").sort_by("row")
    assert results["output"].to_pylist() == FLOATS.tolist()


@pytest.mark.parametrize("form", COLUMNS)
def test_column(model, form, tmp_path):
    made = COLUMNS[form]()
    table = made if isinstance(made, pa.Table) else pa.table({"v": made, "id": range(14)})
    if "view" in form:
        feather.write_feather(table, tmp_path / "d", "uncompressed")
    else:
        pq.write_table(table, tmp_path / "d")
    check(model, tmp_path / "d", tmp_path / "out")


@pytest.mark.parametrize("form", SOURCES)
def test_source(model, form, tmp_path):
    root = tmp_path / "mes données"
    root.mkdir()
    check(model, SOURCES[form](root), tmp_path / "out")
