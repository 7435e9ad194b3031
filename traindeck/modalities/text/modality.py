"""The text modality: one passage for each example."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.errors import UserError, format_list
from traindeck.io.arrow_arrays import make_string_array
from traindeck.io.inputs import Inputs
from traindeck.io.messages import Warn, ignore_warning
from traindeck.io.tables.names import LABEL_NAMES, TEXT_NAMES, is_table_name
from traindeck.io.text_decoding import decode_text
from traindeck.modalities.base import TEXT_SETTINGS, FormField, Modality, Preprocessor, Preview, RecipeAdvice, Weighting
from traindeck.modalities.text.bag_of_words import BagOfWordsPreprocessor

if TYPE_CHECKING:
    from traindeck.io.tables.raw_table import RawTable
    from traindeck.modalities.analysis.duplicate_detector import DuplicateDetector
    from traindeck.modalities.analysis.slice_features import SliceFeature


class TextModality(Modality):
    preprocessor_type = BagOfWordsPreprocessor
    model_families = frozenset({"dense", "pretrained"})
    specific_settings = TEXT_SETTINGS
    statistics_description = "characters in a text"

    def describe(self) -> str:
        return "texts"

    def recommend_recipes(self) -> RecipeAdvice:
        reason = "a model that has already read much does best on texts"
        return RecipeAdvice("pretrained", reason, network="mlp", offline="tfidf")

    def may_encode_sparse(self) -> bool:
        return True

    def extract_texts(self, inputs: Inputs) -> list[str]:
        return list(inputs.strings[0].to_pylist())

    def are_paths(self, strings: Sequence[str]) -> bool:
        return False

    def is_example_file(self, name: str) -> bool:
        return not is_table_name(name)

    def read_file(self, content: bytes) -> Inputs:
        return Inputs.from_texts(make_string_array([decode_text(content)]))

    def read_table(self, table: RawTable, warn: Warn = ignore_warning) -> Inputs:
        """Read the stored text columns. With none stored, or with a single column, take the table's text column."""
        text_names = [column.name for column in self.schema.inputs]
        if not text_names or len(text_names) == len(table.columns) == 1:
            unlabeled_names = [name for name in table.columns if name.casefold() not in LABEL_NAMES]
            text_names = [name for name in unlabeled_names if name.casefold() in TEXT_NAMES] or unlabeled_names
            if len(text_names) != 1:
                raise UserError(
                    f"The model takes one column called text. {table.name} has: {format_list(table.columns)}."
                )
        return Inputs.from_texts(table.join_texts(text_names))

    def read_values(self, values: Any) -> Inputs:
        texts = [values] if isinstance(values, str) else np.asarray(values, object).ravel().tolist()
        return Inputs.from_texts(make_string_array(map(_convert_to_text, texts)))

    def build_form_fields(self, preprocessor: Preprocessor, example: Inputs) -> list[FormField]:
        return [FormField("text", "passage")]

    def read_form(self, form_values: Mapping[str, Any]) -> Inputs:
        return self.read_values(form_values["text"])

    def fit_preprocessor(self, inputs: Inputs, weighting: Weighting) -> tuple[Preprocessor, Any]:
        return BagOfWordsPreprocessor.fit(self.extract_texts(inputs), weighting, self.schema.tokeniser)

    def build_preview(self, inputs: Inputs, index: int, length: int, attributions: Array | None = None) -> Preview:
        return Preview(text=inputs.strings[0][index].as_py()[:length])

    def list_input_names(self, words: Sequence[str]) -> list[str]:
        return list(words)

    def collect_values(self, inputs: Inputs) -> tuple[Array, Array | None]:
        import pyarrow.compute as pc

        return pc.utf8_length(inputs.strings[0]).to_numpy(), None

    def compute_slice_features(self, inputs: Inputs) -> list[SliceFeature]:
        from traindeck.modalities.analysis.slice_features import make_text_features

        return make_text_features(inputs.strings[0])

    def make_duplicate_detector(self, parts: Sequence[Inputs]) -> DuplicateDetector:
        from traindeck.modalities.analysis.text_duplicates import TextDuplicateDetector

        return TextDuplicateDetector(parts)


def _convert_to_text(value: Any) -> str:
    """Return `value` as a string. A missing value becomes an empty one, as it does in a table."""
    if isinstance(value, str | bytes):
        return value.decode() if isinstance(value, bytes) else value
    return "" if value is None or str(value) in ("nan", "<NA>") else str(value)
