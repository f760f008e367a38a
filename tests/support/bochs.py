"""Runs this process's generated code on an x86 CPU that Bochs emulates.

    CIRCLEVAL_TEST_BOCHS=avx512-vnni pytest tests/interpreter/backends/native

The guest, `bochs_guest.s`, fetches each page from this process when it first touches it. So it sees the code and data
at their own addresses, and a page that is inaccessible here is a fault there. It needs Linux on x86-64, binutils, and a
Bochs with its debugger and the `term` display (Debian's `bochs` and `bochs-term`).
"""

import atexit
import ctypes
import errno
import os
import re
import shutil
import struct
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

import numpy as np
import pytest

BOCHS_VARIABLE = "CIRCLEVAL_TEST_BOCHS"
# Each CPU lacks the instructions of the better targets. Arrow Lake came with Bochs 3.0, and Sapphire Rapids
# needs the build that docs/testing.md describes.
CPU_MODELS = {
    "avx512-amx": "sapphire_rapids",
    "avx512-vnni": "tigerlake",
    "avx512": "corei7_skylake_x",
    "avx-vnni": "arrow_lake",
    "avx2": "corei7_haswell_4770",  # to tell a fault of the emulator from one of the code
}

_PAGE = 4096
_DISK_BYTES = 512 * 16 * 63 * 512  # whole cylinders, and less than the guest's memory
_MAILBOX = struct.Struct("<QQqII")
_PAGE_FAULT, _RETURNED = 14, 32
_EXCEPTIONS = {0: "division error", 6: "invalid opcode", 13: "general protection fault", _PAGE_FAULT: "page fault"}
_MXCSR_FLAGS, _MXCSR_DEFAULT = 0x3F, 0x1F80
_LONGEST_INSTRUCTION = 15
_VPEXTRW_WITH_SHORT_DISPLACEMENT = re.compile(rb"\x62.\x7d\x08\x15[\x40-\x7f]", re.DOTALL)
_CONFIGURATION = """
cpu: model={model}, ips=1000000, reset_on_triple_fault=0
memory: guest=320, host=320
romimage: file=rom
vgaromimage: file=no_video_rom
ata0-master: type=disk, path=disk, mode=flat
boot: disk
display_library: term
speaker: enabled=0
magic_break: enabled=1
log: log
panic: action=fatal
"""


class GuestFault(AssertionError):
    """What would have killed the process on a real CPU, or spoilt its arithmetic."""


def chosen_target():
    """The name of the target to emulate, if any."""
    name = os.environ.get(BOCHS_VARIABLE)
    if not name:
        return None
    if name not in CPU_MODELS:
        raise ValueError(f"{BOCHS_VARIABLE} is {name!r}, but must be one of {', '.join(CPU_MODELS)}")
    if missing := [program for program in ("bochs", "as", "objcopy") if not shutil.which(program)]:
        raise RuntimeError(f"{BOCHS_VARIABLE} is set, but these are not installed: {', '.join(missing)}")
    if CPU_MODELS[name] not in _help("cpu").split():
        raise RuntimeError(f"{name} needs the CPU model {CPU_MODELS[name]}, which this Bochs lacks")
    return name


class Machine:
    """Starts at its first call, and again after a call that failed."""

    def __init__(self, model):
        self._model, self._bochs, self._lock = model, None, threading.Lock()
        atexit.register(self._stop)

    def function_at(self, address):
        """Of a pointer and an integer."""

        def call(pointer, number):
            with self._lock:
                try:
                    self._call(address, ctypes.cast(pointer, ctypes.c_void_p).value or 0, number)
                except BaseException:
                    self._stop()
                    raise

        return call

    def _call(self, function, *arguments):
        if self._bochs is None:
            self._start()
        os.pwrite(self._disk, _MAILBOX.pack(function, *arguments, 0, 0), 0)
        lent = []
        while True:
            event, address, instruction, mxcsr, matrix_state = self._resume()
            if event == _RETURNED:
                break
            page, frame = address - address % _PAGE, len(lent) + 1
            if event != _PAGE_FAULT or not self._lend(page, frame):
                where = f" on {address:#x}" if event == _PAGE_FAULT else ""
                raise GuestFault(f"{_EXCEPTIONS.get(event, f'exception {event}')}{where} at {instruction:#x}")
            lent.append((page, content := self._frame(frame)))
            is_code = 0 <= address - instruction < _LONGEST_INSTRUCTION
            if is_code and _version() < (2, 8) and _VPEXTRW_WITH_SHORT_DISPLACEMENT.search(content):
                pytest.skip("Bochs before 2.8 halves the displacement of an EVEX vpextrw, which this code has")
        if mxcsr & ~_MXCSR_FLAGS != _MXCSR_DEFAULT:
            raise GuestFault(f"MXCSR was left at {mxcsr:#x}")
        if matrix_state:
            raise GuestFault("the matrix registers were not released")
        for frame, (page, before) in enumerate(lent, 1):
            after = self._frame(frame)
            changed = np.flatnonzero(after != before)  # the rest of the page may be Python's, and have moved on
            np.frombuffer(_memory_at(page), np.uint8)[changed] = after[changed]

    def _lend(self, page, frame):
        """False if the page is inaccessible, which a system call finds out without a signal."""
        if frame * _PAGE >= _DISK_BYTES:
            raise MemoryError(f"a call touched more than the guest's {_DISK_BYTES >> 20} MiB")
        try:
            return page != 0 and os.pwrite(self._disk, _memory_at(page), frame * _PAGE) == _PAGE
        except OSError as error:
            if error.errno != errno.EFAULT:
                raise
            return False

    def _frame(self, frame):
        return np.frombuffer(os.pread(self._disk, _PAGE, frame * _PAGE), np.uint8)

    def _resume(self):
        """The mailbox, once the guest waits again."""
        self._bochs.stdin.write(b"continue\n")
        self._bochs.stdin.flush()
        said = []
        for line in self._bochs.stdout:
            if b"Magic breakpoint" in line:
                return _MAILBOX.unpack(os.pread(self._disk, _MAILBOX.size, 0))
            said.append(line)
        raise RuntimeError(f"Bochs has ended:\n{b''.join(said).decode(errors='replace')}")

    def _start(self):
        self._folder = folder = Path(tempfile.mkdtemp(prefix="bochs-"))
        subprocess.run(["as", "--64", "-o", folder / "guest.o", Path(__file__).with_name("bochs_guest.s")], check=True)
        subprocess.run(["objcopy", "-O", "binary", "-j", ".text", folder / "guest.o", folder / "rom"], check=True)
        (folder / "no_video_rom").write_bytes(bytes(512))
        (folder / "bochsrc").write_text(_CONFIGURATION.format(model=self._model))
        self._disk = os.open(folder / "disk", os.O_RDWR | os.O_CREAT)
        os.truncate(self._disk, _DISK_BYTES)
        self._bochs = subprocess.Popen(
            ["bochs", "-q", "-f", "bochsrc", *(["-debugger"] if _version() >= (3, 0) else [])],
            cwd=folder,
            env={**os.environ, "TERM": "vt100"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self._resume()

    def _stop(self):
        if self._bochs is not None:
            self._bochs.kill()
            self._bochs.communicate()
            self._bochs = None
            os.close(self._disk)
            shutil.rmtree(self._folder)


@cache
def machine_for(target_name):
    return Machine(CPU_MODELS[target_name])


@cache
def _help(topic):
    said = subprocess.run(["bochs", "--help", topic], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return said.stdout + said.stderr


def _version():
    return tuple(map(int, re.search(r"Emulator (\d+)\.(\d+)", _help("cpu")).groups()))


def _memory_at(page):
    return (ctypes.c_uint8 * _PAGE).from_address(page)
