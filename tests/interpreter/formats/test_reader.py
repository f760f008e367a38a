"""Files are edited through LiteRT's own bindings, so that the reader is not only tried on our writer's habits."""

import copy

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from interpreter import Limits, ModelError, UnsupportedError, load
from interpreter.formats.dialect import CIRCLE, OPERATOR_CODES, TFLITE
from interpreter.formats.fields import LATER_VECTORS
from interpreter.formats.options import option_table
from interpreter.formats.packing import pack, pack_ggml, unpack, unpack_ggml
from interpreter.formats.writer import write_module
from interpreter.ir import DType, Node
from interpreter.ir.options import DEFAULT_OPTIONS
from tests.support.builder import Builder
from tests.support.oracle import assert_same_outputs, litert_rows, random_rows, run


def two_adds():
    b = Builder()
    x = b.input((1, 4), "int8", scale=0.5, name="x")
    weights = b.constant([1, 2, 3, 4], "int8", scale=0.5, name="w")
    return b.finish(b.op("ADD", b.op("ADD", x, weights), x, fused_activation_function="RELU"))


def edited(edit, module=None, identifier=b"TFL3"):
    model = schema.ModelT.InitFromPackedBuf(write_module(module or two_adds(), TFLITE))
    edit(model)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=identifier)
    return bytes(builder.Output())


def tensor(model, name):
    return next(found for found in model.subgraphs[0].tensors if found.name == name.encode())


def setting(owner, **fields):
    return lambda model: vars(owner(model)).update(fields)


def test_the_option_defaults_are_the_schemas():
    for op in OPERATOR_CODES:
        if op != "CUSTOM" and (op in DEFAULT_OPTIONS or not op.startswith("STABLEHLO_")):
            table = option_table(op)
            later = LATER_VECTORS.get(table.name, ())[:1] if table else ()
            assert {*(table.fields.values() if table else ()), *later} == set(DEFAULT_OPTIONS.get(op, ())), op


@pytest.mark.parametrize(
    "op",
    [
        op
        for op, names in DEFAULT_OPTIONS.items()
        if op in OPERATOR_CODES and op != "CUSTOM" and "subgraph" not in str(names)
    ],
)
def test_an_absent_table_equals_one_of_defaults(op):
    """Flatbuffers stores no field that has its default, so ours are right if they make the table come out empty."""
    b = Builder()
    b.graph.insert(Node(op, [], []))
    stored = schema.Model.GetRootAs(write_module(b.finish(), CIRCLE)).Subgraphs(0).Operators(0)
    table = stored.BuiltinOptions() or stored.BuiltinOptions2()
    assert not any(table.Offset(slot) for slot in range(4, 40, 2))


def test_an_old_circle_operator_code_is_read_from_its_signed_byte():
    content = edited(setting(lambda m: m.operatorCodes[0], builtinCode=0, deprecatedBuiltinCode=-2), identifier=b"CIR0")
    assert [node.op for node in load(content).graphs[0]] == ["INSTANCE_NORM"] * 2


def test_the_format_decides_the_weight_mode_unless_it_is_overridden():
    assert load(edited(lambda m: None)).weight_mode == "dynamic-range"
    assert load(edited(lambda m: None, identifier=b"CIR0")).weight_mode == "weight-only"
    assert load(edited(lambda m: None), weight_mode="weight-only").weight_mode == "weight-only"


def test_a_buffer_after_the_flatbuffer_is_found():
    content = edited(setting(lambda m: m.buffers[tensor(m, "w").buffer], data=None, offset=4097, size=4))
    weights = next(iter(load(content.ljust(4097, b"\0") + bytes([9, 8, 7, 255])).graphs[0])).inputs[1]
    assert weights.data.tolist() == [9, 8, 7, -1]
    with pytest.raises(ModelError, match="ends at byte 4,101"):
        load(content)


def test_what_follows_a_constant_in_its_buffer_is_passed_over():
    content = edited(setting(lambda m: m.buffers[tensor(m, "w").buffer], data=np.arange(1, 200, dtype=np.uint8)))
    assert next(iter(load(content).graphs[0])).inputs[1].data.tolist() == [1, 2, 3, 4]


def with_a_tensor_written_twice(model):
    graph = model.subgraphs[0]
    graph.operators.append(copy.deepcopy(graph.operators[1]))
    graph.operators[2].inputs, graph.operators[2].outputs = [3, 0], [2]
    graph.outputs = [2]


def with_unused_tensors(model):
    custom = schema.QuantizationParametersT(detailsType=1, details=schema.CustomQuantizationT())
    model.subgraphs[0].tensors += [schema.TensorT(shape=[2**20, 2**20]), schema.TensorT(shape=[1], quantization=custom)]


@pytest.mark.parametrize(
    "edit",
    [
        with_a_tensor_written_twice,
        with_unused_tensors,
        setting(lambda m: m, metadata=[schema.MetadataT(name="lost", buffer=99)]),
        setting(lambda m: m, signatureDefs=[schema.SignatureDefT([], [], "lost", 5)]),
        setting(lambda m: m.operatorCodes[0], builtinCode=18, deprecatedBuiltinCode=41),
    ],
)
def test_an_odd_file_gives_what_it_gives_in_litert(edit, tmp_path, rng):
    (path := tmp_path / "odd.tflite").write_bytes(edited(edit))
    rows = random_rows(load(path), 3, rng)
    assert_same_outputs(run(path, rows), litert_rows(path, rows))


def test_a_bias_with_the_axis_of_its_weights_is_accepted():
    edit = setting(lambda m: tensor(m, "w").quantization, scale=[1.0, 2, 3, 4], zeroPoint=[0] * 4, quantizedDimension=3)
    assert next(iter(load(edited(edit)).graphs[0])).inputs[1].type.quantization.axis == 0


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (setting(lambda m: m.subgraphs[0].operators[1], inputs=[99, 0]), "operator 1: it refers to tensor 99"),
        (setting(lambda m: m.subgraphs[0].operators[1], inputs=[-2, 0]), "operator 1: it refers to tensor -2"),
        (setting(lambda m: m.subgraphs[0].operators[0], opcodeIndex=7), "operator 0: it refers to opcode 7"),
        (setting(lambda m: m.subgraphs[0].operators[0], inputs=[3, 0]), "out of order or form a cycle"),
        (setting(lambda m: m.subgraphs[0].operators[1], outputs=[3, 3]), "operator 1: "),
        (setting(lambda m: m.subgraphs[0], outputs=[-1]), "tensor -1"),
        (setting(lambda m: tensor(m, "w"), buffer=50), "tensor 1: it refers to buffer 50"),
        (setting(lambda m: tensor(m, "w"), shape=[5]), "tensor 1: its buffer holds 4 bytes"),
        (setting(lambda m: tensor(m, "x"), shape=[1, -4]), "impossible shape"),
        (setting(lambda m: tensor(m, "x"), shape=[2**30, 2**30]), "max_tensor_bytes"),
        (setting(lambda m: tensor(m, "x"), type=99), "unknown element type 99"),
        (setting(lambda m: tensor(m, "w"), externalBuffer=1), "stored in another file"),
        (setting(lambda m: tensor(m, "x").quantization, scale=[np.nan]), "'x' has a scale that is not finite"),
        (setting(lambda m: tensor(m, "x").quantization, scale=[-1.0]), "'x' has a scale that is not finite"),
        (setting(lambda m: tensor(m, "x").quantization, zeroPoint=[2**40]), "zero point out of range"),
        (setting(lambda m: tensor(m, "w").quantization, scale=[1.0, 2.0]), "does not fit its quantization"),
        (setting(lambda m: m.subgraphs[0].operators[0].builtinOptions, fusedActivationFunction=9), "unknown value 9"),
        (setting(lambda m: m, subgraphs=[]), "no subgraph"),
    ],
)
def test_damage_is_located(edit, message):
    with pytest.raises(ModelError, match=message):
        load(edited(edit))


def nested_calls(depth):
    graph = None
    for _ in range(depth + 1):
        b = Builder()
        x = b.input((1,))
        module = b.finish(b.op("CALL", x, subgraph=graph) if graph else x)
        graph = b.graph
    return module


def test_a_subgraph_that_calls_itself_is_refused():
    with pytest.raises(ModelError, match="subgraph 0 calls itself"):
        load(edited(setting(lambda m: m.subgraphs[1].operators[0].builtinOptions, subgraph=0), nested_calls(2)))


def test_nesting_is_limited_and_the_limit_adjustable():
    content = write_module(nested_calls(40), TFLITE)
    with pytest.raises(ModelError, match="max_nesting"):
        load(content)
    assert len(load(content, limits=Limits(max_nesting=40)).graphs) == 41


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"\x08\x08\x12\x07pytorch\x1a\x032.1", "ONNX"),
        (b"<html>Not found</html>", "not a .circle or .tflite model"),
    ],
)
def test_other_files_are_recognized(tmp_path, content, message):
    (tmp_path / "model.tflite").write_bytes(content)
    with pytest.raises(ModelError, match=rf"model\.tflite: .*{message}"):
        load(tmp_path / "model.tflite")


def test_a_missing_file_is_a_model_error(tmp_path):
    with pytest.raises(ModelError, match="No such file"):
        load(tmp_path / "absent.circle")


def test_a_type_that_only_one_format_has_is_refused_by_the_other():
    with pytest.raises(UnsupportedError, match="unknown element type -2"):
        load(edited(setting(lambda m: tensor(m, "x"), type=-2)))


@pytest.mark.parametrize(
    ("dtype", "stored", "values"),
    [
        (DType.INT4, [0x8F, 0x07], [-1, -8, 7]),
        (DType.UINT4, [0x8F, 0x07], [15, 8, 7]),
        (DType.INT2, [0b10_11_01_00, 0b01], [0, 1, -1, -2, 1]),
        (DType.BFLOAT16, [0x80, 0x3F, 0x20, 0xC0], [1.0, -2.5]),
        (DType.STRING, [2, 0, 0, 0, 16, 0, 0, 0, 17, 0, 0, 0, 19, 0, 0, 0, *b"abc"], [b"a", b"bc"]),
    ],
)
def test_packed_types(dtype, stored, values):
    data = unpack(np.array(stored, np.uint8), dtype, len(values))
    assert data.tolist() == values
    assert pack(data, dtype) == bytes(stored)


LOW, HIGH = np.arange(16), np.arange(16)[::-1]


@pytest.mark.parametrize(
    ("dtype", "header", "codes", "real"),
    [
        (DType.GGML_Q4_0, [-0.5], LOW | HIGH << 4, -0.5 * (np.r_[LOW, HIGH] - 8)),
        (DType.GGML_Q4_1, [0.25, 3.0], LOW | HIGH << 4, 0.25 * np.r_[LOW, HIGH] + 3),
        (DType.GGML_Q8_0, [2.0], np.arange(-16, 16), 2.0 * np.arange(-16, 16)),
        (DType.GGML_Q8_1, [2.0, -32.0], np.arange(-16, 16), 2.0 * np.arange(-16, 16)),
    ],
)
def test_ggml_blocks(dtype, header, codes, real):
    stored = (np.array(header, "<f2").tobytes() + codes.astype(np.uint8).tobytes()) * 2
    data, quantization = unpack_ggml(np.frombuffer(stored, np.uint8), dtype, (2, 32))
    np.testing.assert_array_equal(quantization.dequantize(data, 2), [real, real])
    assert pack_ggml(data, dtype, quantization) == stored
