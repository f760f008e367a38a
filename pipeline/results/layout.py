"""The files of an output folder."""

FORMAT = 2
"""Of the folder as a whole: the plan, the parts' footers and the summary."""
PLAN, SUMMARY, REPORT = "plan.json", "summary.json", "report.html"
TIMINGS, LAYERS, EXAMPLES = "timings.parquet", "layers.parquet", "examples.parquet"
CLASSES, CONFUSION = "classes.parquet", "confusion.parquet"
CONCLUSIONS = (REPORT, TIMINGS, LAYERS, CLASSES, CONFUSION, EXAMPLES)
"""Those that only a complete job has."""
