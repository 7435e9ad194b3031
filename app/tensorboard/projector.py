"""Finds the embeddings that TensorBoard's Projector shows: in files of tensors, and in TensorFlow's checkpoints."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import Any

from google.protobuf import text_format
from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig
from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.events.file_signature import FileSignature, get_file_signature
from traindeck.jobs import model_requests
from traindeck.runs.projector import PROJECTOR_CONFIG_FILE

_CHECKPOINT_STATE = "checkpoint"
_PLUGIN_ASSETS = "plugins/org_tensorflow_tensorboard_projector"


def get_signature(directory: Path) -> list[tuple[Path, FileSignature]]:
    """Return the signatures of the Projector config and checkpoint state in `directory`.

    It is empty if there are none.
    """
    signatures = []
    for name in (PROJECTOR_CONFIG_FILE, f"{_PLUGIN_ASSETS}/{PROJECTOR_CONFIG_FILE}", _CHECKPOINT_STATE):
        if (file := directory / name).is_file():
            with suppress(OSError):
                signatures.append((file, get_file_signature(file)))
    return signatures


def read_config(directory: Path, logdir: Path) -> tuple[Any, Path] | None:
    """Return the `ProjectorConfig` of `directory` and its path, or None if it names no tensor file and no checkpoint.

    Logs are often moved after they were written, so a path that is missing is looked up by its last component.
    """
    config_path = directory / _PLUGIN_ASSETS / PROJECTOR_CONFIG_FILE
    if not config_path.is_file():
        config_path = directory / PROJECTOR_CONFIG_FILE
    config = ProjectorConfig()
    with suppress(FileNotFoundError):
        try:
            text_format.Parse(config_path.read_bytes(), config)
        except (text_format.ParseError, UnicodeDecodeError) as error:
            logging.getLogger(__name__).warning("Cannot read %s: %s", config_path, error)
            return None
    for embedding in config.embeddings:
        embedding.tensor_name = embedding.tensor_name or PureWindowsPath(embedding.tensor_path).name
        for message, field in ((embedding, "metadata_path"), (embedding.sprite, "image_path")):
            if (path := getattr(message, field)) and (file := _find_file(path, "", config_path.parent, directory)):
                setattr(message, field, str(file))
    checkpoints = _find_checkpoints(config.model_checkpoint_path, directory, logdir, search_parent=config_path.exists())
    config.model_checkpoint_path = str(next(checkpoints, ""))
    if not config.model_checkpoint_path:
        embeddings = [embedding for embedding in config.embeddings if embedding.tensor_path]
        config = ProjectorConfig(embeddings=embeddings)
    return (config, config_path) if config.model_checkpoint_path or config.embeddings else None


def _find_checkpoints(configured_path: str, directory: Path, logdir: Path, *, search_parent: bool) -> Iterator[Path]:
    """Yield the prefixes of existing checkpoints: the configured one, and then the latest."""
    for parent in (directory, directory.parent) if search_parent else (directory,):
        paths = [configured_path] if configured_path else []
        with suppress(OSError):
            state = (parent / _CHECKPOINT_STATE).read_text("utf-8", errors="replace")
            paths += re.findall(r'(?m)^model_checkpoint_path: "(.+)"', state)
        for path in paths:
            for suffix in (".index", ""):  # TensorFlow's first format is one file, with no suffix
                if file := _find_file(path, suffix, parent, directory if parent == directory else logdir):
                    yield file.with_name(file.name.removesuffix(suffix))


def _find_file(path: str, suffix: str, directory: Path, root: Path) -> Path | None:
    """Return the file `path + suffix` below `root`, trying ever shorter endings of `path` from `directory`."""
    parts = PureWindowsPath(path + suffix).parts
    for candidate in (
        directory / (path + suffix),
        *(directory.joinpath(*parts[start:]) for start in range(1, len(parts))),
    ):
        if candidate.is_file() and candidate.resolve().is_relative_to(root.resolve()):
            return candidate
    return None


class CheckpointReader:
    """The part of `tf.train.CheckpointReader` that the Projector uses. TensorFlow runs in a trainer process."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        index_file = Path(f"{prefix}.index")
        try:
            self._shapes = _list_matrices(prefix, get_file_signature(index_file if index_file.exists() else prefix))
        except (UserError, OSError) as error:
            logging.getLogger(__name__).error("The Projector cannot show %s. %s", prefix, error)
            self._shapes = {}

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return self._shapes

    def has_tensor(self, name: str) -> bool:
        return name in self._shapes

    def get_tensor(self, name: str) -> Array:
        matrix: Array = model_requests.send_request("read_checkpoint_matrix", prefix=self._prefix, name=name)
        return matrix


@lru_cache(maxsize=256)
def _list_matrices(prefix: str, _stamp: FileSignature) -> dict[str, list[int]]:
    shapes: dict[str, list[int]] = model_requests.send_request("list_checkpoint_matrices", prefix=prefix)
    return shapes
