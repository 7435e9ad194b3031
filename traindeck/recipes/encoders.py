"""The catalog of supported pretrained encoders."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from traindeck.core.frozen_model import FrozenModel

CONFIG_FILE, TENSORS_FILE, TOKENIZER_FILE = "config.json", "model.safetensors", "tokenizer.json"

Pooling = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
"""The pooling modes of Sentence Transformers, in the order in which it concatenates them."""


@dataclass(frozen=True)
class EncoderFamily:
    """A transformer architecture. Its key is the config's `model_type`, and the name of its backbone module."""

    modality: str
    files: tuple[str, ...]
    default_input_size: int
    """The side length of an image, or the maximum token count of a text."""


FAMILIES = {
    "dinov2": EncoderFamily("pictures", (CONFIG_FILE, TENSORS_FILE), 224),
    "bert": EncoderFamily("texts", (CONFIG_FILE, TENSORS_FILE, TOKENIZER_FILE), 256),
}


class EncoderRecord(FrozenModel):
    """A set of weights and its preprocessing. A run stores the records that it used."""

    source: str
    """Its Hugging Face repository, or the user's directory."""
    family: str
    digest: str
    """The SHA-256 of the family's files, concatenated."""
    width: int
    blocks: int
    size: int
    """The side length of an image, or the maximum token count of a text."""
    prefix: str = ""
    """The string that it expects before each text."""
    pooling: tuple[Pooling, ...] = ("mean",)
    """How a text's tokens become one vector. The results of several modes are concatenated."""
    revision: str = ""
    licence: str = ""
    bytes: int = 0

    @property
    def name(self) -> str:
        return Path(self.source).name

    @property
    def vector_key(self) -> tuple[object, ...]:
        """Everything in this record that an example's vector depends on. Stored file names are derived from it."""
        return self.digest, self.size, self.prefix, *(self.pooling if self.pooling != ("mean",) else ())


_RECORDS = (
    EncoderRecord(
        source="facebook/dinov2-small",
        family="dinov2",
        digest="b9e5cdfff18d742eefc6b7ce302242475a8942468020e751042d80a5c7a28afe",
        width=384,
        blocks=12,
        size=224,
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
        licence="Apache-2.0",
        bytes=88_250_507,
    ),
    EncoderRecord(
        source="intfloat/e5-small-v2",
        family="bert",
        digest="9248b441a706089740541ac6ac2b7c9a7ea2388127425d2900081e840a18c309",
        width=384,
        blocks=12,
        size=256,
        revision="ffb93f3bd4047442299a41ebb6fa998a38507c52",
        licence="MIT",
        bytes=134_178_315,
        prefix="query: ",
    ),
    EncoderRecord(
        source="sentence-transformers/all-MiniLM-L6-v2",
        family="bert",
        digest="a81fd457f2af94d89208005c4f97bb9a7a8057318f684625c4618f63436f6377",
        width=384,
        blocks=6,
        size=256,
        revision="1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
        licence="Apache-2.0",
        bytes=91_335_235,
    ),
    EncoderRecord(
        source="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        family="bert",
        digest="956b91280b88124c3c43470acfffe3d92629a616a5a124a0200eccc6f8874a9e",
        width=384,
        blocks=12,
        size=128,
        revision="e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
        licence="Apache-2.0",
        bytes=479_723_763,
    ),
)
PUBLISHED_ENCODERS = {record.name: record for record in _RECORDS}

DEFAULT_ENCODERS = {"pictures": "dinov2-small", "texts": "e5-small-v2+all-MiniLM-L6-v2"}
"""The `encoder` setting for each modality. `+` concatenates the vectors of two encoders."""
MULTILINGUAL_ENCODER = "paraphrase-multilingual-MiniLM-L12-v2"


def find_published_encoder(digest: str) -> EncoderRecord | None:
    """Return the catalog's record with `digest`, or None. Only these are downloaded, whatever a run's record names."""
    return next((record for record in _RECORDS if record.digest == digest), None)


def parse_encoder_setting(value: str) -> str:
    """Normalize the `encoder` setting to `auto`, catalog names joined by `+`, or an absolute path.

    Raise `ValueError` if it is none of those.
    """
    by_alias = {alias.lower(): record.name for record in _RECORDS for alias in (record.name, record.source)}
    names = [by_alias.get(part.strip().lower(), "") for part in value.split("+")]
    if value == "auto" or all(names):
        return value if value == "auto" else "+".join(dict.fromkeys(names))
    path = Path(value).expanduser()
    if not (path.is_absolute() or path.exists()):
        raise ValueError(value)
    return str(path.absolute())
