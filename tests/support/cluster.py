"""A real Ray cluster of several nodes, all on loopback, with token authentication.

A process of its own keeps the nodes. Run as a script, this file is that process.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


class Cluster:
    """`environment` is what a client needs. The nodes do not get our import path: jobs must bring their code."""

    def __init__(self, closed_port, dashboard_port):
        self._home = Path(tempfile.mkdtemp(prefix="cl", dir="/tmp"))
        # Without this file the dashboard asks cloud metadata services where it is, even with usage statistics off.
        (self._home / "ray_bootstrap_config.yaml").write_text("{}")
        self.environment = {
            "HOME": str(self._home),
            "RAY_TMPDIR": str(self._home),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{closed_port}",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_worker_niceness": "0",  # or the other tests would starve the actors
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "RAY_"))}
        path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        self.keeper = subprocess.Popen(
            [sys.executable, "-P", __file__],
            cwd=self._home,
            env=inherited | path | self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.dashboard = f"http://127.0.0.1:{dashboard_port}"
        self._head = {"include_dashboard": True, "dashboard_host": "127.0.0.1", "dashboard_port": dashboard_port}
        self.nodes = set()

    def __enter__(self):
        # A lost node is to be noticed in seconds, and Ray is not to spend the tests' time on metrics.
        system = {
            "health_check_period_ms": 1000,
            "health_check_failure_threshold": 3,
            "enable_metrics_collection": False,
        }
        self.address = self._ask("add", "head", self._head | {"_system_config": system}, {})
        return self

    def __exit__(self, *_):
        self.keeper.communicate(timeout=120)
        shutil.rmtree(self._home, ignore_errors=True)

    def add_node(self, name, environment=None, **options):
        self._ask("add", name, options, environment or {})
        self.nodes.add(name)

    def kill_node(self, name):
        self._ask("kill", name, {}, {})
        self.nodes.remove(name)

    def wait_until_losses_are_noticed(self):
        self._ask("wait", None, {}, {})

    def _ask(self, *request):
        print(json.dumps(request), file=self.keeper.stdin, flush=True)
        return json.loads(self.keeper.stdout.readline())


def use_token(monkeypatch, token):
    """For a job client in this process, where Ray remembers the first token that it sees."""
    from ray._raylet import AuthenticationTokenLoader

    monkeypatch.setenv("RAY_AUTH_TOKEN", token)
    AuthenticationTokenLoader.instance().reset_cache()


def keep_nodes():
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    from ray import cluster_utils

    cluster, nodes, plain = cluster_utils.Cluster(), {}, dict(os.environ)
    try:
        for line in sys.stdin:
            action, name, options, environment = json.loads(line)
            if action == "add":
                os.environ.update(environment, NODE_NAME=name)
                nodes[name] = cluster.add_node(**options)
                for variable in environment:
                    del os.environ[variable]
                os.environ.update(plain)
            elif action == "wait":
                cluster.wait_for_nodes(timeout=120)
            else:
                cluster.remove_node(nodes.pop(name), allow_graceful=False)
            print(json.dumps(cluster.address), file=replies, flush=True)
    finally:
        for node in [*cluster.worker_nodes, *filter(None, [cluster.head_node])]:
            cluster.remove_node(node, allow_graceful=False)


if __name__ == "__main__":
    keep_nodes()
