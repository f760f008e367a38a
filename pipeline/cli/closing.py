"""What `run` and `compare` print for people at the end."""

from collections import Counter
from typing import Any

from pipeline.cli.console import show, show_table
from pipeline.cli.verdict import show_verdict
from pipeline.report.wording import counted, rate_text
from pipeline.results.layout import GROUPS, REPORT, TIMINGS
from pipeline.storage.store import Store

_KERNELS_SHOWN = 5
_SHARDS_SHOWN = 20


def show_summary(summary: dict[str, Any], store: Store) -> None:
    show_verdict(summary, store.read_table(GROUPS).to_pylist() if store.exists(GROUPS) else [])
    rows, seconds, resumed = summary["rows"], summary["seconds"], summary["execution"]["resumed_rows"]
    parts = [f"{rows['ok']:,} of {counted(rows['total'], 'row')} done in {seconds['total']:.1f} s"]
    if rows["failed"]:
        parts.append(f"{rows['failed']:,} failed (see errors/)")
    if resumed:
        parts.append(f"{resumed:,} kept from an earlier run")
    if seconds.get("run"):
        parts.append(f"{rate_text((rows['total'] - resumed) / seconds['run'])} once started")
    show(", ".join(parts))
    _show_slowest_kernels(store)
    show(f"\nResults: {store.location_of('results')}\nReport: {store.location_of(REPORT)}")


def _show_slowest_kernels(store: Store) -> None:
    kernels, models = Counter[tuple[Any, ...]](), Counter[str]()
    for row in store.read_table(TIMINGS).to_pylist():
        node = "-" if row["node"] is None else f"{row['subgraph']}:{row['node']}".removeprefix("0:")
        kernels[row["model"], node, row["op"], row["backend"]] += row["seconds"]
        models[row["model"]] += row["seconds"]
    if kernels:
        show("\nSlowest kernels")
        show_table(
            ["model", "node", "op", "backend", "seconds", "of its model"],
            [
                [*key, f"{seconds:.3f}", f"{seconds / (models[key[0]] or 1):.0%}"]
                for key, seconds in kernels.most_common(_KERNELS_SHOWN)
            ],
        )


def show_rehearsal(rehearsal: dict[str, Any]) -> None:
    shards = rehearsal["shards"]
    resumes = ", as the output folder has them: the job would resume" if rehearsal["resumes"] else ""
    show(f"{counted(rehearsal['rows'], 'row')} in {counted(len(shards), 'shard')}{resumes}")
    show_table(
        ["shard", "first row", "rows", "starts at"],
        [
            [at, each["start"], each["stop"] - each["start"], each["source"]]
            for at, each in enumerate(shards[:_SHARDS_SHOWN])
        ],
    )
    if len(shards) > _SHARDS_SHOWN:
        show(f"and {len(shards) - _SHARDS_SHOWN:,} more, which --json lists")
    for model in rehearsal["models"]:
        show(f"\nInputs of {model['name']}")
        keys = list({key: None for feed in model["inputs"] for key, value in feed.items() if value is not None})
        show_table(keys, [[feed.get(key, "") for key in keys] for feed in model["inputs"]])
