"""Routines to machine code, and machine code into this process."""

import hashlib
from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from interpreter.backends.native.cache import CodeCache
from interpreter.backends.native.code import Code, Routine
from interpreter.backends.native.targets import Dot, Target


def _generator_version() -> str:
    """Routines take formulas and constants from the operators too, so all of the package's source counts."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {llvm.llvm_version_info}".encode())
    for source in sorted(Path(__file__).parents[2].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


_GENERATOR_VERSION = _generator_version()  # at import, since an upgrade may replace the files under a running process


class Library:
    """Routines that are ready to call, for as long as this object lives."""

    def __init__(self, routines: Iterable[Routine], target: Target, stored: CodeCache) -> None:
        named = [(symbol_of(routine, target), routine) for routine in routines]
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(target))
        for symbol, routine in dict(named).items():
            if (compiled := stored.read(symbol)) is None:
                stored.write(symbol, compiled := object_code(routine, target))
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(compiled))
        self._engine.finalize_object()
        self.addresses: list[int] = [self._engine.get_function_address(symbol) for symbol, _ in named]


def symbol_of(routine: Routine, target: Target) -> str:
    """A name that changes with everything that the machine code depends on."""
    description = f"{_GENERATOR_VERSION} {target.triple} {target!r} {_described(routine)}"
    return f"{type(routine).__name__}_{hashlib.sha256(description.encode()).hexdigest()[:32]}"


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


def object_code(routine: Routine, target: Target) -> bytes:
    return bytes(_machine(target).emit_object(_module(routine, target)))


def assembly(routine: Routine, target: Target) -> str:
    return str(_machine(target).emit_assembly(_module(routine, target)))


def _module(routine: Routine, target: Target) -> Any:
    routine.emit(code := Code(target))
    machine = _machine(target)
    module = llvm.parse_assembly(code.module(symbol_of(routine, target)), llvm.create_context())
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
    # Without this, LLVM splits most vpdpwssd in two again to shorten the chains, of which a tile has enough.
    tuning = ["fast-dpwssd"] if target.dot is Dot.FUSED_PAIRS else []
    features = ",".join(f"+{feature}" for feature in (*target.features, *tuning))
    return llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, features, opt=2, jit=True)


_machine = cache(_new_machine)
