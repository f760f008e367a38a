"""Writes `folders/`, `recipe.toml` and the files that `jobs/` name, with commit 03a756f.

git worktree add RELEASE 03a756f && PYTHONPATH=RELEASE python -P tests/released/03a756f/make_folders.py
"""

import shutil
import socket
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from interpreter import save
from pipeline.driver.diff import diff
from pipeline.driver.run import execute
from pipeline.job.file import as_job, as_quantization
from pipeline.quantization.run import quantize
from tests.support.builder import Builder
from tests.support.evaluating import echo
from tests.support.language import TinyModel, as_text, word_tokenizer

HERE = Path(__file__).absolute().parent
JOBS = HERE / "jobs"
# Summaries name their job's files and their workers, so both are neutral.
STAGE = Path("/tmp/released-jobs")
FOLDERS = STAGE / "folders"
socket.gethostname = lambda: "node"


def remembering(share):
    """`y = x + share * y` of the step before."""
    b = Builder()
    one = np.ones((1, 1), "f4")
    x = b.input((1, 1), name="x")
    return b.finish(b.op("RNN", x, one, share * one, np.zeros(1, "f4"), b.variable((1, 1)), out=b.tensor((1, 1))))


def write_files():
    rng = np.random.default_rng(0)
    masks = rng.integers(0, 3, (20, 4, 4))
    a, b = (np.eye(3)[masks] + rng.normal(0, noise, (20, 4, 4, 3)) for noise in (0.3, 0.6))
    columns = {"y": masks.tolist(), "a": a.round(1).tolist(), "b": b.round(1).tolist()}
    pq.write_table(pa.table(columns), JOBS / "masks.parquet")
    save(echo([4, 4, 3]), JOBS / "masks.circle")

    save(TinyModel().plain(), JOBS / "lm.circle")
    save(TinyModel(0.3).plain(), JOBS / "noisy.circle")
    word_tokenizer(str(JOBS / "words.json"))
    (JOBS / "documents.txt").write_text("".join(as_text(TinyModel().document(12, rng)) + "\n" for _ in range(8)))

    labels = np.arange(16) % 2
    clips = [(rng.normal(label, 0.4, (12, 1)).round(1)).tolist() for label in labels]
    frames = pa.array(clips, pa.list_(pa.list_(pa.float32())))
    pq.write_table(pa.table({"frames": frames, "y": labels}), JOBS / "clips.parquet")
    save(remembering(0.5), JOBS / "slow.circle")
    save(remembering(0.25), JOBS / "fast.circle")


def stop_early(progress):
    if progress.rows:
        raise KeyboardInterrupt


def stop_the_proof(progress):
    if (FOLDERS / "quantize-interrupted/plan.json").exists():
        stop_early(progress)


def run(file, out, on_progress=lambda _: None):
    if file.stem == "quantize":
        quantize(*as_quantization(file, {"out": str(out)}), on_progress)
    else:
        execute(as_job(file, {"out": str(out)}), on_progress)


write_files()
shutil.copytree(JOBS, STAGE)
shutil.copytree(HERE.parents[2] / "jobs/digits", STAGE / "digits")
for file in STAGE.glob("*.toml"):
    run(file, FOLDERS / f"{file.stem}-finished")
    with suppress(KeyboardInterrupt):
        run(file, FOLDERS / f"{file.stem}-interrupted", stop_the_proof if file.stem == "quantize" else stop_early)
diff([str(FOLDERS / "run-finished")] * 2, str(FOLDERS / "diff-finished"), ["top1_drop<=0.01"])
for page in [*FOLDERS.glob("*/report.html"), *FOLDERS.glob("*/stamps.json")]:
    page.unlink()
shutil.copytree(FOLDERS, HERE / "folders")
shutil.copy(STAGE / "small.tflite.recipe.toml", HERE / "recipe.toml")
shutil.rmtree(STAGE)
