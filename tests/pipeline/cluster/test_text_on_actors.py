"""Actors get their tokenizer, and their way of running the models, from the driver."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from interpreter import save
from tests.support.language import TinyModel, as_text, word_tokenizer
from tests.support.running import Command

pytestmark = pytest.mark.xdist_group("ray")


def test_a_language_model_on_actors(cluster, tmp_path, rng):
    model = TinyModel()
    documents = [model.document(length, rng) for length in (5, 30, 20, 9)]
    (tmp_path / "d.txt").write_text("\n".join(map(as_text, documents)))
    save(model.cached(), tmp_path / "m.circle")
    flags = ["--tokenizer", word_tokenizer(tmp_path / "t.json"), "--address", cluster.address, "--shard-rows", 1]
    job = Command("run", "m.circle", "--data", "d.txt", "--out", "out", *flags, cwd=tmp_path, env=cluster.environment)
    job.finish()
    wanted = [-model.log_chances(ids, 16, 8)[np.arange(len(ids) - 1), ids[1:]].sum() for ids in documents]
    assert pq.read_table(tmp_path / "out/results")["loss"].to_pylist() == pytest.approx(wanted, rel=1e-5)


def test_generation_on_actors_meets_a_gate_and_resumes(cluster, tmp_path, rng):
    model = TinyModel()
    prompts = rng.integers(1, 30, (40, 3)).tolist()
    labels = [as_text([int(model.logits(ids).argmax())]) for ids in prompts]
    pq.write_table(pa.table({"prompt": [*map(as_text, prompts), None], "y": [*labels, "w1"]}), tmp_path / "d.parquet")
    save(model.cached(), tmp_path / "m.circle")
    flags = ["--tokenizer", word_tokenizer(tmp_path / "t.json"), "--address", cluster.address, "--shard-rows", 14]
    flags += ["--max-new-tokens", 1, "--label", "y", "--require", "exact_match>=0.9", "--json"]
    command = ["run", "m.circle", "--data", "d.parquet", "--out", "out", *flags]
    assert "its prompt is null" in Command(*command, cwd=tmp_path, env=cluster.environment).finish(1).err
    summary = json.loads(Command(*command, "--max-errors", 1, cwd=tmp_path, env=cluster.environment).finish().out)
    assert summary["models"][0]["metrics"]["exact_match"] == 1 and summary["execution"]["resumed_rows"] > 0
