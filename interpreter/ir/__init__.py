"""The graph representation that both file formats load into."""

from interpreter.ir.clone import clone_graph, clone_module, clone_node
from interpreter.ir.extract import extract
from interpreter.ir.graph import Graph, Node, Use, Value
from interpreter.ir.module import Module, Signature, format_module
from interpreter.ir.printer import format_graph
from interpreter.ir.types import DType, Quantization, TensorType
from interpreter.ir.verifier import verify

__all__ = [
    "DType",
    "Graph",
    "Module",
    "Node",
    "Quantization",
    "Signature",
    "TensorType",
    "Use",
    "Value",
    "clone_graph",
    "clone_module",
    "clone_node",
    "extract",
    "format_graph",
    "format_module",
    "verify",
]
