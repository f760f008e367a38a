import uuid
from contextlib import nullcontext

import pyarrow.fs
import pytest

from tests.support.cluster import Cluster
from tests.support.loopback import free_ports
from tests.support.s3 import BUCKET, WEED, s3_environment, s3_server


@pytest.fixture(scope="session")
def starting_s3(tmp_path_factory):
    """Comes before the cluster, whose nodes inherit its environment, and warms up while that starts."""
    [port] = free_ports(1)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in s3_environment(port).items():
            patch.setenv(name, value)
        with s3_server(tmp_path_factory.mktemp("s3"), port) if WEED else nullcontext() as when_ready:
            yield when_ready


@pytest.fixture(scope="session")
def s3(starting_s3):
    if starting_s3 is None:
        pytest.skip("there is no S3 server: .ci/run installs SeaweedFS")
    return starting_s3()


@pytest.fixture
def in_s3(s3, example):
    """The keys that put the example's model, data and output in the bucket."""
    prefix = f"{BUCKET}/{uuid.uuid4().hex} é"
    for name in ("net.circle", "data.parquet"):
        pyarrow.fs.copy_files(str(example.folder / name), f"{prefix}/{name}", destination_filesystem=s3)
    return {"model": f"s3://{prefix}/net.circle", "data": f"s3://{prefix}/data.parquet", "out": f"s3://{prefix}/out"}


@pytest.fixture(params=["disk", "s3"])
def places(request, example):
    return request.getfixturevalue("in_s3") if request.param == "s3" else {"out": str(example.out)}


@pytest.fixture(scope="session")
def running_cluster(starting_s3):
    with Cluster(*free_ports(2)) as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    """A head with one CPU, and a second node with one CPU and a logical GPU. Tests may kill the second."""
    if "second" not in running_cluster.nodes:
        running_cluster.add_node("second", num_gpus=1)
    yield running_cluster
    for name in running_cluster.nodes - {"second"}:
        running_cluster.kill_node(name)
