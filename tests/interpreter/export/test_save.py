import struct
import zipfile

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRT

from interpreter import UnsupportedError, load, optimize, save
from interpreter.formats.attachments import read_attachments
from interpreter.formats.dialect import CIRCLE, TFLITE, schema_class
from interpreter.formats.writer import file_pieces
from interpreter.ir import Quantization, Signature
from interpreter.ir.types import Sparsity
from tests.support.builder import Builder
from tests.support.ir_text import parse
from tests.support.oracle import assert_same_outputs, litert_rows, random_rows, run
from tests.support.rewrites import UNIT_STRIDES, saved

SUFFIXES = [".circle", ".tflite"]
MLP = """
    x: float32[1, 21]; a = FULLY_CONNECTED(x, float32[5, 21], float32[5]); b = RELU(a); c = RESHAPE(b, [1, 5])
    y = FULLY_CONNECTED(c, float32[19, 5], float32[19], version=5)
    return y
"""


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_what_is_not_the_graph_is_kept(suffix):
    module = parse(MLP)
    module.signatures = [Signature("serve", module.graphs[0], {"in": 0}, {"out": 0})]
    module.metadata, module.description = {"note": b"\x00\x01"}, "made by hand"
    again = saved(module, suffix)
    assert (str(again), again.metadata, again.description) == (str(module), module.metadata, module.description)
    assert [node.version for node in again.graphs[0]] == [1, 1, 1, 5]


def test_litert_finds_the_signature_after_optimizing(tmp_path, rng):
    module = parse(MLP)
    module.signatures = [Signature("serve", module.graphs[0], {"in": 0}, {"out": 0})]
    save(optimize(module, "all"), path := tmp_path / "m.tflite")
    rows = random_rows(module, 1, rng)
    assert_same_outputs(
        [[LiteRT(str(path)).get_signature_runner("serve")(**{"in": rows[0][0]})["out"]]], run(module, rows)
    )


def test_a_changed_node_gets_the_version_that_has_its_options():
    layer = "TRANSPOSE_CONV([1, 2, 2, 1], float32[1, 1, 1, 1], x, **S)"
    module = parse(f"x: float32[1, 2, 2, 1]; a = {layer}; b = ADD(a, 1.0); y = RELU(b); return y", S=UNIT_STRIDES)
    assert [[node.version for node in optimize(module, passes).graphs[0]] for passes in ("fuse_shift", "all")] == [
        [3, 1],
        [4],
    ]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_sparse_weights_stay_sparse_through_the_passes(suffix):
    b = Builder()
    stored = b.constant([[0.0, 2.0], [3.0, 0.0]])
    stored.sparsity = Sparsity((0, 1), (), (2, (np.int32([0, 1, 2]), np.int32([1, 0]))))
    module = b.finish(b.op("MUL", b.op("FULLY_CONNECTED", b.input((1, 2)), b.op("DENSIFY", stored)), 2.0))
    (again,) = next(iter(saved(optimize(module, "all"), suffix).graphs[0])).inputs
    assert again.sparsity.levels[1][1].tolist() == [1, 0]
    assert again.data.tolist() == [[0, 2], [3, 0]]


def test_the_axis_of_a_microscaled_tensor_is_kept():
    module = parse("x: float32[32, 2]; a: mxint8 = QUANTIZE(x); y: float32 = DEQUANTIZE(a); return y")
    a = next(iter(module.graphs[0])).outputs[0]
    a.type = type(a.type)(a.type.dtype, a.type.shape, Quantization.microscaled(-2))
    assert next(iter(saved(module, ".circle").graphs[0])).outputs[0].type == a.type
    with pytest.raises(UnsupportedError, match="the type mxint8"):
        saved(module, ".tflite")


@pytest.mark.parametrize("dialect", [CIRCLE, TFLITE], ids=SUFFIXES)
@pytest.mark.parametrize("outside", [False, True])
def test_buffers_are_aligned_inside_the_flatbuffer_or_behind_it(dialect, outside, tmp_path, rng):
    module = parse(MLP)
    module.metadata["large"] = bytes(300)
    content = b"".join(file_pieces(module, dialect, 100 if outside else 10_000))
    model, start = schema_class("Model").GetRootAs(content, 0), np.frombuffer(content, np.uint8).ctypes.data
    buffers = [model.Buffers(index) for index in range(1, model.BuffersLength())]
    assert all((buffer.Offset() or buffer.DataAsNumpy().ctypes.data - start) % 16 == 0 for buffer in buffers)
    assert sum(buffer.Offset() > 1 for buffer in buffers) == 2 * outside
    rows = random_rows(module, 2, rng)
    assert_same_outputs(run(load(content), rows), run(module, rows), 0)
    if dialect is TFLITE:
        (path := tmp_path / "m.tflite").write_bytes(content)
        assert_same_outputs(litert_rows(path, rows), run(module, rows))


def test_ones_table_of_source_operators_follows_the_edits():
    def table(*words):
        return struct.pack(f"<{len(words)}I", *words)

    module = parse(MLP)
    module.metadata = {
        "ONE_op_table": table(4, 0, 2, 10, 11, 1, 1, 12, 2, 1, 13, 3, 1, 14),
        "ONE_execution_plan_table": b"1",
    }
    assert saved(module, ".circle").metadata == module.metadata
    once = saved(optimize(module), ".circle")
    assert once.metadata == {"ONE_op_table": table(2, 0, 3, 10, 11, 12, 1, 1, 14)}
    assert saved(optimize(once), ".circle").metadata == once.metadata
    module.metadata = {"ONE_op_table": table(9, 0)}
    assert saved(optimize(module), ".circle").metadata == {}


def test_attached_files_follow_the_flatbuffer(tmp_path):
    module = parse(MLP)
    module.metadata, module.attachments = {"TFLITE_METADATA": b"1"}, {"labels.txt": b"cat\ndog\n"}
    save(optimize(module), path := tmp_path / "m.tflite")
    with zipfile.ZipFile(path) as archive:
        assert [(entry.filename, entry.compress_type) for entry in archive.infolist()] == [("labels.txt", 0)]
    assert read_attachments(path.read_bytes()) == module.attachments
    assert read_attachments(path.read_bytes()[:-9]) == {}
    LiteRT(str(path)).allocate_tensors()


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    (path := tmp_path / "m.circle").write_bytes(b"old")

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match=r"No space left.*m\.circle"):
        save(parse(MLP), path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_the_suffix_must_name_a_format(tmp_path):
    with pytest.raises(ValueError, match=r"must end in \.circle or \.tflite"):
        save(parse(MLP), tmp_path / "m.onnx")
