"""Reads a run's examples for its encoders, from the original files if the import downscaled them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from traindeck.core import cache
from traindeck.core.digests import compute_digest
from traindeck.core.errors import UserError, describe_error
from traindeck.datasets.info import DataInfo
from traindeck.datasets.loading import load_dataset
from traindeck.datasets.split import ORIGINAL, Split
from traindeck.io.inputs import Inputs
from traindeck.modalities.registry import create_modality
from traindeck.recipes.downloads import fetch_weights

from ..learner import TrainingContext
from .backbones.backbone import Backbone, get_backbone_type


class EncoderInputs:
    def __init__(self, context: TrainingContext) -> None:
        self._context, self.is_downscaled = context, context.schema.shrunk
        self.modality = create_modality(context.schema).resize_to(context.encoders[0].size)
        self._backbones: dict[int, Backbone] = {}

    def load_backbone(self, encoder_index: int) -> Backbone:
        """Return the backbone of the encoder `encoder_index`, downloading and loading it on first use."""
        if encoder_index not in self._backbones:
            record = self._context.encoders[encoder_index]
            weights = fetch_weights(record, self._context.on_progress)
            self._backbones[encoder_index] = get_backbone_type(record)(weights, self._context.runtime.precision)
        return self._backbones[encoder_index]

    def compute_digests(self, split: Split) -> list[int]:
        """Return each example's key in the vector cache.

        Images that were not downscaled are keyed by their pixels, which depend on the import options.
        """
        if self.is_downscaled or not split.inputs.array.size:
            return list(split.digests.tolist())
        return [compute_digest(pixels.tobytes()) for pixels in split.inputs.array]

    def read(self, split: Split, indices: Sequence[int]) -> Inputs:
        """Return the examples `indices` of `split` at the encoder's resolution."""
        if not self.is_downscaled:
            return split.inputs[indices]
        return Inputs.concatenate([self._read_original(split, index) for index in indices])

    def _read_original(self, split: Split, index: int) -> Inputs:
        """Decode the original file of one example. Raise `UserError` if it is missing or has changed."""
        path = Path(split.details[ORIGINAL][index].as_py())
        try:
            if not path.is_file() and not (self._was_reimported and path.is_file()):
                raise UserError("it is gone")
            if compute_digest(content := path.read_bytes()) != split.digests[index]:
                raise UserError("it has changed since it was imported")
        except (OSError, UserError) as error:
            raise UserError(
                f"The encoder needs the original of {split.get_name(index) or path}, "
                f"but {describe_error(error)}: {path}. "
                "Put it back and resume, or train a new run on the data as it is now."
            ) from None
        return self.modality.read_file(content)

    @cached_property
    def _was_reimported(self) -> bool:
        """Import the data again on first access, which restores an archive's files after the cache was cleared."""
        assert isinstance(self._context.schema, DataInfo)
        with suppress(UserError):
            cache.pin_entry(load_dataset(self._context.schema.source, self._context.settings).directory)
            return True
        return False
