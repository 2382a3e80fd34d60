"""Whether a low value of a metric is best, or a high one."""

import functools
import re
from collections.abc import Mapping

_LOWER = {"cer", "err", "error", "fid", "loss", "mae", "mape", "mse", "nll", "perplexity", "ppl", "rmse", "wer"}
_HIGHER = {"acc", "accuracy", "auc", "bleu", "f1", "iou", "map", "precision", "psnr", "r2", "recall", "reward"}


def words_of(metric: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", metric.lower()))


@functools.lru_cache(maxsize=1024)
def lowest_by_name(metric: str) -> bool | None:
    """None if the name does not tell."""
    lower, higher = bool(words_of(metric) & _LOWER), bool(words_of(metric) & _HIGHER)
    return lower if lower != higher else None


def lowest_by_bounds(require: Mapping[str, str]) -> dict[str, bool]:
    return {name: bound[0] == "<" for name, bound in require.items() if bound[0] in "<>"}
