"""The part of the closing summary that is about metrics. The verdict comes first."""

from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.cli.console import say, show, show_table
from pipeline.report import tables
from pipeline.report.findings import findings, requirement_line
from pipeline.report.layer_names import layer_name
from pipeline.report.wording import Wording, counted

_DETAILED = 3
"""Of more candidates the ranking tells."""


def show_verdict(summary: Mapping[str, Any], groups: Sequence[Mapping[str, Any]]) -> None:
    """Ends with an empty line, and prints nothing for a run that measured nothing."""
    models, comparisons = summary["models"], summary["comparisons"]
    keys = (words := Wording(summary)).shown_keys([model["metrics"] for model in models])
    if summary["rows"]["ok"] and not (keys or comparisons or summary["requirements"]):
        return
    for finding in (found := findings(summary)):
        show("\n  ".join([finding.headline, *finding.details[: None if len(found) <= _DETAILED else 1]]))
    for check in summary["requirements"]:
        show(f"{'Met' if check['met'] else 'NOT MET'}: {requirement_line(check, summary)}")
    for table in filter(
        None, [tables.ranking(summary), tables.model_metrics(summary), tables.worst_slices(summary, groups)]
    ):
        show(f"\n{table.title}")
        show_table(table.header, table.rows)
    rows = [([each["candidate"], each["output"]], each["metrics"]) for each in comparisons]
    shown = [words.metrics[key] for key in words.shown_keys([own for _, own in rows])]
    distances = [each.key for each in shown if not each.change_of and each.unit != "oddity"]
    _show_metrics(words, ["candidate", "output"], rows, distances)
    for each in comparisons:
        zeros = [metric.key for metric in shown if metric.unit == "oddity" and each["metrics"].get(metric.key)]
        if counts := ", ".join(f"{key} {each['metrics'][key]:,}" for key in zeros):
            show(f"{each['candidate']}, {each['output']}: {counts}")
    for study in summary.get("layers", []):
        _show_layers(words, study)
    show()


def say_unmet(summary: Mapping[str, Any]) -> None:
    for check in summary["requirements"]:
        if not check["met"]:
            say(f"requirement not met: {requirement_line(check, summary)}")


def _show_metrics(
    words: Wording, header: list[str], rows: Sequence[tuple[list[str], Mapping[str, Any]]], keys: list[str]
) -> None:
    if keys:
        show()
        cells = [[*names, *(words.figure(key, own[key]) if key in own else "-" for key in keys)] for names, own in rows]
        show_table([*header, *keys], cells)


def _show_layers(words: Wording, study: Mapping[str, Any]) -> None:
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
                [
                    layer["node"],
                    layer["op"],
                    *(words.figure(key, layer[key]) for key in keys),
                    layer_name(layer["name"], 48),
                ]
                for layer in study["worst"]
            ],
        )
