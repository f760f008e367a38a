from concurrent.futures import ThreadPoolExecutor

import pytest

from interpreter.backends.native import compiler
from interpreter.backends.native.cache import CACHE_VARIABLE, CodeCache
from interpreter.backends.native.driver import Driver
from interpreter.backends.native.targets import TARGETS
from tests.support.oracle import assert_same_outputs, run
from tests.support.random_layers import Layers


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path))
    return tmp_path / "native"


@pytest.fixture
def compiled(monkeypatch):
    """The routines that have been compiled."""
    routines, object_code = [], compiler.object_code
    monkeypatch.setattr(compiler, "object_code", lambda *given: routines.append(given[0]) or object_code(*given))
    return routines


def run_layers(seed=0, count=1):
    layers = Layers(seed, "float32")
    x = layers.input(1, 4)
    for _ in range(count):
        x = layers.b.op("FULLY_CONNECTED", x, *layers.parameters(x, (4, 4), 0))
    module, inputs = layers.finish(x)
    assert_same_outputs(run(module, inputs, "native"), run(module, inputs))


def test_code_is_shared_by_nodes_and_models_of_one_shape(folder, compiled):
    run_layers()
    assert len(compiled) == len(list(folder.iterdir())) > 0
    compiled.clear()
    run_layers(seed=1, count=3)
    assert compiled == []


@pytest.mark.parametrize("damage", [lambda entry: entry[:10], lambda entry: entry[:-1] + bytes([entry[-1] ^ 1])])
def test_a_damaged_entry_is_rebuilt(damage, folder, compiled):
    run_layers()
    (entry,) = folder.glob("Product_*")
    sound = entry.read_bytes()
    entry.write_bytes(damage(sound))
    compiled.clear()
    run_layers()
    assert len(compiled) == 1 and entry.read_bytes() == sound


def test_an_entry_under_another_name_is_not_used(tmp_path):
    cache = CodeCache(tmp_path)
    cache.write("a", b"code")
    (tmp_path / "a").rename(tmp_path / "b")
    assert cache.read("b") is None


def test_a_folder_that_cannot_be_written_only_costs_time(folder):
    folder.write_text("a file is in the way")
    run_layers()


def test_readers_see_only_whole_entries_while_others_write(tmp_path):
    cache, content = CodeCache(tmp_path), bytes(200_000)

    def write_then_read(_):
        cache.write("entry", content)
        return cache.read("entry") == content

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(write_then_read, range(40)))
    assert [path.name for path in tmp_path.iterdir()] == ["entry"]


def test_unlike_cpus_have_their_own_entries():
    assert len({compiler.symbol_of(Driver(), target) for target in TARGETS.values()}) == len(TARGETS)


def test_the_default_folder_is_the_users(tmp_path, monkeypatch):
    monkeypatch.delenv(CACHE_VARIABLE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert CodeCache.from_environment().folder == tmp_path / "circleval" / "native"
