import importlib.metadata
import json
import os
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from pipeline.execution.ray_setup import NEWEST_RAY, OLDEST_RAY, Installer
from pipeline.job.file import as_job
from pipeline.submission import bundle, pieces, requirements
from pipeline.submission.bundle import pack
from tests.support.running import ROOT, Command

SCRIPT = ROOT / "pipeline/cli/start.py"


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("bundle")


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_bundle_runs_without_the_files_that_it_was_made_from(example, folder, monkeypatch, is_cut):
    if is_cut:
        monkeypatch.setattr(bundle, "UNCUT_BYTES", 100)
        monkeypatch.setattr(pieces, "PIECE_BYTES", (example.folder / "net.circle").stat().st_size // 11)
    packed = pack(as_job(example.keys()), SCRIPT, folder, None)
    for name in ("net.circle", "trap.py"):
        (example.folder / name).unlink()
    modules = packed.runtime_env["py_modules"]
    assert (len(modules) > 12) == is_cut
    path = {"PYTHONPATH": os.pathsep.join(map(os.path.dirname, modules))}
    Command(cwd=folder / "working", env=path, python=packed.entrypoint.split()[1:]).finish()
    assert example.assert_complete()["models"][0]["name"] == "net"


def test_a_bundle_keeps_the_runtime_to_compare_against(example, folder):
    pack(as_job(example.keys() | {"against": "litert"}), SCRIPT, folder, None)
    shipped = as_job(json.loads((folder / "working/job/job.json").read_text()))
    assert [(spec.name, spec.runtime) for spec in shipped.resolved_models()] == [
        ("net", "circleval"),
        ("litert", "litert"),
    ]


def test_data_and_large_models_stay_where_they_are(example, folder, monkeypatch, caplog):
    monkeypatch.setattr(bundle, "SHIPPED_BYTES", 100)
    pack(as_job(example.keys()), SCRIPT, folder, None)
    keys = json.loads((folder / "working/job/job.json").read_text())
    assert (keys["models"][0]["path"], keys["data"]) == (example.keys()["model"], example.keys()["data"])
    assert "net.circle" in caplog.text


def test_install_asks_for_every_dependency_but_ray(example, folder):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [left] = set(declared) - set(pack(as_job(example.keys()), SCRIPT, folder, Installer.UV).runtime_env["uv"])
    assert left == "ray[default]>={}.{},<{}.{}".format(*OLDEST_RAY, NEWEST_RAY[0], NEWEST_RAY[1] + 1)


@pytest.mark.parametrize(
    ("keys", "large"),
    [
        ({}, set()),
        ({"backend": "cuda"}, {"cupy-cuda12x"}),
        ({"runtime": "litert-reference"}, {"ai-edge-litert"}),
        ({"against": "onert"}, {"onert"}),
    ],
)
@pytest.mark.parametrize("is_installed", [False, True])
def test_install_brings_the_extras_that_a_job_may_need(example, monkeypatch, keys, large, is_installed):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    if is_installed:
        extras = project["optional-dependencies"].items()
        lines = [
            f"{line}{' and' if ';' in line else ';'} extra == '{name}'"
            for name, requirements in extras
            for line in requirements
        ]
        monkeypatch.setattr(requirements, "PACKAGES", [example.folder / "pipeline"])
        monkeypatch.setattr(importlib.metadata, "requires", lambda _: project["dependencies"] + lines)
    added = set(requirements.requirements(as_job(example.keys(**keys)))) - set(project["dependencies"])
    small = {"h5py", "rapidfuzz", "sentencepiece", "tokenizers", "soundfile", "soxr"}
    assert {Requirement(line).name for line in added} == small | large
    assert "extra" not in "".join(added)


def test_a_cluster_without_the_dependencies_is_told_how_to_get_them(example, folder):
    script = pack(as_job(example.keys()), SCRIPT, folder, None).entrypoint.split()[1:]
    bare = subprocess.run(
        [sys.executable, "-S", *script], cwd=folder / "working", env={"PYTHONPATH": str(ROOT)}, capture_output=True
    )
    assert bare.returncode == 2
    assert b"submit with --install" in bare.stderr
