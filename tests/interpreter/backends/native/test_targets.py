import ctypes
import sys
from types import SimpleNamespace

import pytest

from interpreter import Interpreter
from interpreter.backends.native import compiler, host_target, targets
from interpreter.backends.native.driver import Driver
from interpreter.backends.native.targets import TARGET_VARIABLE, TARGETS, named_target, usable_targets
from tests.support.native import routines_of
from tests.support.random_layers import Layers, dense

INSTRUCTIONS = {
    "avx512-vnni": ["vpdpbusd", "vpdpwssd", "zmm", "vfmadd", "rdtsc"],
    "avx512": ["vpmaddwd", "zmm", "vfmadd", "rdtsc"],
    "avx-vnni": ["{vex}\tvpdpbusd", "{vex}\tvpdpwssd", "ymm", "vfmadd", "rdtsc"],
    "avx2": ["vpmaddwd", "ymm", "vfmadd", "rdtsc"],
    "neon-dot": ["sdot", "smlal", "fmla"],
    "neon": ["smlal", "fmla", "CNTVCT_EL0"],  # the other counter faults outside the kernel
}


@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_every_target_compiles_to_its_own_instructions(name):
    routines = [Driver()]
    for dtype in ("float32", "int8"):
        layers = Layers(0, dtype)
        x = layers.convolution(layers.input(1, 4, 4, 8), (20, 3, 3, 8))
        x = layers.convolution(x, (1, 1, 2, 20), depthwise=True)
        x = layers.op("FULLY_CONNECTED", layers.b.op("ADD", x, x), (3, 320), 0)
        routines += routines_of(*layers.finish(x), TARGETS[name])
    text = "".join(compiler.assembly(routine, TARGETS[name]) for routine in routines)
    assert [word for word in INSTRUCTIONS[name] if word not in text] == []
    assert "vnni" not in name or "vpmaddwd" not in text
    assert "512" in name or "zmm" not in text


def test_matrices_are_shaped_once_ahead_of_their_loops():
    layers, target = Layers(0, "int8"), TARGETS["avx512-amx"]
    routines = routines_of(*layers.finish(layers.op("FULLY_CONNECTED", layers.input(40, 256), (96, 256), 0)), target)
    text = "".join(compiler.assembly(routine, target) for routine in routines)
    assert [text.count(word) for word in ("ldtilecfg", "tilerelease", "tdpbusd")] == [1, 1, 8]


@pytest.mark.parametrize(
    ("named", "answer", "chosen"), [("", 0, "avx512-amx"), ("", -1, "avx512-vnni"), ("avx512-vnni", 0, "avx512-vnni")]
)
def test_matrices_need_the_kernels_permission(named, answer, chosen, monkeypatch):
    asked = set()
    library = SimpleNamespace(syscall=lambda *words: asked.add(tuple(word.value for word in words)) or answer)
    monkeypatch.setattr(targets, "host_architecture", lambda: "x86_64")
    monkeypatch.setattr(targets, "_host_features", lambda: frozenset(TARGETS["avx512-amx"].features))
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(ctypes, "CDLL", lambda _: library)
    monkeypatch.setenv(TARGET_VARIABLE, named)
    assert (named_target() or next(usable_targets())).name == chosen
    assert asked == (set() if named else {(158, 0x1023, 18)})


def test_the_environment_chooses_a_target(monkeypatch):
    monkeypatch.setenv(TARGET_VARIABLE, "portable")
    assert host_target().name == "portable"


def test_a_target_that_this_cpu_lacks_is_refused(monkeypatch):
    monkeypatch.setenv(TARGET_VARIABLE, "avx2" if TARGETS["neon"].runs_here else "neon")
    layers = Layers(0, "int8")
    with pytest.raises(ValueError, match=f"{TARGET_VARIABLE} is .* but this CPU runs only .*portable"):
        Interpreter(layers.finish(dense(layers))[0], "native")
