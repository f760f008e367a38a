"""The reader against LiteRT's own schema, field by field: each is read, refused, or known to change no result."""

import inspect
import re
from dataclasses import replace

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from interpreter import UnsupportedError, load
from interpreter.formats.dialect import OPERATOR_CODES, TFLITE
from interpreter.formats.fields import known_fields
from interpreter.formats.options import option_table
from interpreter.formats.writer import write_module
from interpreter.ir import Quantization, Signature
from interpreter.ir.types import Sparsity
from tests.support.builder import Builder

READ = {
    "Model": "operatorCodes subgraphs description buffers metadata signatureDefs",
    "OperatorCode": "deprecatedBuiltinCode customCode version builtinCode",
    "SubGraph": "tensors inputs outputs operators name",
    "Tensor": "shape type buffer name quantization isVariable sparsity shapeSignature hasRank externalBuffer",
    "Operator": "opcodeIndex inputs outputs builtinOptionsType builtinOptions customOptions intermediates "
    "largeCustomOptionsOffset largeCustomOptionsSize builtinOptions2Type builtinOptions2",
    "Buffer": "data offset size",
    "Metadata": "name buffer",
    "SignatureDef": "inputs outputs signatureKey subgraphIndex",
    "TensorMap": "name tensorIndex",
    "QuantizationParameters": "min max scale zeroPoint detailsType details quantizedDimension",
    "BlockwiseQuantization": "scales zeroPoints blockSize blockShape",
    "SparsityParameters": "traversalOrder blockMap dimMetadata",
    "DimensionMetadata": "format denseSize arraySegmentsType arraySegments arrayIndicesType arrayIndices",
    **dict.fromkeys(("Int32Vector", "Uint16Vector", "Uint8Vector"), "values"),
}
WITHOUT_EFFECT = {
    "Model": "version metadataBuffer externalBufferGroups externalBuffers",  # only a refused tensor uses the last two
    "SubGraph": "debugMetadataIndex",
    "Tensor": "variantTensors",  # no operator that runs takes a variant
    "Operator": "customOptionsFormat mutatingVariableInputs debugMetadataIndex",
}
ONLY_IN_WHAT_IS_REFUSED = {"MultiAxisQuantization", "ExternalBuffer", "ExternalBufferGroup", "VariantSubType"}
TABLES = {name for name, found in vars(schema).items() if hasattr(found, "GetRootAs")} - {"CustomQuantization"}
OPTIONS = {name for name in TABLES if name.endswith("Options")}


def fields(name):
    return vars(getattr(schema, f"{name}T")())


def codes(name):
    return {key: code for key, code in vars(getattr(schema, name)).items() if not key.startswith("_")}


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def every_table():
    b = Builder()
    weights = b.constant(np.ones((2, 2)), "int8", scale=1.0)
    weights.sparsity = Sparsity((0, 1), (), (2, 2))
    blocks = b.constant(np.ones((2, 2)), "int4")
    blocks.type = replace(blocks.type, quantization=Quantization([[1], [1]], block_size=2))
    module = b.finish(b.op("FULLY_CONNECTED", b.input((1, 2)), weights, blocks))
    module.signatures, module.metadata = [Signature("s", b.graph, {"x": 0}, {"y": 0})], {"m": b"1"}
    return schema.ModelT.InitFromPackedBuf(write_module(module, TFLITE), 0)


def test_every_table_operator_and_type_is_accounted_for():
    assert READ.keys() | ONLY_IN_WHAT_IS_REFUSED == TABLES - OPTIONS
    for name, read in READ.items():
        assert set(fields(name)) == {*read.split(), *WITHOUT_EFFECT.get(name, "").split()}, name
    for name in OPTIONS | READ.keys():
        (count,) = re.findall(r"StartObject\((\d+)\)", inspect.getsource(getattr(schema, f"{name}Start")))
        assert known_fields(name) == int(count) + (name == "SubGraph"), name  # Circle's has a retired field more
    assert codes("BuiltinOperator").items() <= OPERATOR_CODES.items()
    assert codes("TensorType") == {dtype.name: code for code, dtype in TFLITE.types.items()}


def test_every_option_is_read_and_written_back():
    tables = {table.name: (op, table) for op in codes("BuiltinOperator") if (table := option_table(op))}
    assert {name for name in OPTIONS if fields(name)} <= tables.keys()
    for name, (op, table) in tables.items():
        model, options = every_table(), getattr(schema, f"{name}T")()
        for field, default in fields(name).items():
            is_text = "CreateString(self." + field in inspect.getsource(options.Pack)
            other = {bool: not default, int: 1 + (default == 1), float: 0.5}.get(type(default), [1, 1])
            setattr(options, field, b"text" if is_text else other)
        model.subgraphs.append(every_table().subgraphs[0])
        model.operatorCodes.append(schema.OperatorCodeT(builtinCode=OPERATOR_CODES[op]))
        operator, union = model.subgraphs[0].operators[0], "builtinOptions2" if table.second_union else "builtinOptions"
        vars(operator).update({"opcodeIndex": 1, f"{union}Type": table.tag, union: options})
        again = schema.ModelT.InitFromPackedBuf(write_module(load(packed(model)), TFLITE), 0)
        np.testing.assert_equal(vars(getattr(again.subgraphs[0].operators[0], union)), vars(options), err_msg=name)


@pytest.mark.parametrize("name", [*list(READ)[:-3], "FullyConnectedOptions"])
def test_a_field_from_a_later_schema_is_refused_by_name(name, monkeypatch):
    model, field = every_table(), known_fields(name)
    load(packed(model))

    def start(builder):
        builder.StartObject(field + 1)
        builder.PrependInt32Slot(field, 1, 0)

    monkeypatch.setattr(schema, f"{name}Start", start)
    with pytest.raises(UnsupportedError, match=f"its {name} has a field {field}"):
        load(packed(model))


def test_multi_axis_quantization_is_refused_by_name():
    model = every_table()
    details = schema.MultiAxisQuantizationT(quantizedDimensions=[0])
    vars(model.subgraphs[0].tensors[1].quantization).update(detailsType=3, details=details)
    with pytest.raises(UnsupportedError, match="multi-axis"):
        load(packed(model))
