"""The result of inferring a schema from a source's content."""

from dataclasses import dataclass, field
from typing import Any

from traindeck.core.arrays import Array
from traindeck.core.digests import Digests
from traindeck.core.errors import UserError
from traindeck.io.inputs import Inputs
from traindeck.io.messages import Skipped
from traindeck.modalities.options import DataOptions
from traindeck.modalities.schema import Schema


@dataclass(frozen=True)
class KeyColumn:
    """A column that groups or orders a table's rows."""

    name: str
    values: Array


@dataclass(frozen=True)
class InferredInputs:
    schema: Schema
    """The schema, without its classes."""
    inputs: Inputs
    digests: Digests
    """A digest of each example's inputs."""
    kept_indices: Array | None = None
    """The indices of the source's items that became examples, or None for all."""
    skipped: list[Skipped] = field(default_factory=list)
    ids: Digests | None = None
    """A digest of what identifies each example, if that is not its inputs: a row's `identity_columns`."""
    identity_columns: tuple[str, ...] = ()
    by_chance: Array | None = None
    """For each example, whether another could well have its id digest without being a copy."""
    repeated_texts: Digests | None = None
    """Groups of rows that share a text, with 0 for a row in none."""
    group: KeyColumn | None = None
    """Its values are digests, with 0 for a row in no group."""
    time: KeyColumn | None = None
    is_blank: Array | None = None
    """Marks the examples with no input. They are dropped after splitting, so the splits do not depend on the inputs."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """Arrow arrays of what is known of each example besides its inputs."""
    originals: list[str] | None = None
    """The paths of the original files, if the images were downscaled."""

    @property
    def id_digests(self) -> Digests:
        return self.digests if self.ids is None else self.ids


def require_modality(options: DataOptions, modality: str, description: str) -> None:
    """Raise `UserError` if the `modality` setting is not `modality`. `description` says what the data is."""
    if options.modality not in (None, modality):
        raise UserError(f"The setting modality is {options.modality}, but the data is {description}. Leave it out.")
