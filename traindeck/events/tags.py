"""Interprets the tags of curves from any trainer: their measure, split and direction."""

import re
from functools import lru_cache
from typing import Literal

from traindeck.core.formatting import split_identifier

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "eval", "evaluation"), "validation"),
    "test": "test",
}
_MEASURES = {"loss": "loss", "accuracy": "accuracy", "acc": "accuracy"}
_IGNORED_WORDS = {"epoch", "metrics", "sparse", "categorical", "binary", ""}

Direction = Literal["min", "max"]
_MINIMIZED_WORDS = """
    loss losses err error errors mae mse rmse msle rmsle mape smape wer cer eer ppl perplexity nll kl kld divergence
    brier fid kid lpips ece cost crossentropy xent bpc bpb bpd regret dead
"""
_MAXIMIZED_WORDS = """
    acc accuracy auc auroc auprc ap map f1 fbeta f1score precision recall sensitivity specificity iou miou dice jaccard
    bleu sacrebleu rouge rougel rougelsum meteor chrf reward rewards rew return returns psnr ssim r2 mcc kappa ndcg mrr
    success pearson spearman
"""
_UNDIRECTED_WORDS = "scale weight coef coefficient std var variance lr count time threshold"
_DIRECTIONS: dict[str, Direction | None] = {
    **dict.fromkeys(_MINIMIZED_WORDS.split(), "min"),
    **dict.fromkeys(_MAXIMIZED_WORDS.split(), "max"),
    **dict.fromkeys(_UNDIRECTED_WORDS.split()),
}

MetricKey = tuple[str, str]
"""The subdirectory of the run, which is empty for the run's own directory, and the tag."""


@lru_cache(maxsize=4096)
def parse_metric_key(key: MetricKey) -> tuple[str, str] | None:
    """Return the (measure, split) of a loss or accuracy tag such as `val_acc` or `Loss/train`, or else None."""
    words = [word for word in re.split(r"[\W_]+", key[1].lower()) if word not in _IGNORED_WORDS]
    measure_words = [word for word in words if word not in _SPLIT_WORDS]
    if len(measure_words) != 1 or measure_words[0] not in _MEASURES:
        return None
    splits = [_SPLIT_WORDS[word] for word in words + re.split(r"[\W_]+", key[0].lower()) if word in _SPLIT_WORDS]
    return _MEASURES[measure_words[0]], splits[0] if splits else "train"


def is_held_out(key: MetricKey) -> bool:
    """Return whether the curve is of a validation or test split."""
    if measured := parse_metric_key(key):
        return measured[1] != "train"
    return any(_SPLIT_WORDS.get(word, "train") != "train" for word in split_identifier(key[0]))


@lru_cache(maxsize=4096)
def has_split_word(tag: str) -> bool:
    """Return whether `tag` itself names a split, as `val_loss` does."""
    return not _SPLIT_WORDS.keys().isdisjoint(split_identifier(tag))


def infer_direction(tag: str) -> Direction | None:
    """Return whether lower or higher values of `tag` are better, or None.

    The last known word decides, as in `reward_loss` and `loss_scale`.
    """
    for word in reversed(" ".join(split_identifier(tag)).replace("cross entropy", "crossentropy").split()):
        suffix = next((candidate for candidate in ("loss", "error", "accuracy") if word.endswith(candidate)), "")
        for form in (word, word.rstrip("0123456789"), suffix):
            if form in _DIRECTIONS:
                return _DIRECTIONS[form]
    return None
