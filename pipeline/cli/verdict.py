"""The part of the closing summary that is about predictions and metrics. The verdict comes first."""

from pipeline.cli.console import say, show, show_table, show_wrapped
from pipeline.errors import UNMET_REQUIREMENT_STATUS
from pipeline.report import tables
from pipeline.report.findings import findings, requirement_line
from pipeline.report.layer_names import layer_name
from pipeline.report.wording import Wording, counted
from pipeline.results.summary import LayerStudy, Summary
from pipeline.storage.store import Store

_DETAILED = 3
"""With more candidates than this, the ranking tells the details, even with `--verbose`."""
_CLASSES_SHOWN = 10


def show_verdict(summary: Summary, store: Store, *, verbose: bool) -> None:
    """Ends with an empty line, and prints nothing for a run that measured and predicted nothing."""
    words = Wording(summary.definitions)
    metrics = tables.model_metrics(summary)
    predicted = tables.predicted_classes(summary, _CLASSES_SHOWN)
    if summary.rows.ok and not (metrics or predicted or summary.comparisons or summary.requirements):
        return
    _show_findings(summary, verbose=verbose)
    for check in summary.requirements:
        show_wrapped(f"{'Met' if check.met else check.outcome.upper()}: {requirement_line(check, summary)}")
    shown = [tables.ranking(summary)]
    if verbose or not summary.comparisons:
        shown += [metrics, predicted, tables.worst_slices(summary, store)]
    for table in filter(None, shown):
        show("", f"{table.title}")
        if table.rows:
            show_table(table.header, table.rows)
    if verbose:
        _show_distances(summary, words)
        for study in summary.layers or ():
            _show_layers(words, study)
    show()


def _show_findings(summary: Summary, *, verbose: bool) -> None:
    found = findings(summary)
    has_room = len(found) <= (_DETAILED if verbose else 1)
    for finding in found:
        show_wrapped(finding.headline)
        for detail in finding.details if has_room else finding.details[:1]:
            show_wrapped(detail, indent="  ")


def exit_unless_met(summary: Summary) -> None:
    for check in summary.requirements:
        if not check.met:
            say(f"requirement {check.outcome}: {requirement_line(check, summary)}")
    if not summary.meets_requirements:
        raise SystemExit(UNMET_REQUIREMENT_STATUS)


def _show_distances(summary: Summary, words: Wording) -> None:
    shown = [words.metrics[key] for key in words.distance_keys(summary)]
    if keys := [metric.key for metric in shown if not metric.change_of and metric.unit != "oddity"]:
        show()
        rows = [
            [
                comparison.candidate,
                comparison.output,
                *(words.figure(key, comparison.metrics[key]) if key in comparison.metrics else "-" for key in keys),
            ]
            for comparison in summary.comparisons
        ]
        show_table(["candidate", "output", *keys], rows)
    for comparison in summary.comparisons:
        oddities = [metric.key for metric in shown if metric.unit == "oddity" and comparison.metrics.get(metric.key)]
        if counts := ", ".join(f"{key} {comparison.metrics[key]:,}" for key in oddities):
            show(f"{comparison.candidate}, {comparison.output}: {counts}")


def _show_layers(words: Wording, study: LayerStudy) -> None:
    left = ", ".join(f"{len(tensors):,} of the {side}'s" for side, tensors in study.unpaired.items() if tensors)
    show(
        "",
        f"{study.candidate}: {counted(study.paired, 'layer')} paired"
        + (f" ({left} unpaired)" if left else "")
        + ("; those with the most error of their own" if study.worst else "; none shows an error of its own"),
    )
    if study.worst:
        keys = ("own_sqnr_db", "sqnr_db", "clipped")
        rows = [
            [
                layer.node,
                layer.op,
                *(words.figure(key, getattr(layer, key)) for key in keys),
                layer_name(layer.name, 48),
            ]
            for layer in study.worst
        ]
        show_table(["node", "op", *keys, "name"], rows)
