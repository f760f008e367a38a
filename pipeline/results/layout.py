"""The files of an output folder."""

import re

FORMAT = 3
"""The format's version, for the folder as a whole: the plan, the parts' footers and the summary."""
PLAN = "plan.json"
SUMMARY = "summary.json"
REPORT = "report.html"
VERDICT = "summary.md"
GROUPS = "groups.parquet"
TIMINGS = "timings.parquet"
LAYERS = "layers.parquet"
EXAMPLES = "examples.parquet"
CLASSES = "classes.parquet"
CONFUSION = "confusion.parquet"
CURVE = "curve.parquet"
CONCLUSIONS = (REPORT, VERDICT, GROUPS, TIMINGS, LAYERS, CLASSES, CONFUSION, CURVE, EXAMPLES)
"""The files that only a complete job has."""
STAMPS = "stamps.json"
STRAYS = "strays"
FILES = "files.parquet"
FOLDERS = ("results", "errors")
_PART = re.compile(r"(results|errors)/part-([0-9]{6}|[1-9][0-9]{6,})\.parquet")


def is_part(name: str) -> bool:
    return _PART.fullmatch(name) is not None


def is_ours(name: str) -> bool:
    """Whether a job writes a file of this name in its folder."""
    is_detections = re.fullmatch(r"detections(_[^/]+)?\.json", name) is not None
    return name in (PLAN, SUMMARY, STAMPS, FILES, *CONCLUSIONS) or is_part(name) or is_detections


def detections_name(candidate: str | None) -> str:
    return (
        "detections"
        + ("_" + re.sub(r"[^\w.+=@ -]", lambda odd: f"%{ord(odd[0]):02X}", candidate) if candidate else "")
        + ".json"
    )
