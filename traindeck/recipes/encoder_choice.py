"""Chooses a run's encoders and their input size, once, before the run is created."""

import re
from collections.abc import Sequence
from pathlib import Path

from traindeck.core.errors import UserError
from traindeck.datasets.dataset import Dataset
from traindeck.datasets.info import DataInfo
from traindeck.io.inputs import Inputs
from traindeck.recipes.encoders import DEFAULT_ENCODERS, FAMILIES, MULTILINGUAL_ENCODER, EncoderRecord
from traindeck.recipes.settings import Settings
from traindeck.recipes.weights import resolve_encoder

_ENGLISH_FUNCTION_WORDS = frozenset(
    "and are be but can for from has have how i it my not of on that the this to was what with you".split()  # noqa: SIM905
)
"""Common words that few other languages share."""
_MIN_ENGLISH_WORD_FRACTION = 0.08
"""About a quarter of the words in English prose are in `_ENGLISH_FUNCTION_WORDS`."""
_SMALL_IMAGE_INPUT_SIZE = 112
"""The input size for images of up to 64 pixels, which have no further detail."""
_LARGE_DATASET_IMAGE_COUNT, _LARGE_DATASET_INPUT_SIZE = 20_000, 196


def choose_encoders(settings: Settings, dataset: Dataset) -> tuple[EncoderRecord, ...]:
    """Return the encoders that `settings` ask for on `dataset`, or none unless the model is `pretrained`."""
    if settings.model != "pretrained":
        return ()
    train, modality, setting = dataset.load_split("train"), dataset.info.modality, settings.encoder
    if setting == "auto":
        setting = DEFAULT_ENCODERS[modality] if _is_english(train.inputs) else MULTILINGUAL_ENCODER
    records = [resolve_encoder(name) for name in ([setting] if Path(setting).is_absolute() else setting.split("+"))]
    for record in records:
        if (encoder_modality := FAMILIES[record.family].modality) != modality:
            raise UserError(
                f"The encoder {record.name} takes {encoder_modality}, and these are {modality}. Set encoder=auto."
            )
    check_unfreeze(settings, records)
    size = settings.encoder_size or _choose_reduced_input_size(dataset.info)
    return tuple(record.model_copy(update={"size": size or record.size}) for record in records)


def _choose_reduced_input_size(info: DataInfo) -> int | None:
    """Return a smaller input size for small images or a large dataset, or None for the encoder's default."""
    if info.shape and not info.shrunk and max(info.shape) <= 64:
        return _SMALL_IMAGE_INPUT_SIZE
    return _LARGE_DATASET_INPUT_SIZE if info.shape and info.splits["train"].count > _LARGE_DATASET_IMAGE_COUNT else None


def check_unfreeze(settings: Settings, records: Sequence[EncoderRecord]) -> None:
    """Raise `UserError` if `settings.unfreeze` exceeds the first encoder's block count."""
    if records and settings.unfreeze > records[0].blocks:
        raise UserError(f"unfreeze cannot be {settings.unfreeze}: {records[0].name} has {records[0].blocks} blocks.")


def _is_english(inputs: Inputs) -> bool:
    """Return whether nearly all text in `inputs` is English, or there is none. English encoders ignore the rest."""
    texts = (text for column in inputs.strings for text in column[:: len(inputs) // 2_000 + 1].to_pylist())
    words = [word for text in texts for word in re.findall(r"[^\W\d_]+", text[:1_000].lower())]
    letters = "".join(words)
    is_ascii = len(letters.encode("ascii", "ignore")) >= 0.98 * len(letters)
    return is_ascii and sum(word in _ENGLISH_FUNCTION_WORDS for word in words) >= _MIN_ENGLISH_WORD_FRACTION * len(
        words
    )
