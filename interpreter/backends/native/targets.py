"""The kinds of CPU that code is generated for. Kernels read these descriptions and never ask which CPU it is."""

import ctypes
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cache

import llvmlite.binding as llvm

TARGET_VARIABLE = "CIRCLEVAL_NATIVE_TARGET"


class Dot(Enum):
    """How products of int16 are added to the int32 lanes of a vector."""

    WIDENING = "one product a lane, in plain vector arithmetic"
    PAIRS = "two products a lane, then an addition (pmaddwd)"
    FUSED_PAIRS = "two products a lane and the addition at once (vpdpwssd)"


class ByteDot(Enum):
    """An instruction that adds four products of bytes to each lane. The weights are signed."""

    UNSIGNED = "with unsigned inputs (vpdpbusd)"
    SIGNED = "with signed inputs (sdot)"


@dataclass(frozen=True)
class Target:
    name: str
    architecture: str | None
    """None for whichever this process runs on."""
    cpu: str
    features: tuple[str, ...]
    """All that the code may use beyond the architecture's baseline, in LLVM's names."""
    lanes: int
    """32-bit lanes in a vector register."""
    registers: int
    dot: Dot
    byte_dot: ByteDot | None = None
    spare_adders: bool = False
    """Float additions have units of their own, as many as the multiply-adds have."""
    matrices: bool = False
    """It multiplies bytes in matrix registers too (AMX)."""

    @property
    def triple(self) -> str:
        return llvm.get_process_triple() if self.is_host_architecture else f"{self.architecture}-unknown-linux-gnu"

    @property
    def is_host_architecture(self) -> bool:
        return self.architecture in (None, host_architecture())

    @property
    def runs_here(self) -> bool:
        has_features = self.is_host_architecture and _host_features().issuperset(self.features)
        return has_features and (_AMX[0] not in self.features or _may_use_matrices())

    def lanes_for(self, count: int) -> int:
        """The narrowest vector that holds `count` 32-bit numbers, or else the widest."""
        return min(self.lanes, max(4, 1 << (count - 1).bit_length()))


_AVX2 = ("avx2", "fma", "bmi", "bmi2", "f16c", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_AMX = ("amx-tile", "amx-int8")
_VNNI = Dot.FUSED_PAIRS, ByteDot.UNSIGNED

TARGETS = {
    target.name: target
    for target in (  # best first
        Target("avx512-amx", "x86_64", "x86-64-v4", (*_AVX512, "avx512vnni", *_AMX), 16, 32, *_VNNI, matrices=True),
        # Only AMD has SSE4a, and all its cores with AVX-512 have the adders.
        Target("avx512-zen", "x86_64", "x86-64-v4", (*_AVX512, "avx512vnni", "sse4a"), 16, 32, *_VNNI, True),
        Target("avx512-vnni", "x86_64", "x86-64-v4", (*_AVX512, "avx512vnni"), 16, 32, *_VNNI),
        Target("avx512", "x86_64", "x86-64-v4", _AVX512, 16, 32, Dot.PAIRS),
        Target("avx-vnni", "x86_64", "x86-64-v3", (*_AVX2, "avxvnni"), 8, 16, *_VNNI),
        Target("avx2", "x86_64", "x86-64-v3", _AVX2, 8, 16, Dot.PAIRS),
        Target("neon-dot", "aarch64", "generic", ("dotprod",), 4, 32, Dot.WIDENING, ByteDot.SIGNED),
        Target("neon", "aarch64", "generic", (), 4, 32, Dot.WIDENING),
        Target("portable", None, "", (), 4, 16, Dot.WIDENING),
    )
}


@cache
def host_architecture() -> str:
    name: str = llvm.get_process_triple().split("-")[0]
    return "aarch64" if name == "arm64" else name


def is_supported_host() -> bool:
    """Whether the generated code can read this machine's clock and be linked into this process."""
    return os.name == "posix" and host_architecture() in ("x86_64", "aarch64")


def usable_targets() -> Iterator[Target]:
    """Yields the targets that this CPU runs, best first. It is lazy, since one of them asks Linux for a permission."""
    return (target for target in TARGETS.values() if target.runs_here)


def named_target() -> Target | None:
    """The one that the environment names, if any."""
    if not (name := os.environ.get(TARGET_VARIABLE)):
        return None
    if name not in TARGETS or not TARGETS[name].runs_here:
        usable = ", ".join(target.name for target in usable_targets())
        raise ValueError(f"{TARGET_VARIABLE} is {name!r}, but this CPU runs only {usable}")
    return TARGETS[name]


@cache
def _host_features() -> frozenset[str]:
    if host_architecture() == "aarch64":  # LLVM does not report the one feature that matters here
        return frozenset(["dotprod"] if _has_arm_dot_product() else [])
    try:
        return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
    except RuntimeError:  # LLVM cannot tell on every system
        return frozenset()


def _may_use_matrices() -> bool:
    """Asks Linux to let this process, with its threads and forks, use AMX. Using it without leave kills the process.

    Linux refuses before version 5.16, in some sandboxes, and if a thread's signal stack is too small for the registers.
    """
    arch_prctl, request_permission, tile_data = 158, 0x1023, 18  # ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA
    arguments = map(ctypes.c_long, (arch_prctl, request_permission, tile_data))
    return sys.platform == "linux" and not ctypes.CDLL(None).syscall(*arguments)


def _has_arm_dot_product() -> bool:
    hardware_capabilities, dot_product = 16, 1 << 20  # AT_HWCAP and HWCAP_ASIMDDP
    if sys.platform == "linux":
        return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(hardware_capabilities)) & dot_product)
    return sys.platform == "darwin"
