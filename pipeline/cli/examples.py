"""The example with which each command's help begins."""

EXAMPLES = {
    "run": "run model.tflite --data photos/ --resize model --top-k 5 --out out/run",
    "compare": "compare float.tflite int8.tflite --data test.parquet --label label --out out/compare",
    "quantize": "quantize float.tflite -o small.tflite --scheme w8a8 --data test.parquet",
    "profile": "profile model.tflite --target tflite-micro",
    "diff": "diff out/monday out/tuesday --out out/diff",
    "report": "report out/compare",
    "submit": "submit job.toml --address http://HEAD:8265 --wait",
    "status": "status JOB_ID --address http://HEAD:8265",
    "logs": "logs JOB_ID --address http://HEAD:8265 --follow",
    "stop": "stop JOB_ID --address http://HEAD:8265",
    "list": "list --address http://HEAD:8265",
    "inspect": "inspect model.tflite",
    "optimize": "optimize model.circle -o model.tflite",
}
