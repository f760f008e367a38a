"""Chooses this machine's target. Each is checked against numpy once, in a child process, before it is trusted."""

import json
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from functools import cache as cached
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

from interpreter.backends.native import cache
from interpreter.backends.native.compiler import entry_name
from interpreter.backends.native.targets import TARGET_VARIABLE, Target, named_target, usable_targets
from interpreter.ir.types import Array

_CHECK = "from interpreter.runtime.self_check import main; main()"
_CHECK_SECONDS = 100
_CRASHES = (signal.SIGILL, signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGABRT, signal.SIGTRAP)

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    fault: str | None
    seconds: float = 0.0
    """How long a large matrix product of bytes took."""


class _NotChecked(Exception):
    """The child did not start or was stopped, which says nothing about the code."""


def host_target() -> Target:
    """The one that the environment names, or else the best that has passed its check. Raises ValueError."""
    return named_target() or _best_target()


@cached
def _best_target() -> Target:
    targets = list(usable_targets())
    for target, next_best in zip(targets, [*targets[1:], None]):
        if not (fault := _fault_of(target, next_best)):
            return target
        log.warning("the native target %s is not used on this machine, since %s", target.name, fault)
    raise ValueError("no generated code works on this machine; choose the backend numpy")


def _fault_of(target: Target, next_best: Target | None) -> str | None:
    try:
        outcome = _outcome(target)
        if outcome.fault or not target.matrices or next_best is None:
            return outcome.fault
        plain = _outcome(next_best)
        return f"it is slower than {next_best.name}" if not plain.fault and outcome.seconds > plain.seconds else None
    except _NotChecked as error:
        # All other targets have run on real processors, and the matrix code has not.
        return f"it could not be checked: {error}" if target.matrices else None


def _outcome(target: Target) -> Outcome:
    def check() -> Iterator[Array]:
        yield np.frombuffer(json.dumps(_run_check(target)).encode(), np.uint8)

    machine = f"{llvm.get_host_cpu_name()} {os.uname().release}"  # a home folder may serve several
    return Outcome(*json.loads(cache.current().entry(entry_name("Check", target, machine), check).tobytes()))


def _run_check(target: Target) -> Outcome:
    path = os.pathsep.join([str(Path(__file__).parents[3]), *filter(None, sys.path)])
    environment = os.environ | {TARGET_VARIABLE: target.name, "PYTHONPATH": path}
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-c", _CHECK],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_CHECK_SECONDS,
            start_new_session=True,
        )
        if -child.returncode in _CRASHES:
            return Outcome(f"its code crashes with {signal.Signals(-child.returncode).name}")
        return Outcome(*json.loads(child.stdout.splitlines()[-1]))
    except (OSError, ValueError, IndexError, subprocess.TimeoutExpired) as error:
        raise _NotChecked("a second Python process did not give an answer") from error
