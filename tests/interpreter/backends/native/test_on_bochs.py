"""That the emulated CPU notices what a real one would, and whole models on it."""

import numpy as np
import pytest

from interpreter import load
from tests.support import bochs
from tests.support.native import ON_BOCHS, Guarded, assert_native_matches_numpy
from tests.support.oracle import random_rows
from tests.support.shared import SHARED, needs_shared

if ON_BOCHS is None:
    pytest.skip(f"{bochs.BOCHS_VARIABLE} names no target to emulate", allow_module_level=True)

INCREMENT_BYTE = "fe 04 37 c3"  # inc byte [rdi + rsi]; ret
LOAD_MXCSR = "0f ae 17 c3"  # ldmxcsr [rdi]; ret
LOAD_SHAPES, CLEAR_MATRIX = "c4 e2 78 49 07 c3", "c4 e2 7b 49 c0 c3"  # ldtilecfg [rdi] or tilezero tmm0; ret
VPDPBUSD = {"avx512-vnni": "62 f2 7d 48 50 c0 c3", "avx-vnni": "c4 e2 7d 50 c0 c3"}  # on zmm0 or ymm0; ret
# ldtilecfg [rdi]; tileloadd tmm1 and tmm2, [rdi + rsi + 64]; tdpbusd into tmm0; tilestored there; tilerelease; ret
SQUARE = "c4e2784907 c4e27b4b4c3740 c4e27b4b543740 c4e2695ec1 c4e27a4b443740 c4e27849c0 c3"
with_matrices = pytest.mark.skipif(not ON_BOCHS.matrices, reason="this CPU has no matrix registers")


def call(machine_code, array, number=0):
    code = np.frombuffer(bytes.fromhex(machine_code), np.uint8)
    bochs.machine_for(ON_BOCHS.name).function_at(code.ctypes.data)(array.ctypes.data, number)


@pytest.mark.parametrize(("fence_at_end", "inside", "outside"), [(True, 4, 5), (False, 0, -1)])
def test_a_guard_page_faults_and_the_byte_beside_it_does_not(fence_at_end, inside, outside):
    array = Guarded(fence_at_end).copy(np.zeros(5, np.uint8))
    with pytest.raises(bochs.GuestFault, match=f"page fault on {array.ctypes.data + outside:#x}"):
        call(INCREMENT_BYTE, array, outside)
    call(INCREMENT_BYTE, array, inside)
    assert array.tolist() == [at == inside for at in range(5)]


@pytest.mark.parametrize("name", [name for name in VPDPBUSD if name != ON_BOCHS.name and not ON_BOCHS.matrices])
def test_another_targets_instruction_faults(name):
    with pytest.raises(bochs.GuestFault, match="invalid opcode"):
        call(VPDPBUSD[name], np.zeros(1))


def test_leaving_subnormals_flushed_is_a_fault():
    with pytest.raises(bochs.GuestFault, match="MXCSR"):
        call(LOAD_MXCSR, np.array([0x9FC0], np.uint32))


@with_matrices
def test_matrices_multiply_unsigned_by_signed_bytes():
    memory = np.zeros(68, np.uint8)
    memory[0], memory[16:22:2], memory[48:51], memory[64] = 1, 4, 1, 255  # three registers of one word
    call(SQUARE, memory)
    assert memory[64:].view(np.int32).item() == 255 * -1, "this Bochs lacks the fix in docs/testing.md"


@with_matrices
def test_matrix_registers_must_be_given_shapes_and_released():
    with pytest.raises(bochs.GuestFault, match="invalid opcode"):
        call(CLEAR_MATRIX, np.zeros(1))
    with pytest.raises(bochs.GuestFault, match="not released"):
        call(LOAD_SHAPES, np.array([1, *[0] * 63], np.uint8))


@needs_shared
@pytest.mark.parametrize("name", ["kws_int8", "resnet8_int8", "vww_int8", "ad_int8", "resnet8_f32"])
def test_real_models(name, rng):
    module = load(SHARED / "models" / f"{name}.tflite")
    assert_native_matches_numpy(module, random_rows(module, 2, rng), ON_BOCHS)
