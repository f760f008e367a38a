"""Jobs that join a real cluster, and lose and gain actors, nodes and their driver."""

import json
import os
import re
import signal

import pyarrow.parquet as pq
import pytest

from pipeline.execution.ray_setup import shipped_packages
from tests.support.loopback import sockets_of
from tests.support.running import ROOT, ROWS, Command, call, descendants, eventually, parent_of

pytestmark = pytest.mark.xdist_group("ray")


def start(cluster, example, *flags, **keys):
    job = example.job_file(**{"workers": None, "address": cluster.address} | keys)
    return Command("run", job, *flags, cwd=example.folder, env=cluster.environment)


def test_a_killed_actor_a_killed_node_and_a_joining_node_that_sees_no_files(cluster, example, places, tmp_path_factory):
    # /proc/self/cwd is the example's folder to the others, and to the joining node a folder of its own.
    own_disk = tmp_path_factory.mktemp("disk")
    (own_disk / "out").mkdir()
    if "data" not in places:
        places = {"data": "/proc/self/cwd/data.parquet", "out": "/proc/self/cwd/out"}

    def held_on(node):
        return [facts["pid"] for facts in example.caught() if facts["node"] == node and parent_of(facts["pid"])]

    example.trap("hold", *range(5, ROWS, 10))
    with start(cluster, example, **places) as job:
        job.until(lambda: held_on("head") and held_on("second"))
        os.kill(held_on("head")[0], signal.SIGKILL)
        cluster.kill_node("second")
        cluster.add_node("joining", {"NODE_DISK": str(own_disk), "AWS_SECRET_ACCESS_KEY": "wrong"})
        job.until(lambda: held_on("joining") and job.err.count("again: the actor") >= 2)
        example.release(*range(5, ROWS, 10))
        job.finish()

    summary = example.assert_complete(places["out"] if "://" in places["out"] else None)
    assert summary["execution"]["retries"] >= 2
    assert "some nodes cannot reach the data or the output folder" in job.err
    assert list(own_disk.rglob("*")) == [own_disk / "out"]


def test_a_killed_driver_is_resumed_with_another_number_of_workers(cluster, example, places):
    example.trap("hold", 65)
    with start(cluster, example, workers=1, **places) as first:
        [actor] = first.until(lambda: example.caught(65))
        first.process.kill()
    eventually(lambda: not parent_of(actor["pid"]))
    assert example.summary(places["out"])["status"] == "running"
    example.release(65)
    start(cluster, example, workers=2, **places).finish()
    assert example.assert_complete(places["out"])["execution"]["resumed_rows"] == 60


def test_a_worker_that_asks_for_a_gpu_is_placed_on_one_and_a_shard_that_kills_it_is_named(cluster, example):
    example.trap("crash", 25)
    job = start(cluster, example, gpus_per_worker=0.5, retries=1).finish(1)
    assert "gave up on rows 20 to 29 after 2 attempts: the actor crashed" in job.err
    assert [(facts["node"], facts["gpus"]) for facts in example.caught()] == [("second", "0")] * 2
    assert example.summary()["status"] == "failed"


def test_a_job_that_the_cluster_has_no_room_for_says_why_and_gives_up(cluster, example):
    cluster.kill_node("second")
    cluster.wait_until_losses_are_noticed()
    job = start(cluster, example, backend="cuda", start_timeout=0.5).finish(1)
    assert "no worker started within 0.5 s (see --start-timeout): a worker needs 1 GPU, and Ray has none" in job.err


def test_a_wrong_token_is_refused(cluster, example):
    keys = {"workers": 1, "address": cluster.address}
    wrong = cluster.environment | {"RAY_AUTH_TOKEN": "wrong-token"}
    job = Command("run", example.job_file(**keys), cwd=example.folder, env=wrong).finish(2)
    assert "did not accept our token" in job.err
    assert "wrong-token" not in job.err


def test_the_port_of_the_dashboard_is_not_taken_for_the_cluster(cluster, example, capsys):
    status, _, err = call(capsys, "run", example.job_file(workers=1, address=cluster.dashboard.removeprefix("http://")))
    assert (status, "is not a Ray head" in err) == (2, True)


def test_a_table_is_relayed_in_pieces_to_a_ray_that_the_caller_started_and_keeps(cluster, example):
    script = f"""if True:
        import json, ray, pipeline, pipeline.execution.relay, pyarrow.parquet
        ray.init({cluster.address!r}, runtime_env={shipped_packages()!r})
        pipeline.execution.relay.CHUNK_BYTES = 1000
        table = pyarrow.parquet.read_table("data.parquet")
        pipeline.run({example.keys(workers=1, batch_size=3, shard_rows=50)!r} | dict(data=table))
        print(json.dumps(ray.get(ray.put("still here"))))
    """
    job = Command(cwd=example.folder, env=cluster.environment, python=["-c", script]).finish()
    assert json.loads(job.out.splitlines()[-1]) == "still here"
    example.assert_complete()


def test_the_cluster_of_these_tests_stays_on_loopback(cluster):
    sockets = sockets_of(descendants(cluster.keeper.pid))
    assert sockets and all(sockets.values()), sockets


def test_actors_read_the_results_for_the_conclusion_and_the_driver_stands_in_for_a_lost_one(cluster, example):
    script = f"""if True:
        import os, pipeline, pipeline.conclusion.stored as stored, pipeline.execution.ray_pool as pool, ray
        stored.STRETCH_VALUES, read, shared, here = 24, stored.FolderScores.of_model, pool.RayPool.map, []
        stored.FolderScores.of_model = lambda scores, *rest: here.append(len(scores.parts)) or read(scores, *rest)

        def losing_the_actor(self, function, items):
            yield from shared(self, function, items[:3])
            ray.wait([actor.apply.remote(os._exit, 1) for actor in self._actors.values()])
            yield from shared(self, function, items[3:])

        pool.RayPool.map = losing_the_actor
        summary = pipeline.run({example.keys(workers=1, address=cluster.address)!r})
        alone = list(here)
        assert summary["models"][0]["metrics"] == pipeline.run({example.keys()!r})["models"][0]["metrics"]
        print(sum(parts < 12 for parts in alone))
    """
    assert Command(cwd=example.folder, env=cluster.environment, python=["-c", script]).finish().out.split()[-1] == "2"


def test_a_ray_dataset_is_data_that_bypasses_the_driver_and_a_predictor_maps_its_batches(cluster, example):
    keys = example.keys(workers=1)
    predictor_keys = {key: value for key, value in keys.items() if key in ("label", "keep", "backend", "plugin")}
    script = f"""if True:
        import json, ray, pipeline, pipeline.execution.relay, pyarrow.parquet as pq
        from pipeline.data.sources.ray_blocks import RayBlocks
        ray.init({cluster.address!r}, runtime_env={shipped_packages()!r})
        table = pq.read_table("data.parquet")
        rows = ray.data.from_arrow([table.slice(start, 25) for start in range(0, len(table), 25)])
        read, here = RayBlocks.read, []
        RayBlocks.read = lambda data, start, stop, *rest: here.append((start, stop)) or read(data, start, stop, *rest)
        pipeline.run({keys!r} | dict(data=rows))
        # The driver reads the first rows to plan, and single ones for the report.
        assert all(start == 0 or stop == start + 1 for start, stop in here), here
        mapped = rows.map_batches(
            pipeline.Predictor,
            fn_constructor_args=[{str(example.folder / "net.circle")!r}],
            fn_constructor_kwargs={predictor_keys!r} | dict(keep="id"),
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(size=1),
        )
        print(json.dumps([row["prediction"] for row in sorted(mapped.take_all(), key=lambda row: row["id"])]))
    """
    job = Command(cwd=example.folder, env=cluster.environment, python=["-c", script]).finish()
    example.assert_complete()
    results = pq.read_table(example.out / "results").sort_by("id")
    assert json.loads(job.out.splitlines()[-1]) == results["prediction"].to_pylist()


def test_the_manuals_example_of_ray_data_runs(cluster, tmp_path):
    [example] = re.findall(r"```python\n(from pathlib.*?)```", (ROOT / "docs/batch-inference.md").read_text(), re.S)
    (tmp_path / "jobs").symlink_to(ROOT / "jobs")
    script = f"import ray; ray.init({cluster.address!r}, runtime_env={shipped_packages()!r})\n{example}"
    script += "assert summary['models'][0]['metrics']['top1'] > 0.95 and predicted.count() == 600"
    assert "'prediction': " in Command(cwd=tmp_path, env=cluster.environment, python=["-c", script]).finish().out
