"""A real S3 server on loopback: SeaweedFS, which `.ci/run` installs."""

import json
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow.fs

from tests.support.loopback import free_ports
from tests.support.running import ROOT, eventually

WEED = shutil.which("weed", path=ROOT / ".tools/seaweedfs/bin") or shutil.which("weed")
BUCKET, KEY, SECRET = "circleval", "tester", "not/a+real-secret"
IDENTITIES = json.dumps(
    {
        "identities": [
            {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": [f"Admin:{BUCKET}"]}
        ]
    }
)
INNER_PORTS = [
    "s3.port.grpc",
    *(f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")),
]


def s3_environment(port, host="127.0.0.1"):
    return {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": f"http://{host}:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://{host}:{port}",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_SESSION_TOKEN": "",
    }


def server_arguments(folder, host, port, inner_ports):
    """`folder` has `IDENTITIES` in s3.json."""
    options = dict(zip(INNER_PORTS, inner_ports)) | {
        "dir": folder,
        "ip": host,
        "ip.bind": host,
        "s3": "true",
        "s3.port": port,
        "s3.port.iceberg": 0,
        "s3.config": folder / "s3.json",
        "master.telemetry": "false",
        "master.raftHashicorp": "true",
        "master.electionTimeout": "500ms",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 32,
        "volume.minFreeSpace": "100MiB",
    }
    return ["server", *(f"-{name}={value}" for name, value in options.items())]


@contextmanager
def s3_server(folder, port):
    """Yields a function that waits for it, makes `BUCKET`, and returns its file system.

    It takes no write for its first quarter of a minute. `s3_environment` must be in force.
    """
    (folder / "s3.json").write_text(IDENTITIES)
    ports = free_ports(len(INNER_PORTS))
    command = [WEED, *server_arguments(folder, "127.0.0.1", port, ports)]
    start = {"cwd": folder, "env": {"HOME": str(folder)}}
    with (folder / "log").open("w") as log, subprocess.Popen(command, **start, stdout=log, stderr=log) as server:

        def ready():
            assert server.poll() is None, (folder / "log").read_text()
            with suppress(OSError):
                socket.create_connection(("127.0.0.1", port)).close()
                filesystem = pyarrow.fs.S3FileSystem(
                    endpoint_override=f"http://127.0.0.1:{port}", region="us-east-1", allow_bucket_creation=True
                )
                filesystem.create_dir(BUCKET)
                with filesystem.open_output_stream(f"{BUCKET}/ready") as file:
                    file.write(b"ready")
                return filesystem

        try:
            yield lambda: eventually(ready)
        finally:
            server.kill()
            for number in (port, *ports):
                for left in Path("/tmp").glob(f"seaweedfs-*-{number}.sock"):
                    left.unlink()
