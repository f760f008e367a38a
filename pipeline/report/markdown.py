"""`summary.md`: the verdict, for a pull request."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.report import tables
from pipeline.report.findings import findings, requirement_line
from pipeline.report.quantization import outcome_lines
from pipeline.report.wording import counted, printable

_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#>+=-]|&(?=#?\w+;)")


def render(summary: Mapping[str, Any], groups: Sequence[Mapping[str, Any]]) -> str:
    blocks = []
    for finding in findings(summary):
        blocks += [f"### {_text(finding.headline)}", "\n".join(f"- {_text(detail)}" for detail in finding.details)]
    checks = sorted(summary["requirements"], key=lambda check: check["met"])
    blocks.append(
        "\n".join(
            f"- {'Met' if each['met'] else '**NOT MET**'}: {_text(requirement_line(each, summary))}" for each in checks
        )
    )
    for table in filter(
        None, [tables.ranking(summary) or tables.model_metrics(summary), tables.worst_slices(summary, groups)]
    ):
        lines = [
            list(map(_text, table.header)),
            ["---"] * len(table.header),
            *(list(map(_text, row)) for row in table.rows),
        ]
        blocks += [f"**{table.title}**", "\n".join(f"| {' | '.join(cells)} |" for cells in lines)]
    blocks += map(_text, outcome_lines(summary["quantization"]) if "quantization" in summary else ())
    blocks += [f"> **Warning:** {_text(warning)}" for warning in summary["warnings"]]
    failed = summary["rows"]["failed"]
    blocks.append(f"On {counted(summary['rows']['ok'], 'row')}" + (f"; {failed:,} more failed." if failed else "."))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _text(text: str) -> str:
    """Names come from users' files, and must neither format, link, nor call anybody."""
    escaped = _MARKUP.sub(lambda found: f"\\{found[0]}", printable(text))
    return re.sub(r"<(?![=\d ])", "&lt;", escaped).replace("@", "@\u200b").replace("://", ":\u200b//")
