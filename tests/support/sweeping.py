"""Two different sweeps on one worker group."""

import os
from dataclasses import replace

import numpy as np

from pipeline.execution.group import worker_group
from pipeline.job.file import as_job
from pipeline.planning.plan import plan_job
from pipeline.results.plan import shards_between
from pipeline.runners.model import Model
from tests.support.running import ROWS, WEIGHTS

PLUGIN = """
import os
from pipeline.execution.sweep import Consumer
from pipeline.metrics.accumulators import Extreme
from pipeline.results.columns import ResultColumns
from pipeline.runners.model import Model

class Highest(Consumer):
    def start(self):
        return Extreme("best", largest=True)

    def consume(self, batch, predictions, tally):
        (scores,) = predictions[0].outputs.values.values()
        tally.add({{"best": scores.max(axis=(1, 2))}})
        return ResultColumns()

def counted(model, *details, open_model=Model.open):
    with open({log!r}, "a") as log:
        print(os.getpid(), file=log)
    return open_model(model, *details)
"""


def assert_models_open_once(example, monkeypatch, cluster, **keys):
    log = example.folder / "opened"
    (example.folder / "counting.py").write_text(PLUGIN.format(log=str(log)) + "Model.open = counted\n")
    monkeypatch.setattr("pipeline.runners.model.Model.open", Model.open)  # which the plugin replaces
    job = as_job(example.keys(plugin=[str(example.folder / name) for name in ("trap.py", "counting.py")], **keys))
    plan, shards = plan_job(job), shards_between(range(0, ROWS + 1, 10))
    from counting import Highest

    with worker_group(job, plan.plugins, plan.sweep, shards, cluster) as group:
        scored = group.run(plan.sweep, shards)
        probed = group.run(replace(plan.sweep, consumer=Highest()), shards[:5])
    expected = example.x @ WEIGHTS.T
    assert scored.consumed.task["net"].means["top1"].mean == np.mean(expected.argmax(1) == example.labels)
    assert (probed.consumed.value, probed.rows.counts["ok"]) == (expected[:50].max(), 50)
    (process,) = log.read_text().split()
    assert (process == str(os.getpid())) == (job.workers == 0)
    assert not example.out.exists()
