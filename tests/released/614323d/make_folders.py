"""Writes the missing `folders/` and the files that `jobs/` name, with commit 614323d.

git worktree add RELEASE 614323d && PYTHONPATH=RELEASE python -P tests/released/614323d/make_folders.py
"""

import shutil
import socket
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pipeline.execution.driver import execute

from interpreter import save
from pipeline.job.file import as_job
from tests.support.evaluating import echo

HERE = Path(__file__).absolute().parent
# Summaries name their job's files and their workers, so both are neutral.
STAGE = Path("/tmp/released-jobs")
socket.gethostname = lambda: "node"


def write_files() -> None:
    rng, jobs = np.random.default_rng(0), HERE / "jobs"
    masks, targets = rng.integers(0, 3, (60, 4, 4)), rng.normal(5, 2, (60, 2))
    scores = [np.eye(3)[masks] + rng.normal(0, noise, (60, 4, 4, 3)) for noise in (0.3, 0.6)]
    guesses = [targets + rng.normal(0, noise, (60, 2)) for noise in (0.3, 0.6)]
    for name, labels, (a, b) in (("masks", masks, scores), ("amounts", targets, guesses)):
        columns = {"y": labels, "a": a.round(1), "b": b.round(1)}
        pq.write_table(pa.table({key: rows.tolist() for key, rows in columns.items()}), jobs / f"{name}.parquet")
        save(echo(a.shape[1:]), jobs / f"{name}.circle")


def stop_early(progress) -> None:
    if progress.rows:
        raise KeyboardInterrupt


if not (HERE / "jobs/masks.circle").exists():
    write_files()
shutil.copytree(HERE / "jobs", STAGE)
shutil.copytree(HERE.parents[2] / "jobs/digits", STAGE / "digits")
for file in STAGE.glob("*.toml"):
    if not (HERE / "folders" / f"{file.stem}-finished").exists():
        execute(as_job(file, {"out": str(STAGE / "folders" / f"{file.stem}-finished")}))
        with suppress(KeyboardInterrupt):
            execute(as_job(file, {"out": str(STAGE / "folders" / f"{file.stem}-interrupted")}), stop_early)
for page in STAGE.glob("folders/*/report.html"):
    page.unlink()
shutil.copytree(STAGE / "folders", HERE / "folders", dirs_exist_ok=True)
shutil.rmtree(STAGE)
