"""Compiles routines to machine code, and links that into this process."""

import ctypes
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from interpreter.backends.native.cache import Cache
from interpreter.backends.native.code import Code, Routine
from interpreter.backends.native.targets import Dot, Target
from interpreter.ir.types import Array

function_at = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
"""Makes a linked routine's address into a function of its arguments' address and its number of rows."""


def _generator_version() -> str:
    """Routines take formulas and constants from the operators too, so all of the package's source counts."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {llvm.llvm_version_info}".encode())
    for source in sorted(Path(__file__).parents[2].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


GENERATOR_VERSION = _generator_version()  # at import, since an upgrade may replace the files under a running process


class Source(NamedTuple):
    """A routine in LLVM's language. Routines that differ only in their `Code.size`s have the same symbol and text."""

    symbol: str
    sizes: list[int]
    text: str


class Library:
    """Compiles and links routines. They can be called for as long as this object lives.

    The cache holds each routine's machine code, and an index of the routines in each library. With the index, a warm
    start need not even generate their source.
    """

    def __init__(self, routines: Sequence[Routine], target: Target, stored: Cache) -> None:
        distinct = list(dict.fromkeys(routines))
        source = cache(partial(source_of, target=target))

        def index() -> Iterator[Array]:
            yield np.frombuffer(json.dumps([source(routine)[:2] for routine in distinct]).encode(), np.uint8)

        def compiled(routine: Routine) -> Iterator[Array]:
            yield np.frombuffer(object_code(source(routine), target), np.uint8)

        listed = stored.entry(entry_name("Index", target, _described(tuple(distinct))), index)
        found = dict(zip(distinct, json.loads(listed.tobytes()), strict=True))
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(target))
        for code in stored.entries(
            {symbol: partial(compiled, routine) for routine, (symbol, _) in found.items()}
        ).values():
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code.tobytes()))
        self._engine.finalize_object()
        linked = {
            routine: (self._engine.get_function_address(symbol), sizes) for routine, (symbol, sizes) in found.items()
        }
        self.linked: list[tuple[int, list[int]]] = [linked[routine] for routine in routines]
        """Each routine's address and sizes."""


def source_of(routine: Routine, target: Target) -> Source:
    routine.emit(code := Code(target))
    symbol = entry_name(type(routine).__name__, target, code.module(""))
    return Source(symbol, code.sizes, code.module(symbol))


def entry_name(kind: str, target: Target, description: str) -> str:
    """The name of a cache entry. It changes with everything that the machine code depends on."""
    everything = f"{GENERATOR_VERSION} {target.triple} {target!r} {description}"
    return f"{kind}_{hashlib.sha256(everything.encode()).hexdigest()[:32]}"


def _described(thing: object) -> str:
    """Like `repr`, but it tells apart classes of one name, and refuses what `repr` would not show in full."""
    if is_dataclass(thing):
        parts = tuple(getattr(thing, field.name) for field in fields(thing))
        return f"{type(thing).__module__}.{type(thing).__qualname__}{_described(parts)}"
    if isinstance(thing, tuple):
        return f"({','.join(map(_described, thing))})"
    if thing is None or isinstance(thing, int | float | str | Enum | np.generic):
        return repr(thing)
    raise TypeError(f"a routine cannot hold a {type(thing).__name__}")


def object_code(source: Source, target: Target) -> bytes:
    return bytes(_machine(target).emit_object(_module(source, target)))


def assembly(routine: Routine, target: Target) -> str:
    return str(_machine(target).emit_assembly(_module(source_of(routine, target), target)))


def _module(source: Source, target: Target) -> Any:
    machine = _machine(target)
    module = llvm.parse_assembly(source.text, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    # The loops are tiled and vectorized already. LLVM's full pipeline would only take longer and rearrange them.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def _new_machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    # Without this, LLVM splits most vpdpwssd in two again to shorten the chains, of which a tile has enough.
    tuning = ["fast-dpwssd"] if target.dot is Dot.FUSED_PAIRS else []
    features = ",".join(f"+{feature}" for feature in (*target.features, *tuning))
    return llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, features, opt=2, jit=True)


_machine = cache(_new_machine)
