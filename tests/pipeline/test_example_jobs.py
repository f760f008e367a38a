"""Every job file in jobs/. The one for a cluster is also submitted to one, in cluster/test_submission.py."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support.running import ROOT, call
from tests.support.shared import SHARED, needs_shared

DIGITS = ROOT / "jobs/digits/digits_test.parquet"


WITHOUT_AUDIO = [job for job in sorted((ROOT / "jobs").rglob("*.toml")) if '"audio/' not in job.read_text()]
WITHOUT_AUDIO.remove(ROOT / "jobs/read_digits.toml")  # it needs another job's results; test_append.py runs both


@pytest.mark.parametrize("job", WITHOUT_AUDIO, ids=lambda path: path.name)
def test_an_example_runs_and_meets_its_requirements(job, tmp_path, capsys):
    local = ["--data", DIGITS] if "s3://" in job.read_text() else []
    command = ["quantize", "-o", tmp_path / "model.tflite"] if "scheme =" in job.read_text() else ["run"]
    status, out, _ = call(capsys, *command, job, *local, "--out", tmp_path, "--workers", 0, "--json")
    summary = json.loads(out)
    assert (status, summary["status"], summary["rows"]["failed"]) == (0, "complete", 0)


@needs_shared
@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng is not installed")
def test_the_audio_examples_hear_their_clips(tmp_path, capsys):
    jobs = shutil.copytree(ROOT / "jobs", tmp_path / "jobs", ignore=shutil.ignore_patterns("clips", "*.tflite"))
    shutil.copy(SHARED / "models/yamnet_int8.tflite", jobs / "audio/yamnet.tflite")
    shutil.copy(SHARED / "models/wakeword_okay_nabu_int8.tflite", jobs / "audio/okay_nabu.tflite")
    subprocess.run([sys.executable, jobs / "audio/make_clips.py"], check=True)

    def metrics(job):
        return json.loads(call(capsys, "run", jobs / job, "--workers", 0, "--json")[1])["models"][0]["metrics"]

    assert metrics("sounds.toml")["mean_ap"] > 0.95
    heard = metrics("wake_word.toml")
    assert heard["false_rejects"] < 0.4 and heard["false_accepts"] < 10
