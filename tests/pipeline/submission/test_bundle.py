import json
import subprocess
import sys
import tomllib

import pytest

from pipeline.execution.ray_setup import RAY_VERSION, Installer
from pipeline.job.file import as_job
from pipeline.submission import bundle
from pipeline.submission.bundle import pack
from tests.support.running import ROOT, Command

SCRIPT = ROOT / "pipeline/cli/start.py"


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("bundle")


def test_a_bundle_runs_without_the_files_that_it_was_made_from(example, folder):
    packed = pack(as_job(example.keys()), SCRIPT, folder, None)
    for name in ("net.circle", "trap.py"):
        (example.folder / name).unlink()
    Command(cwd=folder, python=packed.entrypoint.split()[1:]).finish()
    assert example.assert_complete()["models"][0]["name"] == "net"


def test_a_bundle_keeps_the_runtime_to_compare_against(example, folder):
    pack(as_job(example.keys() | {"against": "litert"}), SCRIPT, folder, None)
    shipped = as_job(json.loads((folder / "job/job.json").read_text()))
    assert [(spec.name, spec.runtime) for spec in shipped.resolved_models()] == [
        ("net", "circleval"),
        ("litert", "litert"),
    ]


def test_data_and_large_models_stay_where_they_are(example, folder, monkeypatch, caplog):
    monkeypatch.setattr(bundle, "SHIPPED_BYTES", 100)
    pack(as_job(example.keys()), SCRIPT, folder, None)
    keys = json.loads((folder / "job/job.json").read_text())
    assert (keys["models"][0]["path"], keys["data"]) == (example.keys()["model"], example.keys()["data"])
    assert "net.circle" in caplog.text


def test_install_asks_for_every_dependency_but_ray(example, folder):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [left] = set(declared) - set(pack(as_job(example.keys()), SCRIPT, folder, Installer.UV).runtime_env["uv"])
    assert left == "ray[default]>={0}.{1},<{0}.{2}".format(*RAY_VERSION, RAY_VERSION[1] + 1)


def test_a_cluster_without_the_dependencies_is_told_how_to_get_them(example, folder):
    script = pack(as_job(example.keys()), SCRIPT, folder, None).entrypoint.split()[1:]
    bare = subprocess.run(
        [sys.executable, "-S", *script], cwd=folder, env={"PYTHONPATH": str(ROOT)}, capture_output=True
    )
    assert bare.returncode == 2
    assert b"submit with --install" in bare.stderr
