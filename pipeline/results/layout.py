"""The files of an output folder."""

import re

FORMAT = 2
"""Of the folder as a whole: the plan, the parts' footers and the summary."""
PLAN, SUMMARY, REPORT = "plan.json", "summary.json", "report.html"
VERDICT, GROUPS = "summary.md", "groups.parquet"
TIMINGS, LAYERS, EXAMPLES = "timings.parquet", "layers.parquet", "examples.parquet"
CLASSES, CONFUSION = "classes.parquet", "confusion.parquet"
CONCLUSIONS = (REPORT, VERDICT, GROUPS, TIMINGS, LAYERS, CLASSES, CONFUSION, EXAMPLES)
"""Those that only a complete job has."""


def detections_name(candidate: str | None) -> str:
    return (
        "detections"
        + ("_" + re.sub(r"[^\w.+=@ -]", lambda odd: f"%{ord(odd[0]):02X}", candidate) if candidate else "")
        + ".json"
    )
