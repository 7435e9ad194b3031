"""The schema of a dataset. Import infers it once, the run stores it, and later inputs are validated against it."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Literal, Self

from traindeck.core.errors import UserError, format_list
from traindeck.core.frozen_model import FrozenModel
from traindeck.targets.metric_definitions import TargetType

if TYPE_CHECKING:
    from traindeck.targets.target import Target
from traindeck.io.date_formats import DateOrder as DateOrder
from traindeck.io.decimal_marks import DecimalMark as DecimalMark
from traindeck.io.numeric_times import TimeUnit

ColumnKind = Literal["label", "number", "category", "date", "text", "picture", "split", "group", "ignored"]
Tokenizer = Literal["spaces", "scripts"]
INPUT_KINDS = ("number", "category", "date", "text", "picture")
MAX_LISTED_LABELS = 20
SETTING_REASONS = ("set by column_kinds", "left out by input_columns")
"""The reasons for ignoring a column that come from a setting, and so are not reported to the user."""


class AmbiguousLabelError(UserError):
    """The label column is ambiguous. A page can offer `candidates` as a choice."""

    def __init__(self, candidates: Collection[str], columns: Collection[str]) -> None:
        super().__init__(
            "It is unclear which column holds the labels. "
            f"Give it with label_column, from: {format_list(candidates, MAX_LISTED_LABELS)}."
        )
        self.candidates, self.columns = list(candidates), list(columns)


class Column(FrozenModel):
    name: str
    kind: ColumnKind
    reason: str | None = None
    """Why the column is ignored."""
    row_id: bool = False
    is_event_time: bool = False
    """It says when each row happened, so its absolute value is no input. It may be of any kind."""
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    """How its cells were written. Later inputs are parsed in the same way."""
    century_start: int | None = None
    """The first of the 100 years that two-digit years stand for. By default, 50 years ago."""
    time_unit: TimeUnit | None = None
    """Of durations, or of Unix timestamps whose magnitude does not show it."""
    placeholders: tuple[str, ...] = ()
    """The cells that stood for a missing number or date, besides the usual NA words."""
    literal_values: tuple[str, ...] = ()
    """The NA words, such as `None`, that are categories of their own in this column."""
    display_format: str | None = None
    """A `strftime` format for dates, or a template such as `${}` for numbers."""


class Schema(FrozenModel):
    modality: str
    target_type: TargetType = "multiclass"
    classes: tuple[str, ...] = ()
    """The names of the classes or tags."""
    label_mean: float = 0.0
    label_scale: float = 1.0
    """The mean and standard deviation of a numeric label in the train split."""
    spellings: dict[str, str] = {}
    """The class of each label that a held-out split spells otherwise."""
    shape: tuple[int, ...] = ()
    """The shape of one example: an image's (height, width, channels), or that of a row from an array."""
    columns: tuple[Column, ...] = ()
    positional: bool = False
    """The columns came without names, so later inputs are matched by their order."""
    decimal: DecimalMark | None = None
    """The decimal mark that the `decimal` setting gave."""
    tokeniser: Tokenizer = "scripts"
    """`spaces` splits only at spaces. `scripts` also handles scripts without spaces, and combining marks."""
    pixel_type: Literal["bytes", "integers", "floats", "unrecorded"] = "bytes"
    """What the training pixels were. With `unrecorded`, the range of each new image is guessed from its values."""
    pixel_range: tuple[float, float] = (0, 255)
    """The black and white levels of arrays, and of images with over 8 bits a channel."""
    fit: Literal["whole", "digit", "unknown"] = "whole"
    """How an image is resized: letterboxed, as MNIST's digits were, or in a way that only its script knows."""
    shrunk: bool = False
    """The images were downscaled from larger files, which a pretrained encoder reads instead."""
    rounded: bool = True
    """The model saw pixels rounded to 8 bits. One from the user's own script saw them as they were."""

    def get_columns(self, *kinds: str) -> list[Column]:
        """Return the columns of the given `kinds`, in the table's order."""
        return [column for column in self.columns if column.kind in kinds]

    @property
    def target(self) -> Target:
        from traindeck.targets.registry import TARGETS  # listing runs reads schemas, and must not load NumPy

        return TARGETS[self.target_type](self.classes, self.label_mean, self.label_scale)

    def with_target(self, target: Target) -> Self:
        """Return a copy that stores `target`."""
        fields = {"target_type": target.type, "classes": target.classes}
        return self.model_copy(update=fields | {"label_mean": target.mean, "label_scale": target.scale})

    @property
    def inputs(self) -> list[Column]:
        return self.get_columns(*INPUT_KINDS)

    @property
    def label_columns(self) -> list[str]:
        """The table's one label column, or its 0/1 column for each tag."""
        return [column.name for column in self.get_columns("label")]

    @property
    def label_column(self) -> str | None:
        return self.label_columns[0] if len(self.label_columns) == 1 else None
