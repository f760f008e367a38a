import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.hosts.jobs import Jobs, allow
from tests.hosts.lab import Lab, install
from tests.hosts.network import PROGRAMS
from tests.support.s3 import WEED


def pytest_addoption(parser):
    parser.addoption("--fault-jobs", type=int, default=50, help="How many jobs meet random faults.")
    parser.addoption("--fault-seed", type=int, default=0, help="Of those faults.")


@pytest.fixture(scope="session")
def running_lab(request):
    """Without Ray. The hosts' disks, with all logs, are kept if a test fails."""
    if os.geteuid():
        pytest.skip("test hosts need root")
    if missing := [name for name in PROGRAMS if not shutil.which(name)] + ["weed"] * (not WEED):
        pytest.skip(f"test hosts need {', '.join(missing)}, which .ci/run installs")
    install()
    folder = Path(tempfile.mkdtemp(prefix="circleval-hosts-"))
    with Lab(folder) as lab:
        lab.open()
        yield lab
    if request.session.testsfailed:
        print(f"\nthe hosts' disks are in {folder}")
    else:
        shutil.rmtree(folder)


@pytest.fixture
def no_cluster(running_lab):
    """For a test that starts a cluster of its own kind."""
    running_lab.kill_cluster()
    yield running_lab
    running_lab.kill_cluster()


@pytest.fixture
def lab(running_lab, request):
    """A head and three workers, whatever the last test has left of them."""
    failed = request.session.testsfailed
    running_lab.restore()
    for host in (*running_lab.workers, running_lab.joiner):
        allow(host)
    yield running_lab
    assert not [host.name for host in running_lab.hosts.values() if host.is_up and host.tries_at_other_addresses()]
    if request.session.testsfailed > failed:
        running_lab.kill_cluster()


@pytest.fixture(scope="session")
def jobs(running_lab):
    running_lab.wait_for_s3()
    return Jobs(running_lab)
