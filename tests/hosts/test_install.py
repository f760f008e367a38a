"""`--install`, on nodes that have only Ray. A folder of wheels stands for their package index."""

import subprocess
import sys

import pytest
import ray

from pipeline.job.file import as_job
from pipeline.submission.requirements import requirements
from tests.hosts.lab import INSTALLED, uv
from tests.hosts.network import TOOLS


@pytest.fixture(scope="module")
def bare(running_lab):
    """What makes a host's commands those of a Python without circleval's other dependencies."""
    uv("venv", "--allow-existing", "--relocatable", "--seed", "--python", sys.executable, INSTALLED / "bare")
    uv("pip", "install", "--python", INSTALLED / "bare", f"ray[default]=={ray.__version__}")
    return {"PATH": running_lab.head.environment["PATH"].replace("/venv/", "/bare/")}


@pytest.fixture(scope="module")
def index(running_lab):
    needed = [*requirements(as_job({"model": "m", "data": "d", "out": "o"})), "uv"]
    subprocess.run([sys.executable, "-m", "pip", "download", "-q", "-d", INSTALLED / "wheels", *needed], check=True)
    return dict.fromkeys(("PIP_FIND_LINKS", "UV_FIND_LINKS"), f"{TOOLS}/wheels")


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_job_brings_its_dependencies_or_says_why_a_node_lacks_them(no_cluster, jobs, bare, index, installer):
    lab, job = no_cluster, jobs.new("submit", "run", "s3", "--workers", 1, "--retries", 0)
    lab.start_head(**bare, **index)
    lab.join(lab.workers[0], **bare)
    assert "the cluster lacks a package" in job.start().finish(2).err
    said = job.start("--install", installer).finish(1).err
    assert "a node could not set up the job's environment" in said
    assert "No matching distribution found for" in said
    lab.join(lab.workers[0], **bare, **index)
    job.start("--install", installer).finish()
    jobs.check(job)


def test_a_head_that_cannot_install_says_why(no_cluster, jobs, bare):
    no_cluster.start_head(**bare)
    last = jobs.new("submit").start("--install", "pip").finish(1).err.splitlines()[-1]
    assert "the head could not set up the job's environment" in last
    assert "No matching distribution found for circle-schema" in last
