"""What a model costs on its target. These figures need no data."""

from pipeline.metrics.metric import Metric

COSTS = (
    Metric("bytes", "file size in bytes", "count", "lower"),
    Metric("parameters", "parameters", "count", "lower"),
    Metric("macs", "multiply-adds for a row", "count", "lower"),
    Metric("arena_head_bytes", "bytes of the arena's head", "count", "lower"),
    Metric("arena_bytes", "bytes of the whole arena", "count", "lower"),
    Metric("seconds", "seconds for a row on the target's runtime", better="lower"),
    Metric("latency_ratio", "time over the first model's, on the target's runtime", better="lower"),
)
TIMED_KEYS = tuple(key for metric in COSTS[-2:] for key in (metric.key, *metric.ends))
COST_KEYS = (*(metric.key for metric in COSTS[:-2]), *TIMED_KEYS)
