"""`pipeline.__all__`, and the keys and flags that the release's manual offers."""

import json
import subprocess
import sys

import pyarrow.parquet as pq

import pipeline
from pipeline import Job, JobError, JobFailed, JobRefused

FLOAT, INT8, DATA = "digits/digits_f32.circle", "digits/digits_int8.circle", "digits/digits_test.parquet"
keys = {"data": DATA, "label": "label", "workers": 0, "backend": "numpy", "limit": 50, "overwrite": True, "out": "o"}

job = Job(model=INT8, **keys)
assert (job.models[0].path, job.label, job.passes, job.max_errors, job.mean) == (INT8, "label", "exact", 0, [])
summary = pipeline.run(job)
assert summary["rows"] == {"total": 50, "ok": 50, "failed": 0}
assert pq.read_table("o/results").column_names[:5] == ["row", "output", "label", "prediction", "correct"]
assert (
    pipeline.run(keys | {"model": INT8, "data": pq.read_table(DATA)})["models"][0]["metrics"]
    == summary["models"][0]["metrics"]
)

compared = pipeline.compare(keys | {"models": [FLOAT, {"path": INT8, "name": "small"}], "require": ["small.top1>1"]})
assert (compared["comparisons"][0]["candidate"], compared["requirements"][0]["met"]) == ("small", False)
assert issubclass(JobFailed, JobError) and pipeline.__version__
try:
    pipeline.compare(keys | {"model": INT8})
except JobRefused:
    pass
else:
    raise AssertionError("one model is no comparison")

flags = f"""compare {FLOAT} {INT8} --data {DATA} --data-format parquet --limit 20 --keep id --max-image-pixels 1000
--out o --overwrite --workers 0 --gpus-per-worker 0 --batch-size 7 --shard-rows 10 --max-errors 1 --retries 1
--shard-timeout 9 --start-timeout 9 --plugin own --label label --task classification --label-offset 0 --top-k 2
--no-raw --capture conv1 --saved-role candidate --no-layers --require top1_drop<=0.5 --require top1_match>=0.5
--input image=image --input-values auto --resize model --resize-method area --crop 8 --channel-order rgb
--mean 0 --std 1 --backend numpy --passes exact --weight-mode dynamic-range --no-fake-quantize
--max-tensor-bytes 1000000 --max-nesting 4 --max-loop-iterations 9 --max-unpacked-bytes 9 --json"""
printed = subprocess.check_output([sys.executable, "-P", "-m", "pipeline", *flags.split()])
assert {"top2_drop", "mcnemar_p", "sqnr_db", "top5_match"} <= json.loads(printed)["comparisons"][0]["metrics"].keys()
