"""Rewrite rules and their driver."""

from collections.abc import Iterable

from interpreter.ir.clone import clone_module
from interpreter.ir.module import Module

__all__ = ["optimize"]


def optimize(module: Module, passes: str | Iterable[str] = "exact", *, keep: Iterable[str] = ()) -> Module:
    """A rewritten copy of `module`, in which the tensors named in `keep` still exist. No rule is registered yet."""
    if passes not in ("none", "exact", "all"):
        raise ValueError(f"there is no pass {passes!r}")
    return clone_module(module)
