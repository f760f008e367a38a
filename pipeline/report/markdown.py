"""`summary.md`: the verdict, for a pull request."""

import re

from pipeline.errors import printable
from pipeline.report import tables
from pipeline.report.findings import findings, requirement_line, targets_line
from pipeline.report.quantization import outcome_lines
from pipeline.report.wording import counted
from pipeline.results.summary import Check, Summary
from pipeline.storage.store import Store

_CLASSES_SHOWN = 10
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#>+=-]|&(?=#?\w+;)")


def render(summary: Summary, store: Store) -> str:
    blocks = []
    for finding in findings(summary):
        blocks += [f"### {_text(finding.headline)}", "\n".join(f"- {_text(detail)}" for detail in finding.details)]
    checks = sorted(summary.requirements, key=lambda check: check.met)
    blocks.append("\n".join(f"- {_outcome(check)}: {_text(requirement_line(check, summary))}" for check in checks))
    figures = (
        tables.ranking(summary) or tables.model_metrics(summary) or tables.predicted_classes(summary, _CLASSES_SHOWN)
    )
    for table in filter(None, [figures, tables.worst_slices(summary, store)]):
        lines = [
            list(map(_text, table.header)),
            ["---"] * len(table.header),
            *(list(map(_text, row)) for row in table.rows),
        ]
        blocks += [f"**{table.title}**", "\n".join(f"| {' | '.join(cells)} |" for cells in lines)]
    blocks += map(_text, outcome_lines(summary.quantization) if summary.quantization else ())
    blocks += [f"> **Warning:** {_text(warning)}" for warning in summary.warnings]
    failed = summary.rows.failed
    blocks.append(f"On {counted(summary.rows.ok, 'row')}" + (f"; {failed:,} more failed." if failed else "."))
    blocks.append(_text(targets_line(summary) or ""))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _outcome(check: Check) -> str:
    return "Met" if check.met else f"**{check.outcome.upper()}**"


def _text(text: str) -> str:
    """Names come from users' files, and must neither format, link, nor call anybody."""
    escaped = _MARKUP.sub(lambda found: f"\\{found[0]}", printable(text))
    return re.sub(r"<(?![=\d ])", "&lt;", escaped).replace("@", "@\u200b").replace("://", ":\u200b//")
