"""Writes docs/departures.md from the targets: `python docs/departure_tables.py`."""

from pathlib import Path

from interpreter.targets import TARGETS
from interpreter.targets.base import Fault
from interpreter.targets.kernel_table import KernelTable
from interpreter.targets.one import LUCI_KERNELS, ONERT_KERNELS
from interpreter.targets.tflite_micro import KERNELS

PAGE = Path(__file__).with_name("departures.md")

_TEXT = """# Departures

Generated from the targets by `python docs/departure_tables.py`; a test keeps it current.
[Arithmetic](arithmetic.md#departures) says what a departure means for a job.

## Kernels that run, but are wrong

{faults}

## Operators of TFLite Micro

These are the types of the main input. `circleval inspect` also checks the weights, the other operands and the sizes.

{micro}

## Operators of ONE

luci-interpreter has these:

{luci}

onert adds these:

{onert}
"""


def _faults() -> str:
    targets_of: dict[Fault, list[str]] = {}
    for target in TARGETS.values():
        for fault in target.faults:
            targets_of.setdefault(fault, []).append(f"`{target.name}`")
    rows = [
        f"| {', '.join(fault.operators) or 'Any'} | {', '.join(names)} | {fault.there} | {fault.here} |"
        for fault, names in targets_of.items()
    ]
    return "\n".join(["| Operators | Targets | The runtime | Here |", "|---|---|---|---|", *rows])


def _kernels(table: KernelTable) -> str:
    rows = [f"| {', '.join(types.split())} | {', '.join(names.split())} |" for types, names in table.rows.items()]
    return "\n".join(["| Types | Operators |", "|---|---|", *rows])


def page() -> str:
    return _TEXT.format(
        faults=_faults(), micro=_kernels(KERNELS), luci=_kernels(LUCI_KERNELS), onert=_kernels(ONERT_KERNELS)
    )


if __name__ == "__main__":
    PAGE.write_text(page())
