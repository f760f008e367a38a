"""Code and packed weights on disk."""

import fcntl
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from interpreter import Interpreter
from interpreter.backends.native import cache, compiler
from interpreter.backends.native.cache import CACHE_VARIABLE, LIMIT_VARIABLE, Cache
from interpreter.backends.native.choosing import host_target
from interpreter.backends.native.driver import Driver
from interpreter.backends.native.kernels.tile import Tiling
from interpreter.backends.native.targets import TARGETS
from tests.support.oracle import assert_same_outputs, run
from tests.support.random_layers import Layers

DAMAGES = {
    "emptied": lambda entry: b"",
    "cut": lambda entry: entry[: len(entry) // 2],
    "flipped": lambda entry: entry[:100] + bytes([entry[100] ^ 1]) + entry[101:],
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    host_target()  # the first call checks the target, and that must not fill this folder
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path))
    return tmp_path / "native"


@pytest.fixture
def compiled(monkeypatch):
    """The routines that have been compiled."""
    routines, object_code = [], compiler.object_code
    monkeypatch.setattr(compiler, "object_code", lambda *given: routines.append(given[0]) or object_code(*given))
    return routines


@pytest.fixture
def packed(monkeypatch):
    """The slabs of weights that have been packed."""
    slabs, pack = [], Tiling.pack
    monkeypatch.setattr(Tiling, "pack", lambda *given: slabs.append(given[2].shape) or pack(*given))
    return slabs


def dense_layers(seed=0, count=1, width=4, vectors=1):
    layers = Layers(seed, "float32")
    x = layers.input(vectors, width)
    for _ in range(count):
        x = layers.b.op("FULLY_CONNECTED", x, *layers.parameters(x, (width, width), 0))
    return layers.finish(x)


def run_layers(**shape):
    module, inputs = dense_layers(**shape)
    assert_same_outputs(run(module, inputs, "native"), run(module, inputs))


def test_code_is_shared_by_nodes_and_models_of_one_shape(folder, compiled):
    run_layers()
    assert len(compiled) == len([entry for entry in folder.iterdir() if "Index" not in entry.name]) > 0
    compiled.clear()
    run_layers(seed=1, count=3)
    assert compiled == []


def test_weights_are_packed_once_for_all_shapes_and_told_apart_by_content(folder, packed):
    run_layers(width=160, vectors=1)
    assert packed
    packed.clear()
    for vectors in (1, 5, 49):
        run_layers(width=160, vectors=vectors)
    assert not packed
    module, inputs = dense_layers(width=160)
    next(iter(module.graphs[0])).inputs[1].data[77, 78] += 1
    assert_same_outputs(run(module, inputs, "native"), run(module, inputs))
    assert packed


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("kind", ["*Product", "Weights", "Index"])
def test_a_damaged_entry_is_rebuilt(kind, damage, folder):
    run_layers(width=160)
    entry = max(folder.glob(f"{kind}_*"), key=lambda path: path.stat().st_size)
    sound = entry.read_bytes()
    entry.unlink()
    entry.write_bytes(DAMAGES[damage](sound))
    cache._shared.cache_clear()  # as in a new process
    run_layers(width=160)
    assert entry.read_bytes() == sound


def content(text):
    return lambda: [np.frombuffer(text, np.uint8)]


def test_an_entry_under_another_name_is_not_used(tmp_path):
    Cache(tmp_path).entry("a", content(b"first"))
    (tmp_path / "a").rename(tmp_path / "b")
    assert Cache(tmp_path).entry("b", content(b"second")).tobytes() == b"second"


def test_a_folder_that_cannot_be_written_only_costs_time_and_memory(folder, packed):
    folder.write_text("a file is in the way")
    module, inputs = dense_layers(width=160)
    assert_same_outputs(run(first := Interpreter(module, "native"), inputs), run(module, inputs))
    packed.clear()
    assert_same_outputs(run(module, inputs, "native"), run(first, inputs), 0)
    assert not packed, "the plans of one process still share them"


def test_those_who_start_together_share_the_work_and_see_only_whole_entries(tmp_path):
    made, together = [], threading.Barrier(3, timeout=60)

    def make(key):
        made.append(key)
        yield np.full(100_000, ord(key), np.uint8)
        together.wait()  # so each of the three must be making another one
        yield np.full(100_000, ord(key), np.uint8)

    with ThreadPoolExecutor(3) as pool:
        makers = {key: lambda key=key: make(key) for key in "abc"}
        for found in pool.map(lambda _: Cache(tmp_path).entries(makers), range(3)):
            assert {key: entry.tobytes() for key, entry in found.items()} == {x: x.encode() * 200_000 for x in "abc"}
    assert sorted(made) == sorted(os.listdir(tmp_path)) == ["a", "b", "c"]


def test_a_maker_that_hangs_is_not_awaited_for_ever_and_one_that_died_not_at_all(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_PATIENCE_SECONDS", 0.02)
    with (tmp_path / ".a").open("wb") as draft:
        draft.write(b"half of something longer" * 10)
        fcntl.flock(draft, fcntl.LOCK_EX)
        assert Cache(tmp_path).entry("a", content(b"mine")).tobytes() == b"mine"
        assert os.listdir(tmp_path) == [".a"]
    Cache(tmp_path).entry("a", content(b"kept"))
    assert Cache(tmp_path).entry("a", content(b"again")).tobytes() == b"kept"


def test_the_least_recently_used_entries_go_first(tmp_path):
    store, megabyte = Cache(tmp_path, 3_500_000), content(bytes(10**6))
    for age, key in enumerate("abcd"):
        store.entry(key, megabyte)
        os.utime(tmp_path / key, (age, age))
    mapped = store.entry("e", content(b"e" * 10**6))
    os.utime(tmp_path / "e", (0, 0))
    Cache(tmp_path).entry("a", megabyte)
    store.evict()
    assert sorted(os.listdir(tmp_path)) == ["a", "c", "d"] and mapped.tobytes() == b"e" * 10**6


def test_the_environment_sets_the_limit(folder, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "1")
    run_layers(width=300, count=4)
    assert 0 < sum(entry.stat().st_size for entry in folder.iterdir()) <= 10**6
    monkeypatch.setenv(LIMIT_VARIABLE, "1 GB")
    with pytest.raises(ValueError, match=f"{LIMIT_VARIABLE} is '1 GB'"):
        run_layers()


def test_unlike_cpus_have_their_own_entries():
    assert len({compiler.source_of(Driver(), target).symbol for target in TARGETS.values()}) == len(TARGETS)


def test_the_default_folder_is_the_users(tmp_path, monkeypatch):
    monkeypatch.delenv(CACHE_VARIABLE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.current().folder == tmp_path / "circleval" / "native"


@pytest.mark.parametrize("opened", [".", "a"], ids=["folder", "entry"])
def test_what_others_can_write_is_not_used(tmp_path, opened):
    Cache(tmp_path).entry("a", content(b"planted"))
    (tmp_path / opened).chmod(0o777)
    assert Cache(tmp_path).entry("a", content(b"made here")).tobytes() == b"made here"
