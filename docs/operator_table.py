"""Writes docs/operators.md from the registry: `python docs/operator_table.py`."""

from pathlib import Path

from interpreter.formats.dialect import OPERATOR_CODES
from interpreter.ops.contract.registry import ANY, Operator, registered_operators
from interpreter.trace.tracer import CONTROL_FLOW

PAGE = Path(__file__).with_name("operators.md")
_NO_OPERATORS = {"CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES"}

_TEXT = """# Operators

Generated from the registry by `python docs/operator_table.py`; a test keeps it current.

The types are those of the input that selects the kernel. A quantized type that is not listed runs as dequantize,
compute, quantize wherever float32 is listed. [Arithmetic](arithmetic.md) has the types of weights, and the roundings.

## Builtin

{builtin}

## Control flow

{control}. These take any types. A composite runs through its decomposition.

## Custom

{custom}

[Custom operators](custom-operators.md) shows how to add your own.

## Refused

These load, print, clone and save, but a model that needs one is refused by name: {refused}, and StableHLO's other
operators. LiteRT's reference has none of them, and for Circle's, nothing public lets us check a kernel.
"""


def _table(entries: list[Operator]) -> str:
    def row(entry: Operator) -> str:
        types = "any" if entry.dtypes == ANY else ", ".join(map(str, entry.dtypes))
        return f"| `{entry.name}` | {types} | {entry.note} |"

    return "\n".join(["| Operator | Types | Note |", "|---|---|---|", *map(row, entries)])


def page() -> str:
    ours = [
        entry
        for entry in registered_operators()
        if getattr(entry.configure, "__module__", "").startswith("interpreter.")
    ]
    missing = OPERATOR_CODES.keys() - {entry.name for entry in ours} - {*CONTROL_FLOW, *_NO_OPERATORS}
    return _TEXT.format(
        builtin=_table([entry for entry in ours if not entry.custom]),
        control=", ".join(f"`{name}`" for name in CONTROL_FLOW),
        custom=_table([entry for entry in ours if entry.custom]),
        refused=", ".join(f"`{name}`" for name in sorted(missing) if not name.startswith("STABLEHLO_")),
    )


if __name__ == "__main__":
    PAGE.write_text(page())
