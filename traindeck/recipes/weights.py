"""Identifies and validates an encoder's files in a directory."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, get_args

from traindeck.core.errors import UserError, describe_error, format_list
from traindeck.recipes.encoders import (
    CONFIG_FILE,
    FAMILIES,
    PUBLISHED_ENCODERS,
    TENSORS_FILE,
    EncoderRecord,
    Pooling,
    find_published_encoder,
)

_REQUIRED_CONFIG_KEYS = ("hidden_size", "num_attention_heads", "num_hidden_layers", "layer_norm_eps")
_SUPPORTED_CONFIG_VALUES = {
    "hidden_act": "gelu",
    "use_swiglu_ffn": False,
    "position_embedding_type": "absolute",
    "num_channels": 3,
}
"""The only values that the shared transformer block implements."""
_POOLING_FILE = "1_Pooling/config.json"
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


@dataclass(frozen=True)
class EncoderWeights:
    """A directory whose files have the digest of `record`."""

    record: EncoderRecord
    directory: Path

    @property
    def files(self) -> list[Path]:
        return [self.directory / name for name in FAMILIES[self.record.family].files]

    @cached_property
    def config(self) -> dict[str, Any]:
        return _read_config(self.directory)


def resolve_encoder(encoder: str) -> EncoderRecord:
    """Return the record of a catalog name or a directory.

    A directory that holds a published encoder's files gets that encoder's preprocessing.
    """
    if encoder in PUBLISHED_ENCODERS:
        return PUBLISHED_ENCODERS[encoder]
    from safetensors import SafetensorError, safe_open

    config = _read_config(directory := Path(encoder))
    family_name, family = config["model_type"], FAMILIES[config["model_type"]]
    if missing := [file for file in family.files if not (directory / file).is_file()]:
        raise UserError(
            f"The encoder's directory {directory} lacks {format_list(missing)}. Weights must be in safetensors."
        )
    try:
        with safe_open(directory / TENSORS_FILE, "numpy"):
            digest = _compute_directory_digest(directory, family_name)
    except SafetensorError as error:
        raise UserError(f"{directory / TENSORS_FILE} is damaged ({error}). Download it again.") from None
    pooling = _read_pooling(directory)
    if published_record := find_published_encoder(digest):
        return published_record.model_copy(update={"source": encoder, "pooling": pooling})
    shape = {"width": config["hidden_size"], "blocks": config["num_hidden_layers"]}
    return EncoderRecord(
        source=encoder, family=family_name, digest=digest, size=family.default_input_size, pooling=pooling, **shape
    )


def _read_pooling(directory: Path) -> tuple[Pooling, ...]:
    """Return the modes in a Sentence Transformers pooling config, or mean pooling if `directory` has none."""
    path = directory / _POOLING_FILE
    if not path.exists():
        return ("mean",)
    try:
        config = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"{path} cannot be read ({describe_error(error)}). Copy the model's directory again.") from None
    requested = config.get("pooling_mode") or [mode for flag, mode in _POOLING_FLAGS.items() if config.get(flag)]
    modes = requested if isinstance(requested, list) else [requested]
    if not modes or any(mode not in get_args(Pooling) for mode in modes):
        raise UserError(f"{path} must ask for pooling modes among {format_list(get_args(Pooling))}, got {modes}.")
    return tuple(modes)


def _read_config(directory: Path) -> dict[str, Any]:
    """Read and validate the model config in `directory`."""
    try:
        config = dict(json.loads((directory / CONFIG_FILE).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(
            f"The encoder's directory {directory} has no {CONFIG_FILE} that can be read ({describe_error(error)}). "
            f"Give a model's directory as Hugging Face has it, or one of: {format_list(PUBLISHED_ENCODERS)}."
        ) from None
    if str(config.get("model_type")) not in FAMILIES:
        raise UserError(
            f"{directory} holds a model of type {config.get('model_type')}. These work: {format_list(FAMILIES)}."
        )
    if unsupported := [
        f"{key}={config[key]}"
        for key, supported_value in _SUPPORTED_CONFIG_VALUES.items()
        if config.get(key, supported_value) != supported_value
    ]:
        raise UserError(
            f"{directory} holds a model with {format_list(unsupported)}, "
            "which Traindeck cannot run. Use another encoder."
        )
    if missing := [key for key in _REQUIRED_CONFIG_KEYS if not isinstance(config.get(key), int | float)]:
        raise UserError(
            f"{directory / CONFIG_FILE} does not give {format_list(missing)}. Copy the model's directory again."
        )
    return config


def _compute_directory_digest(directory: Path, family: str) -> str:
    """Return the SHA-256 of the files of `family` in `directory`."""
    files = [directory / name for name in FAMILIES[family].files]
    return _compute_files_digest(
        tuple((file, status.st_size, status.st_ctime_ns) for file in files for status in [file.stat()])
    )


@lru_cache(maxsize=16)
def _compute_files_digest(file_signatures: tuple[tuple[Path, int, int], ...]) -> str:
    """Hash the files in `file_signatures`, whose sizes and change times are part of the cache key."""
    digest = hashlib.sha256()
    for path, *_ in file_signatures:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def find_weights_in(directory: Path, record: EncoderRecord) -> EncoderWeights | None:
    """Return the weights in `directory` if their digest is that of `record`, and otherwise None."""
    with suppress(OSError):
        if _compute_directory_digest(directory, record.family) == record.digest:
            return EncoderWeights(record, directory)
    return None
