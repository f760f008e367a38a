import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from interpreter import save
from pipeline.execution import sizing
from pipeline.execution.sizing import Needs, batch_rows, cut_at_seams, needs_of, shard_rows
from pipeline.job.file import as_job
from pipeline.planning.plan import plan_job
from tests.support.builder import Builder


def planned(folder, module, data, **keys):
    save(module, folder / "m.circle")
    plan = plan_job(as_job({"model": folder / "m.circle", "data": data, "out": "o"} | keys))
    return plan.job, plan.sweep


@given(st.integers(1, 5000), st.integers(1, 600), st.sets(st.integers(0, 5000)))
def test_cuts_cover_every_row_once_and_stay_near_the_size(rows, size, seams):
    bounds = cut_at_seams(rows, sorted(seams), size)
    assert (bounds[0], bounds[-1]) == (0, rows)
    assert 0 < np.diff(bounds).min() <= np.diff(bounds).max() <= 1.5 * size + 1


def test_cuts_go_to_near_seams_and_through_large_groups():
    assert cut_at_seams(1000, range(0, 1001, 90), 250) == [0, 270, 540, 720, 1000]
    assert cut_at_seams(1000, [0, 1000], 300) == [0, 250, 500, 750, 1000]


@pytest.mark.parametrize(
    ("rows", "workers", "largest", "shards"),
    [
        (8, 2, 2000, 2),
        (5, 4, 2000, 5),
        (600, 2, 65_536, 2),
        (200_000, 2, 65_536, 16),
        (50_000, 2, 400, 125),
        (10**8, 2, 50_000, 2000),
    ],
)
def test_shards_are_enough_for_every_worker_but_neither_tiny_nor_huge(rows, workers, largest, shards):
    assert len(cut_at_seams(rows, [0], shard_rows(rows, workers, largest))) - 1 == shards


@pytest.mark.parametrize(
    ("shape", "keys", "rows"),
    [
        ((1, 10), {}, 2048),
        ((1, 64, 64, 3), {}, 170),
        ((1, 128, 128, 3), {}, 64),
        ((1, 224, 224, 3), {}, 55),
        ((1, 4096, 4096, 3), {}, 1),
        ((1, 10), {"batch_size": 7}, 7),
        ((1, 10), {"backend": "cuda"}, 65_536),
    ],
)
def test_the_batch_follows_from_the_sizes_of_the_model(tmp_path, shape, keys, rows):
    b, data = Builder(), pa.table({"x": [np.zeros(np.prod(shape), np.uint8)]})
    assert batch_rows(*planned(tmp_path, b.finish(b.op("NEG", b.input(shape))), data, **keys)) == rows


@pytest.mark.parametrize(("keep", "largest"), [([], 1000), (["x"], 125)])
def test_inputs_that_are_kept_make_for_smaller_shards(tmp_path, monkeypatch, keep, largest):
    b = Builder()
    module = b.finish(b.op("SUM", b.input((1, 1000)), [1]))
    monkeypatch.setattr(sizing, "_SHARD_BYTES", 1001 * 1004)
    data = pa.table({"x": pa.FixedSizeListArray.from_arrays(np.zeros(10**7, np.float32), 1000)})
    bounds = sizing.shard_bounds(*planned(tmp_path, module, data, keep=keep, workers=1))
    assert np.diff(bounds).max() == largest


@pytest.mark.parametrize(("width", "keys", "shards"), [(1, {}, 1), (1, {"workers": 2}, 2), (100_000, {}, 2)])
def test_few_rows_are_shared_out_if_they_are_heavy_or_workers_are_asked_for(tmp_path, monkeypatch, width, keys, shards):
    monkeypatch.setattr(sizing, "usable_cores", lambda: 2)
    b, data = Builder(), pa.table({"x": list(np.zeros((8, width), np.float32))})
    assert (
        len(sizing.shard_bounds(*planned(tmp_path, b.finish(b.op("NEG", b.input((1, width)))), data, **keys)))
        == shards + 1
    )


def test_the_cuda_backend_asks_for_a_gpu_unless_told_a_share(tmp_path):
    b, given = Builder(), [{}, {"backend": "cuda"}, {"backend": "cuda", "gpus_per_worker": 0.25}]
    module = b.finish(b.op("NEG", b.input((1, 1))))
    jobs = [planned(tmp_path, module, pa.table({"x": [1.0]}), **keys) for keys in given]
    assert [needs_of(job, sweep).gpus for job, sweep in jobs] == [0, 1, 0.25]


@pytest.mark.parametrize(("gigabytes", "room"), [(64, 16), (10, 4), (1, 1)])
def test_a_node_gets_no_more_workers_than_its_memory_holds(gigabytes, room):
    assert Needs(0, own_bytes=2 * 10**9, shared_bytes=2 * 10**9).room({"CPU": 16, "memory": gigabytes * 1e9}) == room
