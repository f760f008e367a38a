"""Metrics as people read them, on the page and on the terminal alike."""

import math
import re
import sys
from collections.abc import Mapping
from typing import Any

_TITLES = {
    "macro_precision": "precision, macro",
    "macro_recall": "recall, macro",
    "macro_f1": "F1, macro",
    "roc_auc": "ROC AUC",
    "mae": "mean absolute error",
    "mse": "mean squared error",
    "rmse": "root mean squared error",
    "r2": "R squared",
    "pixel_accuracy": "pixel accuracy",
    "row_accuracy": "pixel accuracy by image",
    "mean_iou": "mean IoU",
    "mape": "mean absolute percentage error",
    "mpeir": "mean peak error to interval ratio",
    "max_abs": "largest error",
    "cosine": "cosine similarity",
    "sqnr_db": "signal to noise",
    "top1_match": "same top class",
    "top5_match": "overlap of the top five",
    "identical": "identical rows",
    "shape_mismatches": "rows of another shape",
    "mape_zero_denominators": "zeros left out of MAPE",
    "mpeir_zero_ranges": "rows with no range, in MPEIR",
    "cosine_zero_norms": "rows with a zero vector, in the cosine",
    "nan_count": "NaN values",
    "inf_count": "infinite values",
    "lost": "rows that became wrong",
    "gained": "rows that became right",
    "mcnemar_p": "McNemar's p",
}
_RATE = re.compile(r"top\d+(_match)?|macro_\w+|(pixel|row)_accuracy|mean_iou|identical|clipped")
_CHANGE = re.compile(r"(.+)_(drop|rise)")


def as_number(value: Any) -> float:
    """The summary has null for NaN, and the largest float for infinity."""
    real = math.nan if value is None else float(value)
    return math.copysign(math.inf, real) if abs(real) == sys.float_info.max else real


def is_rate(key: str) -> bool:
    """Whether it is a fraction, or a difference of two, or an end of the interval of either."""
    return bool(_RATE.fullmatch(re.sub("(_drop)?(_low|_high)?$", "", key)))


def number(value: Any) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    real = as_number(value)
    return "NaN" if math.isnan(real) else f"{real:,.0f}" if 1e4 <= abs(real) < 1e9 else f"{real:.4g}"


def percent(value: Any) -> str:
    """Only all and nothing read as 100% and 0%."""
    share = as_number(value)
    if math.isnan(share):
        return "NaN"
    return "<0.01%" if 0 < share < 5e-5 else ">99.99%" if 1 - 5e-5 < share < 1 else f"{share:.2%}"


def figure(key: str, value: Any, *, unit: bool = True) -> str:
    real, change = as_number(value), _CHANGE.fullmatch(key)
    if math.isnan(real):
        return "NaN"
    if change and is_rate(key):
        return f"{100 * real:.2f}" + " points" * unit
    if _RATE.fullmatch(key):
        return percent(real)
    if key.endswith("sqnr_db"):
        return "exact" if real == math.inf else f"{real:.1f} dB"
    if key == "mcnemar_p" and real < 1e-300:
        return "below 1e-300"
    return f"{real:.6f}" if key == "cosine" else number(value) + "%" * (key == "mape")


def tick_label(key: str, value: float) -> str:
    change = _CHANGE.fullmatch(key)
    return f"{100 * value:g}{'' if change else '%'}" if is_rate(key) else f"{value:g}"


def interval(key: str, metrics: Mapping[str, Any]) -> str:
    if metrics.get(f"{key}_low") is None:
        return ""
    return " to ".join(figure(key, metrics[f"{key}_{end}"], unit=False) for end in ("low", "high"))


def title(key: str) -> str:
    if change := _CHANGE.fullmatch(key):
        return f"{change[2]} in {title(change[1])}"
    if top := re.fullmatch(r"top(\d+)", key):
        return f"top-{top[1]} accuracy"
    if side := re.fullmatch(r"(baseline|candidate)_(\w+_count)", key):
        return f"{title(side[2])} in the {side[1]}"
    return _TITLES.get(key, key)


def shown_keys(all_metrics: list[Mapping[str, Any]], classes: int | None) -> list[str]:
    """Without the ends of intervals, counts of oddities that did not occur, and a top-k that nothing can miss."""
    keys = list(dict.fromkeys(key for metrics in all_metrics for key in metrics))

    def says_something(key: str) -> bool:
        if top := re.fullmatch(r"top(\d+)(_drop)?", key):
            return int(top[1]) < (classes or math.inf)
        if re.search(r"_zero_[a-z]+s$|^shape_mismatches$|(nan|inf)_count$", key):
            return any(metrics.get(key) for metrics in all_metrics)
        return re.sub("_(low|high)$", "", key) not in set(keys) - {key}

    return list(filter(says_something, keys))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def first_name(names: str, length: int = 24) -> str:
    """Of a long line of synonyms, as ImageNet's classes have."""
    return names if len(names) <= length else names.partition(", ")[0]


def shortened(name: str, length: int = 60) -> str:
    """Converters join the names of all that they fuse, into hundreds of characters."""
    return name if len(name) <= length else f"{name[: length * 2 // 3]}...{name[-(length // 3 - 3) :]}"
