import pytest

from interpreter import Interpreter
from interpreter.backends.native import compiler
from interpreter.backends.native.driver import Driver
from interpreter.backends.native.targets import TARGET_VARIABLE, TARGETS, host_target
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


def test_the_environment_chooses_a_target(monkeypatch):
    monkeypatch.setenv(TARGET_VARIABLE, "portable")
    assert host_target().name == "portable"


def test_a_target_that_this_cpu_lacks_is_refused(monkeypatch):
    monkeypatch.setenv(TARGET_VARIABLE, "avx2" if TARGETS["neon"].runs_here else "neon")
    layers = Layers(0, "int8")
    with pytest.raises(ValueError, match=f"{TARGET_VARIABLE} is .* but this CPU runs only .*portable"):
        Interpreter(layers.finish(dense(layers))[0], "native")
