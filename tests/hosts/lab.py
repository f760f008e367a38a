"""A Ray cluster and an S3 server on the test hosts, which have circleval's wheel and no sight of the checkout."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.hosts.network import ADDRESSES, TOOLS, Network
from tests.support.running import ROOT, eventually
from tests.support.s3 import BUCKET, IDENTITIES, INNER_PORTS, WEED, s3_environment, server_arguments

INSTALLED = ROOT / ".tools/hosts"
HEAD, DASHBOARD = f"{ADDRESSES['head']}:6379", f"http://{ADDRESSES['head']}:8265"
_S3_PORT = 8333
_NODE_STARTS = 4
_TOKEN = "home/.ray/auth_token"
_ENVIRONMENT = s3_environment(_S3_PORT, ADDRESSES["s3"]) | {
    "PATH": f"{TOOLS}/venv/bin:{TOOLS}:/usr/sbin:/usr/bin:/sbin:/bin",
    "PYTHONPATH": f"{TOOLS}/site",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1",
    # All hosts share this machine's cores, much of which Ray's reports would take even without a job.
    "REPORTER_UPDATE_INTERVAL_MS": "3600000",
    "RAY_raylet_report_resources_period_milliseconds": "1000",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_event_stats": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_worker_prestart": "0",
    "OPENBLAS_NUM_THREADS": "1",
    "PIP_NO_INDEX": "1",
    "UV_OFFLINE": "1",
}


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)


def install():
    """Builds the wheel, and installs it with its dependencies for the hosts."""
    uv("venv", "--allow-existing", "--relocatable", "--python", sys.executable, INSTALLED / "venv")
    with tempfile.TemporaryDirectory() as folder:
        uv("build", "--wheel", "--out-dir", folder, ROOT)
        [wheel] = Path(folder).glob("*.whl")
        uv("pip", "install", "--python", INSTALLED / "venv", "--reinstall-package", "circleval", wheel)
    shutil.copytree(Path(__file__).with_name("site"), INSTALLED / "site", dirs_exist_ok=True)
    if not (INSTALLED / "weed").exists():
        shutil.copy(WEED, INSTALLED)


def documented(beginning):
    """The command of docs/clusters.md that begins so."""
    [line] = re.findall(rf"^{beginning}[^#\n]*", (ROOT / "docs/clusters.md").read_text(), re.MULTILINE)
    return line.replace("HEAD", ADDRESSES["head"]).split()


class Lab(Network):
    def __init__(self, folder):
        super().__init__(folder, INSTALLED, _ENVIRONMENT)
        self.head, self.s3, self.client, self.joiner = (self.hosts[name] for name in ("head", "s3", "client", "joiner"))
        self.workers = [host for name, host in self.hosts.items() if name.startswith("worker")]
        self.cpus = 1
        """Of each worker that joins from now on."""
        for host in self.hosts.values():
            # Without this file the dashboard asks cloud metadata services where it is.
            host.write("home/ray_bootstrap_config.yaml", "{}")

    def open(self):
        self.start_s3()
        self.boot(self.client)
        self.client.run(*documented("ray get-auth-token"))
        for host in self.hosts.values():
            host.write(_TOKEN, (self.client.disk / _TOKEN).read_text())
            (host.disk / _TOKEN).chmod(0o600)

    def restore(self):
        """To a head and three workers."""
        if not self.head.is_up:
            self.kill_cluster()
            self.start_head()
        if self.joiner.is_up:
            self.kill(self.joiner)
        self.revive_workers()

    def revive_workers(self):
        """A node that the head has given up ends itself."""
        self.join(*(host for host in self.workers if not (host.is_up and host.processes(r"^\S*raylet/raylet"))))

    def start_s3(self):
        self.boot(self.s3)
        self.s3.write("s3/s3.json", IDENTITIES)
        inner_ports = range(9000, 9000 + len(INNER_PORTS))
        self.s3.start("weed", *server_arguments(Path("/tmp/s3"), ADDRESSES["s3"], _S3_PORT, inner_ports))

    def wait_for_s3(self):
        script = f"""if True:
            import os, pyarrow.fs
            s3 = pyarrow.fs.S3FileSystem(
                endpoint_override=os.environ["AWS_ENDPOINT_URL"], region="us-east-1", allow_bucket_creation=True
            )
            s3.create_dir("{BUCKET}")
            with s3.open_output_stream("{BUCKET}/ready") as file:
                file.write(b"ready")
        """
        eventually(lambda: self.client.start("python", "-c", script).wait() == 0)

    def start_head(self, *flags, **environment):
        self._start_node(self.head, [*documented("ray start --head"), *flags], environment)

    def join(self, *hosts, **environment):
        environment["RAY_OVERRIDE_RESOURCES"] = json.dumps({"CPU": self.cpus})
        for host in hosts:
            self._start_node(host, documented("ray start --address"), environment)

    def _start_node(self, host, command, environment):
        """On a host that boots afresh. Ray gives its agents a fixed time to start, which a busy machine can miss."""
        for _ in range(_NODE_STARTS):
            if host.is_up:
                self.kill(host)
            self.boot(host)
            if (starting := host.start(*command, **environment)).wait() == 0 or "timed out" not in starting.err:
                break
        starting.finish()

    def kill_cluster(self):
        for host in (self.head, *self.workers, self.joiner):
            if host.is_up:
                self.kill(host)

    def fetch(self, url):
        token = (self.client.disk / _TOKEN).read_text().strip()
        script = f"import requests; print(requests.get({url!r}, headers={{'Authorization': 'Bearer {token}'}}).text)"
        return self.client.run("python", "-c", script)

    def living_nodes(self):
        """Their addresses, as Ray has them."""
        nodes = json.loads(self.fetch(f"{DASHBOARD}/api/v0/nodes"))["data"]["result"]["result"]
        return [node["node_ip"] for node in nodes if node["state"] == "ALIVE"]

    def copy(self, source, target):
        """A folder between the client's disk and the bucket."""
        script = """if True:
            import os, sys, pyarrow.fs as fs
            s3 = fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"], region="us-east-1")
            (here, source), (there, target) = (
                (s3, place[5:]) if "s3:" in place else (fs.LocalFileSystem(), place) for place in sys.argv[1:]
            )
            there.create_dir(target)
            fs.copy_files(source, target, source_filesystem=here, destination_filesystem=there)
        """
        self.client.run("python", "-c", script, source, target)
