"""The matrix registers of Intel's AMX, each as 16 lines of 64 bytes, and its product of bytes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from interpreter.backends.native.code import Code, Expr, Pointer, vector_of
from interpreter.backends.native.types import INT8

LINES = 16
LINE_BYTES = 64
_REGISTERS = 8
_SHAPES = bytes([1]).ljust(16, b"\0") + bytes([LINE_BYTES, 0] * _REGISTERS).ljust(32, b"\0")
_SHAPES += bytes([LINES] * _REGISTERS).ljust(16, b"\0")
"""What ldtilecfg reads: palette 1, each register's bytes in a line, and its lines."""


@contextmanager
def configured(needed: Expr) -> Iterator[None]:
    """Sets up the matrix registers for this code if they are `needed`, and releases them after it.

    Their shapes are state of the thread, which other libraries change too. So every call sets them anew. Released
    registers cost nothing when the system switches threads.
    """
    code = needed.code
    with code.when(needed):
        shapes = code.variable(vector_of([code.constant(INT8, byte) for byte in _SHAPES]))
        code.call_for_effect("llvm.x86.ldtilecfg", f"ptr {shapes.slot}")
    yield
    with code.when(needed):
        code.call_for_effect("llvm.x86.tilerelease")


@dataclass(frozen=True)
class Matrix:
    """A register. Strides are the bytes from one line to the next."""

    code: Code
    number: int

    def __str__(self) -> str:
        return f"i8 {self.number}"

    def clear(self) -> None:
        self.code.call_for_effect("llvm.x86.tilezero", str(self))

    def load(self, source: Pointer, stride: Expr, *, streamed: bool = False) -> None:
        """Loads the register. With `streamed`, the lines push nothing else out of the first-level cache."""
        function = "llvm.x86.tileloaddt164" if streamed else "llvm.x86.tileloadd64"
        self.code.call_for_effect(function, str(self), f"ptr {source.name}", str(stride))

    def store(self, destination: Pointer, stride: Expr) -> None:
        self.code.call_for_effect("llvm.x86.tilestored64", str(self), f"ptr {destination.name}", str(stride))

    def add_product(self, inputs: "Matrix", weights: "Matrix") -> None:
        """Line m gains what `simd.dot` makes of word k in line m of `inputs` and line k of `weights`, for every k."""
        self.code.call_for_effect("llvm.x86.tdpbusd", str(self), str(inputs), str(weights))
