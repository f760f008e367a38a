"""Ray's own autoscaler. Its fake provider starts each node on the head's host."""

import json

import pytest

from tests.hosts.jobs import ROWS, allow
from tests.support.running import eventually

MOST_NODES = 3
_HEAD_ID = "f" * 51 + "00000"
_CONFIG = {
    "cluster_name": "test",
    "max_workers": MOST_NODES,
    "idle_timeout_minutes": 0.2,
    "provider": {
        "type": "external",
        "module": "fake_nodes.Provider",
        "head_node_id": _HEAD_ID,
        "launch_multiple": True,
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {"resources": {"CPU": 1, "memory": 4 << 30}, "node_config": {}, "max_workers": MOST_NODES},
    },
    **{key: {} for key in ("auth", "file_mounts")},
    **{f"{part}_commands": [] for part in ("initialization", "setup", "head_setup", "worker_setup")},
    **{f"{node}_start_ray_commands": [] for node in ("head", "worker")},
    "cluster_synced_files": [],
}


@pytest.mark.parametrize(("way", "verb"), [("submit", "compare"), ("join", "run")])
def test_a_cluster_without_workers_grows_for_a_job_and_shrinks_after_it(no_cluster, jobs, way, verb):
    lab, job = no_cluster, jobs.new(way, verb)
    lab.head.write("autoscaling.yaml", json.dumps(_CONFIG))
    lab.start_head(
        "--autoscaling-config=/tmp/autoscaling.yaml",
        RAY_FAKE_CLUSTER=1,
        RAY_enable_autoscaler_v2=1,
        RAY_CLOUD_INSTANCE_ID=_HEAD_ID,
        RAY_OVERRIDE_NODE_ID_FOR_TESTING=_HEAD_ID,
    )
    assert len(lab.living_nodes()) == 1
    allow(lab.head, ROWS // 4)
    try:
        command = job.start()
        command.until(lambda: f"{MOST_NODES} workers" in command.err, 300)
        assert len(lab.living_nodes()) == 1 + MOST_NODES
    finally:
        allow(lab.head)
    command.finish()
    eventually(lambda: len(lab.living_nodes()) == 1)
    jobs.check(job)
