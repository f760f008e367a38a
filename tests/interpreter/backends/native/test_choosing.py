"""A target is checked in a child process before its first use."""

import subprocess

import numpy as np
import pytest

from interpreter import Interpreter
from interpreter.backends.native import choosing
from interpreter.backends.native.choosing import Outcome
from interpreter.backends.native.targets import TARGETS, usable_targets
from interpreter.ir import DType
from interpreter.runtime import self_check

BEST = next(usable_targets()).name
CRASH = "import ctypes; ctypes.string_at(0)"
WRONG_SUMS = "from interpreter.backends.native.code import Expr; Expr.__mul__ = Expr.__add__"


@pytest.fixture
def choose(monkeypatch, tmp_path):
    monkeypatch.setenv("CIRCLEVAL_CACHE_DIR", str(tmp_path))

    def choose(*names):
        monkeypatch.setattr(choosing, "usable_targets", lambda: [TARGETS[name] for name in names])
        return choosing._best_target.__wrapped__().name

    return choose


def test_the_checked_layers_run_natively_and_use_their_range():
    module, rows = self_check._layers(DType.INT8, np.random.default_rng(0))
    [codes] = (model := Interpreter(module, "native")).run({"input": rows}).values()
    assert {timing.backend for timing in model.timings()} == {"native"}
    assert 20 < codes.std() < 70


@pytest.mark.parametrize(("sabotage", "said"), [(CRASH, "crashes with SIGSEGV"), (WRONG_SUMS, "since its")])
def test_a_target_that_crashes_or_differs_gives_way_to_the_next_and_is_checked_once(
    choose, monkeypatch, caplog, sabotage, said
):
    only_there = f"import os\nif os.environ['CIRCLEVAL_NATIVE_TARGET'] == {BEST!r}: {sabotage}\n"
    monkeypatch.setattr(choosing, "_CHECK", only_there + choosing._CHECK)
    assert choose(BEST, "portable") == "portable"
    assert f"target {BEST} is not used" in caplog.text and said in caplog.text
    monkeypatch.setattr(subprocess, "run", None)
    assert choose(BEST, "portable") == "portable"


@pytest.mark.parametrize(("seconds", "chosen"), [(0.5, "avx512-amx"), (2.0, "avx512-vnni")])
def test_matrices_must_be_faster_than_vectors(choose, monkeypatch, seconds, chosen):
    monkeypatch.setattr(choosing, "_run_check", lambda target: Outcome(None, seconds if target.matrices else 1.0))
    assert choose("avx512-amx", "avx512-vnni") == chosen


def test_where_no_child_can_start_only_the_matrices_are_left_out(choose, monkeypatch):
    monkeypatch.setattr("sys.executable", "/no/such/python")
    assert choose("avx512-amx", "avx512-vnni") == "avx512-vnni"
