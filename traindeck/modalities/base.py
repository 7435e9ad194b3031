"""The interfaces `Modality` and `Preprocessor`. Other code calls these, and never branches on the modality."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.frozen_model import FrozenModel
from traindeck.io.inputs import Inputs
from traindeck.io.messages import Warn, ignore_warning
from traindeck.modalities.schema import Schema

if TYPE_CHECKING:
    from traindeck.io.tables.raw_table import RawTable
    from traindeck.modalities.analysis.duplicate_detector import DuplicateDetector
    from traindeck.modalities.analysis.slice_features import SliceFeature

Weighting = Literal["counts", "tfidf"]
ModelFamily = Literal["dense", "convolutional", "trees", "pretrained"]
MIN_CONCLUSIVE_ROW_COUNT = 20
"""From this many rows, a column that disagrees with training throughout is an error, and not a warning."""
IMAGE_SETTINGS = frozenset({"image_size", "pixel_range", "augmentation", "mirror", "hardest", "filters"})
TEXT_SETTINGS = frozenset({"words"})
MODALITY_SPECIFIC_SETTINGS = IMAGE_SETTINGS | TEXT_SETTINGS


class Preprocessor(FrozenModel, ABC):
    """Converts examples to a model's input. It is fitted on the train split alone, and saved beside the model."""

    @abstractmethod
    def encode(self, inputs: Inputs) -> Any:
        """Return a float32 array or a sparse matrix, with a row for each example."""

    def encode_compact(self, inputs: Inputs) -> Any:
        """Return the form in which a trainer holds a whole split. In a uint8 result, 255 stands for 1."""
        return self.encode(inputs)

    def flag_recognized(self, inputs: Inputs) -> Array:
        """Return whether each example has any feature that was seen in training."""
        return np.ones(len(inputs), bool)

    def aggregate_attributions(self, feature_indices: Array, attributions: Array) -> tuple[Array, list[str]]:
        """Map the `attributions` of encoded features to pixels, words or columns. Also return the words, if any."""
        return attributions, []


@dataclass(frozen=True)
class Preview:
    """An example as it is displayed: an image or a text."""

    image: Array | None = None
    text: str | None = None


@dataclass(frozen=True)
class FormField:
    """One field of the form in which a user enters an example."""

    name: str
    kind: Literal["picture", "drawing", "passage", "line", "number", "choice"]
    initial_value: str = ""
    choices: Sequence[str] = ()


@dataclass(frozen=True)
class UnfamiliarCells:
    """The cells of one column that are unlike any in training."""

    column: str
    kind: Literal["unknown", "blank", "out_of_range"]
    row_count: int
    examples: list[str] = field(default_factory=list)
    known_examples: list[str] = field(default_factory=list)
    is_whole_column: bool = False
    """No value is known, which chance does not explain."""


class ImportDecision(NamedTuple):
    """Something that import inferred, for display."""

    about: str
    decided: str
    setting: str
    """The setting that overrides it."""


class RecipeAdvice(NamedTuple):
    """The names of the built-in recipes that suit some examples."""

    best: str
    reason: str
    """Why `best` suits them, for display."""
    network: str
    """The recipe whose settings suit a network that the user names."""
    offline: str
    """The best recipe that needs no download."""


class Modality(ABC):
    """Reads, previews and analyzes the examples of one kind, according to a schema."""

    preprocessor_type: ClassVar[type[Preprocessor]]
    model_families: ClassVar[frozenset[ModelFamily]] = frozenset()
    """The families of models that can train on these examples."""
    specific_settings: ClassVar[frozenset[str]] = frozenset()
    """The members of `MODALITY_SPECIFIC_SETTINGS` that apply to these examples."""
    input_bit_depth: ClassVar[int] = 32
    """The precision of the encoded inputs. bfloat16 represents 8 bits without loss."""
    previews_per_class: ClassVar[int] = 1
    """The number of previews that fit in one row of a page."""
    statistics_description: ClassVar[str] = ""
    """What the numbers from `collect_values` are."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @abstractmethod
    def describe(self) -> str:
        """Return a plural noun phrase for the examples, such as `rows of 5 columns`."""

    def list_decisions(self) -> list[ImportDecision]:
        """Return what import inferred about the examples."""
        return [ImportDecision("examples", self.describe(), "modality")]

    def uses_setting(self, name: str) -> bool:
        """Return False if the setting `name` applies only to other modalities."""
        return name in self.specific_settings or name not in MODALITY_SPECIFIC_SETTINGS

    @abstractmethod
    def recommend_recipes(self) -> RecipeAdvice:
        """Return the built-in recipes that suit these examples."""

    def list_feature_columns(self) -> list[str]:
        """Return the input columns that are each a feature of their own, and not parts of one image or text."""
        return []

    def may_encode_sparse(self) -> bool:
        """Return whether the fitted preprocessor's `encode` may return a sparse matrix."""
        return False

    def extract_texts(self, inputs: Inputs) -> list[str] | None:
        """Return each example of `inputs` as one text, or None if the examples are not texts."""
        return None

    def are_paths(self, strings: Sequence[str]) -> bool:
        """Return whether `strings`, given in Python, are paths, and not values for `read_values`."""
        return True

    @abstractmethod
    def is_example_file(self, name: str) -> bool:
        """Return whether a file called `name` is one example. Any other file is a table of examples."""

    @abstractmethod
    def read_file(self, content: bytes) -> Inputs:
        """Parse the `content` of a file as one example."""

    def describe_unread_part(self, content: bytes) -> str | None:
        """Return what `read_file` leaves out of a file, if anything."""
        return None

    def find_unfamiliar_cells(
        self, inputs: Inputs, load_preprocessor: Callable[[], Preprocessor]
    ) -> list[UnfamiliarCells]:
        """Compare `inputs` with what the preprocessor was fitted on."""
        return []

    @abstractmethod
    def read_table(self, table: RawTable, warn: Warn = ignore_warning) -> Inputs:
        """Parse each row of `table` as one example, by the stored schema."""

    @abstractmethod
    def read_values(self, values: Any) -> Inputs:
        """Parse Python objects as one or many examples."""

    @abstractmethod
    def build_form_fields(self, preprocessor: Preprocessor, example: Inputs) -> list[FormField]:
        """Return the fields of a form for one example, prefilled from `example` where that helps."""

    @abstractmethod
    def read_form(self, form_values: Mapping[str, Any]) -> Inputs:
        """Parse a form's values, by field name, as one example. An image or a drawing is the content of a file."""

    @abstractmethod
    def fit_preprocessor(self, inputs: Inputs, weighting: Weighting) -> tuple[Preprocessor, Any]:
        """Fit a preprocessor on the train split's `inputs`. Return it, and those inputs in their compact form."""

    def make_identity_preprocessor(self) -> Preprocessor | None:
        """Return a preprocessor that restores examples as a script's own model received them, or None if unknown."""
        return None

    @abstractmethod
    def build_preview(self, inputs: Inputs, index: int, length: int, attributions: Array | None = None) -> Preview:
        """Return the example at `index` for display, in about `length` characters, the largest `attributions` first."""

    def resize_to(self, size: int) -> Modality:
        """Return this modality for a model that reads the original images at `size` pixels."""
        return self

    def encode_thumbnail(self, inputs: Inputs, index: int) -> bytes:
        """Return the example at `index` as a small file that `read_file` accepts. Only downscaled images need one."""
        return b""

    @abstractmethod
    def list_input_names(self, words: Sequence[str]) -> list[str]:
        """Return a name for each attribution: of a pixel, of one of `words`, or of a column."""

    def build_heatmap(self, attributions: Array) -> Array | None:
        """Return `attributions` as a (height, width) overlay for the preview's image, or None if it has no image."""
        return None

    @abstractmethod
    def collect_values(self, inputs: Inputs) -> tuple[Array, Array | None]:
        """Return the numbers that a split's statistics summarize, and their counts, or None if each counts once."""

    def compute_slice_features(self, inputs: Inputs) -> list[SliceFeature]:
        """Return the features by which `inputs` can be sliced."""
        return []

    def make_duplicate_detector(self, parts: Sequence[Inputs]) -> DuplicateDetector | None:
        """Return a duplicate detector for the concatenation of `parts`, or None."""
        return None

    def permute_columns(self, inputs: Inputs, order: Array) -> dict[str, Inputs]:
        """Return, for each input column, a copy of `inputs` with only that column permuted by `order`."""
        return {}
