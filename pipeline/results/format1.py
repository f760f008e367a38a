"""The tallies in the parts of a folder of format 1, as they are stored now."""

from typing import Any


def upgraded_tally(tally: dict[str, Any]) -> dict[str, Any]:
    consumed = tally.pop("evaluation", {})
    for name, old in consumed.get("task", {}).items():
        own = old["own"]
        if "top" in own:
            rows = sum(own["confusion"].values())
            means = {f"top{k}": {"rows": rows, "sum": {"0": n}, "squares": {"0": n}} for k, n in own["top"].items()}
            judged = "top1"
        else:
            judged = "mae" if "errors" in own else "row_accuracy"
            means = {judged: own["errors" if "errors" in own else "rows"]}
        consumed["task"][name] = {"own": own, "means": means, "losses": {judged: old.get("paired", {})}}
    for name, old in consumed.get("user", {}).items():
        consumed["user"][name] = {
            new: {key: parts[was] for key, parts in old.items()}
            for new, was in (("means", "own"), ("losses", "paired"))
        }
    for layer in (layer for study in consumed.get("layers", {}).values() for layer in study.values()):
        for side in ("baseline", "candidate"):
            layer |= {f"{side}_{end.removeprefix('negated_')}": kept for end, kept in layer.pop(side, {}).items()}
    return tally | {"consumed": {name: own for name, own in consumed.items() if own}}
