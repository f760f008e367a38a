"""The part of the closing summary that is about metrics. The verdict comes first."""

from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.cli.console import say, show, show_table
from pipeline.results.report.findings import findings, requirement_line
from pipeline.results.report.wording import counted, figure, shortened, shown_keys

_DIFFERENCES = ("mae", "mse", "mape", "mpeir", "max_abs", "cosine", "sqnr_db", "top1_match", "top5_match", "identical")


def show_verdict(summary: Mapping[str, Any]) -> None:
    """Ends with an empty line, and prints nothing for a run that measured nothing."""
    models, comparisons = summary["models"], summary["comparisons"]
    keys = shown_keys([model["metrics"] for model in models], summary.get("task", {}).get("classes"))
    if not (keys or comparisons or summary["requirements"]):
        return
    for finding in findings(summary):
        show("\n  ".join([finding.headline, *finding.details]))
    for check in summary["requirements"]:
        show(f"{'Met' if check['met'] else 'NOT MET'}: {requirement_line(check, summary)}")
    _show_metrics(["model"], [([model["name"]], model["metrics"]) for model in models], keys)
    rows = [([each["candidate"], each["output"]], each["metrics"]) for each in comparisons]
    _show_metrics(["candidate", "output"], rows, [key for key in _DIFFERENCES if any(key in own for _, own in rows)])
    for each in comparisons:
        zeros = [key for key in shown_keys([each["metrics"]], None) if "_zero_" in key]
        if counts := ", ".join(f"{key} {each['metrics'][key]:,}" for key in zeros):
            show(f"{each['candidate']}, {each['output']}: {counts}")
    for study in summary.get("layers", []):
        _show_layers(study)
    show()


def say_unmet(summary: Mapping[str, Any]) -> None:
    for check in summary["requirements"]:
        if not check["met"]:
            say(f"requirement not met: {requirement_line(check, summary)}")


def _show_metrics(header: list[str], rows: Sequence[tuple[list[str], Mapping[str, Any]]], keys: list[str]) -> None:
    if keys:
        show()
        cells = [[*names, *(figure(key, own[key]) if key in own else "-" for key in keys)] for names, own in rows]
        show_table([*header, *keys], cells)


def _show_layers(study: Mapping[str, Any]) -> None:
    left = ", ".join(f"{len(tensors):,} of the {side}'s" for side, tensors in study["unpaired"].items() if tensors)
    show(
        f"\n{study['candidate']}: {counted(study['paired'], 'layer')} paired"
        + (f" ({left} unpaired)" if left else "")
        + ("; those with the most error of their own" if study["worst"] else "; none shows an error of its own")
    )
    if study["worst"]:
        keys = ("own_sqnr_db", "sqnr_db", "clipped")
        show_table(
            ["node", "op", *keys, "name"],
            [
                [layer["node"], layer["op"], *(figure(key, layer[key]) for key in keys), shortened(layer["name"], 42)]
                for layer in study["worst"]
            ],
        )
