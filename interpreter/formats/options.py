"""Option tables to and from the IR's plain dictionaries, by reflection on the generated bindings."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from interpreter.errors import ModelError
from interpreter.formats.dialect import Dialect, enumeration, schema_class
from interpreter.formats.fields import LATER_VECTORS, WithLaterVector, later_vector, require_known
from interpreter.ir.graph import Graph, Node

# Operators whose table is not named after them.
_SHARED_TABLES = {
    "Pool2D": ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"),
    "L2Norm": ("L2_NORMALIZATION",),
    "SequenceRNN": ("UNIDIRECTIONAL_SEQUENCE_RNN",),
    "Reducer": ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL"),
    "MaximumMinimum": ("MAXIMUM", "MINIMUM"),
    "Conv3D": ("CONV_3D_TRANSPOSE",),
    "Random": ("RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM", "MULTINOMIAL"),
}
_RENAMED = {"adjointLhs": "adj_x", "adjointRhs": "adj_y", "branchSubgraphIndices": "branch_subgraphs"}
_ENUMERATIONS = {
    "fused_activation_function": "ActivationFunctionType",
    "padding": "Padding",
    "weights_format": "FullyConnectedOptionsWeightsFormat",
    "combiner": "CombinerType",
    "kernel_type": "LSTMKernelType",
    "reduce_function": "ReduceWindowFunction",
    "type": "LSHProjectionType",
    "MIRROR_PAD.mode": "MirrorPadMode",
    "ROPE.mode": "RoPEMode",
}
_DTYPES = {
    "quantized_bias_type",
    "output_type",
    "out_type",
    "idx_out_type",
    "in_data_type",
    "out_data_type",
    "key_dtype",
    "value_dtype",
}


@dataclass(frozen=True)
class OptionTable:
    name: str
    tag: int
    second_union: bool
    fields: dict[str, str]
    """The IR's name for each attribute of the generated class."""


@cache
def option_table(op: str) -> OptionTable | None:
    stem = next((stem for stem, ops in _SHARED_TABLES.items() if op in ops), op.replace("_", ""))
    for union in ("BuiltinOptions", "BuiltinOptions2"):
        for name, tag in enumeration(union).items():
            if name.lower() == f"{stem.lower()}options":
                fields = {attribute: _option_name(attribute) for attribute in vars(schema_class(name, "T")())}
                return OptionTable(name, tag, union != "BuiltinOptions", fields)
    return None


def _option_name(attribute: str) -> str:
    snake = re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), attribute)
    return _RENAMED.get(attribute, snake.replace("subgraph_index", "subgraph"))


@cache
def _codes(op: str, option: str) -> dict[str, int] | None:
    name = _ENUMERATIONS.get(option) or _ENUMERATIONS.get(f"{op}.{option}")
    return enumeration(name) if name and not op.startswith("STABLEHLO_") else None


def read_options(op: str, operator: Any, dialect: Dialect, graph_at: Callable[[int], Graph]) -> dict[str, Any]:
    """A table of another operator counts as absent, as it does in LiteRT."""
    if (table := option_table(op)) is None:
        return {}
    tag, stored = (
        (operator.BuiltinOptions2Type(), operator.BuiltinOptions2())
        if table.second_union
        else (operator.BuiltinOptionsType(), operator.BuiltinOptions())
    )
    if tag != table.tag or stored is None:
        return {}
    require_known(table.name, stored)
    unpacked = schema_class(table.name, "T").InitFromBuf(stored.Bytes, stored.Pos)
    options = {}
    for attribute, name in table.fields.items():
        option = getattr(unpacked, attribute)
        if isinstance(option, np.ndarray):
            option = option.tobytes() if option.dtype == np.uint8 else tuple(option.tolist())
        elif isinstance(option, bytes):
            option = option.decode(errors="surrogateescape")
        names = {code: key for key, code in (_codes(op, name) or {}).items()}
        meanings: Mapping[int, object] = dialect.types if name in _DTYPES else names
        if meanings:
            if option not in meanings:
                raise ModelError(f"option {name} has the unknown value {option}")
            option = meanings[option]
        elif name.endswith("subgraph"):
            option = graph_at(option)
        elif name.endswith("subgraphs"):
            option = tuple(map(graph_at, option or ()))
        options[name] = option
    if table.name in LATER_VECTORS:
        options[LATER_VECTORS[table.name][0]] = later_vector(table.name, stored).tobytes() or None
    return options


def write_options(node: Node, operator: Any, dialect: Dialect, graph_index: dict[Graph, int]) -> None:
    if (table := option_table(node.op)) is None:
        return
    packed = schema_class(table.name, "T")()
    for attribute, name in table.fields.items():
        option = node.options.get(name, getattr(packed, attribute))
        if codes := _codes(node.op, name):
            option = codes[option]
        elif name in _DTYPES:
            option = dialect.type_codes[option]
        elif isinstance(option, Graph):
            option = graph_index[option]
        elif isinstance(option, tuple | list):
            option = [graph_index[item] if isinstance(item, Graph) else item for item in option]
        elif isinstance(option, bytes):
            option = np.frombuffer(option, np.uint8)
        elif isinstance(option, str):
            option = option.encode(errors="surrogateescape")
        setattr(packed, attribute, option)
    if table.name in LATER_VECTORS and (later := node.options[LATER_VECTORS[table.name][0]]):
        packed = WithLaterVector(packed, np.frombuffer(later, np.uint8))
    if table.second_union:
        operator.builtinOptions2Type = table.tag
        operator.builtinOptions2 = packed
    else:
        operator.builtinOptionsType = table.tag
        operator.builtinOptions = packed
