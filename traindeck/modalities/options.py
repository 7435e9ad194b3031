"""The settings that describe data. Each overrides something that import would otherwise infer."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from traindeck.core.options import Fraction, Names, Options, Seed
from traindeck.modalities.registry import MODALITY_NAMES
from traindeck.modalities.schema import ColumnKind, DateOrder, DecimalMark
from traindeck.targets.metric_definitions import TargetType

if TYPE_CHECKING:
    from traindeck.targets.labels.source_labels import LabelSettings

COLUMN_KINDS: tuple[str, ...] = get_args(ColumnKind)


def _split_bounds(value: Any) -> Any:
    """Split a string such as `0,255` or `[0 255]` into its parts. Return any other value unchanged."""
    return re.split(r"[,:\s]+", value.strip("[]() ")) if isinstance(value, str) else value


def _require_increasing(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError(bounds)
    return bounds


def _normalize_column_kinds(pairs: tuple[str, ...]) -> tuple[str, ...]:
    """Validate `NAME:KIND` pairs, and return them without spaces and with lowercase kinds."""
    split = [(name.strip(), kind.strip().lower()) for name, _, kind in (pair.rpartition(":") for pair in pairs)]
    if not all(name and kind in COLUMN_KINDS for name, kind in split):
        raise ValueError(pairs)
    return tuple(map(":".join, split))


def _normalize_column_setting(value: Any) -> Any:
    """Return `auto` or `none` in lowercase, `auto` for an empty value, and a column name unchanged."""
    word = str(value).lower()
    return (word or "auto") if word in ("", "auto", "none") else value


PixelRange = Annotated[tuple[float, float], BeforeValidator(_split_bounds), AfterValidator(_require_increasing)]


class DataOptions(Options):
    classes: Names = Field(
        (),
        description="Keep only these classes or tags. For news, the default is 3 newsgroups, and 'all' selects 20.",
    )
    modality: Literal[MODALITY_NAMES] | None = Field(  # type: ignore[valid-type]
        None,
        description="The type of the examples. By default, inferred from their files, shape or columns.",
    )
    sheet: str | None = Field(
        None,
        description="The worksheet to read from a workbook. By default, the one that has the label column.",
    )
    label_column: str | None = Field(None, description="The column of a table that holds the labels.")
    target_type: TargetType | None = Field(
        None, description="What is predicted: one class, any set of tags, or a number. By default, inferred."
    )
    label_columns: Names = Field((), description="For tags: the columns of a table that hold 0 or 1, one for each tag.")
    label_separator: Annotated[str, Field(min_length=1)] | None = Field(
        None,
        title="text, space or none",
        description="For tags: the text between the names in a label. By default a semicolon, a bar or a comma.",
    )
    input_columns: Names = Field(
        (),
        description="The model's input columns, or -NAME to exclude one. By default, all usable columns.",
    )
    column_kinds: Annotated[Names, AfterValidator(_normalize_column_kinds)] = Field(
        (),
        title=f"NAME:KIND pairs separated by commas, where KIND is {', '.join(COLUMN_KINDS)}",
        description="Overrides the inferred kind of the named columns.",
    )
    group_column: Annotated[str, BeforeValidator(_normalize_column_setting)] = Field(
        "auto",
        title="a column, auto or none",
        description="Rows with the same value in this column stay in one split. auto detects a repeated id column.",
    )
    time_column: Annotated[str, BeforeValidator(_normalize_column_setting)] = Field(
        "auto",
        title="a column, auto or none",
        description="Hold out the latest rows by this column. auto detects a column of event times.",
    )
    decimal: DecimalMark | None = Field(
        None,
        description="A table's decimal mark. Required if numbers such as 1,234 are ambiguous.",
    )
    date_order: DateOrder | None = Field(
        None,
        description="A table's order of date fields. Required if dates such as 01/02/2026 are ambiguous.",
    )
    image_size: Annotated[int, Field(ge=4, le=512)] | None = Field(
        None,
        description="Resize images to fit a square of this size. By default, small images of one size keep it.",
    )
    pixel_range: PixelRange | None = Field(
        None,
        title="LOW,HIGH, or none",
        description="The values of black and white in arrays and in images of over 8 bits. By default, inferred.",
    )
    validation_fraction: Annotated[float, Field(gt=0, lt=1)] | None = Field(
        None,
        description="The fraction held out if the data has no validation split. By default 0.15, up to 5,000 examples.",
    )
    test_fraction: Fraction | None = Field(
        None,
        description="The fraction held out if the data has no test split. By default 0.15, up to 10,000 examples.",
    )
    split_seed: Seed = Field(
        0,
        description="The seed of the splits and folds. It is separate from seed, so that runs share their splits.",
    )

    @property
    def label_settings(self) -> LabelSettings:
        from traindeck.targets.labels.source_labels import LabelSettings  # settings must not load NumPy

        separator = " " if self.label_separator == "space" else self.label_separator
        return LabelSettings(self.target_type, separator, self.decimal)

    @classmethod
    def normalize_value(cls, key: str, value: Any) -> Any:
        if key == "label_separator" and value == " ":  # a blank value would otherwise mean none
            return "space"
        return super().normalize_value(key, value)

    def to_data_options(self) -> DataOptions:
        """Return only the `DataOptions` fields of a subclass's instance."""
        return DataOptions(**self.model_dump(include=set(DataOptions.model_fields)))


class ImportOptions(DataOptions):
    """The settings, and what the log directory has recorded of the dataset."""

    identity_columns: tuple[str, ...] = ()
    """The columns that make a row's id, by their normalized names. By default, all that describe the row."""
