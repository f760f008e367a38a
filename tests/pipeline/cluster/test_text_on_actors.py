"""Actors get their tokenizer, and their way of running the models, from the driver."""

import numpy as np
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
