"""Describes what a run on pretrained encoders will download, and how long its encoding will take."""

from statistics import fmean

from traindeck.core.formatting import format_count
from traindeck.core.processes import count_cores
from traindeck.datasets.dataset import Dataset
from traindeck.recipes.downloads import describe_downloads
from traindeck.recipes.encoder_choice import choose_encoders
from traindeck.recipes.encoders import EncoderRecord
from traindeck.recipes.settings import Settings

_FLOPS_PER_CORE = (300e9, 70e9)
"""An encoder's speed on a recent core with bfloat16, and on an ordinary one."""
_MAX_USEFUL_CORES = 8
_PATCH_SIZE, _BYTES_PER_TOKEN = 14, 4


def describe_encoding_cost(settings: Settings, dataset: Dataset) -> list[str]:
    """Return sentences about the downloads and the encoding time, without using the network."""
    if not (encoders := choose_encoders(settings, dataset)):
        return []
    example_count = sum(split.count for split in dataset.info.splits.values())
    operations = example_count * sum(
        24 * encoder.width**2 * encoder.blocks * _estimate_token_count(encoder, dataset) for encoder in encoders
    )
    min_seconds, max_seconds = (operations / rate / min(count_cores(), _MAX_USEFUL_CORES) for rate in _FLOPS_PER_CORE)
    encoding = (
        f"Encoding {format_count(example_count, 'example')} for the first "
        f"time takes {_format_duration_range(min_seconds, max_seconds)}."
    )
    return [*describe_downloads(encoders), encoding]


def _estimate_token_count(encoder: EncoderRecord, dataset: Dataset) -> float:
    """Return the approximate token count of an average example."""
    if dataset.info.shape:
        return (encoder.size / _PATCH_SIZE) ** 2
    texts = dataset.load_split("train").inputs.strings[0]
    sample = texts[:: len(texts) // 500 + 1].to_pylist()
    return fmean(min(encoder.size, 4 + len(text.encode()) / _BYTES_PER_TOKEN) for text in sample)


def _format_duration_range(min_seconds: float, max_seconds: float) -> str:
    if max_seconds < 15:
        return "a few seconds"
    unit_seconds, unit = (
        (3_600, "hours") if min_seconds > 3_600 else (60, "minutes") if min_seconds > 40 else (1, "seconds")
    )
    low, high = (float(f"{seconds / unit_seconds:.1g}") for seconds in (min_seconds, max_seconds))
    return f"about {low:.0f} to {high:.0f} {unit}"
