"""The trained parts of a `pretrained` run, stored as one safetensors file without the frozen encoders' weights."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.core.files import write_atomic
from traindeck.recipes.encoders import EncoderRecord
from traindeck.targets.target import Objective

from .head import Head
from .ngrams import NgramVectorizer

MODEL_FILE = "model.safetensors"
_HEAD_FIELDS = {"middle": "mean_vector"} | {name: name for name in ("landmarks", "weights", "ngram_weights", "biases")}
"""The field of `Head` for each stored tensor name."""
_TUNED_PREFIX = "tuned/"


@dataclass(frozen=True)
class PretrainedModel:
    encoders: tuple[EncoderRecord, ...]
    precision: str
    head: Head
    ngrams: NgramVectorizer | None
    unfrozen: int = 0
    tuned: Mapping[str, Array] = field(default_factory=dict)
    """The tensors of the first encoder's last `unfrozen` blocks, and of their output layer."""
    temperature: float = 1.0
    """Divides the outputs, if the file has one. A run's calibrator applies after it."""

    def combine_outputs(self, head_outputs: Any, tuned_outputs: Any = None) -> Array:
        """Return the model's raw outputs: `head_outputs`, averaged with `tuned_outputs` if given."""
        outputs = head_outputs if tuned_outputs is None else (head_outputs + tuned_outputs) / 2
        return np.asarray(outputs) / self.temperature

    def save(self, directory: Path) -> None:
        tensors = {f"head/{name}": getattr(self.head, attribute) for name, attribute in _HEAD_FIELDS.items()}
        tensors |= {f"ngrams/{name}": array for name, array in (vars(self.ngrams) if self.ngrams else {}).items()}
        tensors |= {_TUNED_PREFIX + name: array for name, array in self.tuned.items()}
        metadata = {name: getattr(self, name) for name in ("precision", "unfrozen")}
        metadata["encoders"] = [record.model_dump() for record in self.encoders]
        contiguous = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
        write_atomic(directory / MODEL_FILE, save(contiguous, {"traindeck": json.dumps(metadata)}))

    @classmethod
    def load(cls, directory: Path, objective: Objective) -> Self:
        try:
            with safe_open(directory / MODEL_FILE, "numpy") as file:
                metadata = json.loads(file.metadata()["traindeck"])
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            encoders = tuple(map(EncoderRecord.model_validate, metadata.pop("encoders")))
            head = Head(
                objective,
                width=encoders[0].width,
                **{_HEAD_FIELDS[name]: tensors[f"head/{name}"] for name in _HEAD_FIELDS},
            )
            ngrams = (
                NgramVectorizer(tensors["ngrams/hashes"], tensors["ngrams/idf"]) if "ngrams/idf" in tensors else None
            )
            tuned = {
                name.removeprefix(_TUNED_PREFIX): array
                for name, array in tensors.items()
                if name.startswith(_TUNED_PREFIX)
            }
            return cls(encoders, head=head, ngrams=ngrams, tuned=tuned, **metadata)
        except (SafetensorError, OSError, ValueError, LookupError, TypeError) as error:
            raise UserError(
                f"{directory / MODEL_FILE} is damaged ({error}). Train the run again to replace it."
            ) from None
