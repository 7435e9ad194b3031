"""The contract of a target: what a model predicts, how it is trained for that, and how it is judged.

Other code asks the target, and never branches on its type. Three kinds of array pass through it:

- `labels`: class indices (n,), numbers (n,), or booleans (n, tags).
- `outputs`: a learner's raw (n, `output_count`) values: logits, or a standardized number.
- `scores`: what is stored and shown: probabilities (n, classes or tags), or (n, 3) values with their 90% interval.

A target predicts with NumPy alone. It imports SciPy only to fit a calibrator.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.errors import make_unknown_name_error
from traindeck.targets.calibrator import Calibrator
from traindeck.targets.metric_definitions import METRICS_BY_TARGET, Metric, TargetType
from traindeck.targets.threshold import Threshold

if TYPE_CHECKING:
    from traindeck.targets.predictions import Predictions

Objective = Literal["softmax", "sigmoid", "squared_error"]
"""The key into each backend's table of losses."""
Panel = Literal["confusion", "calibration", "decisions", "snapshots", "label_table", "scatter", "residuals"]
"""The key into each interface's table of views."""


@dataclass(frozen=True)
class Target(ABC):
    classes: tuple[str, ...] = ()
    """The names of the classes or tags. A number has none."""
    mean: float = 0.0
    scale: float = 1.0
    """The mean and standard deviation of a number in the train split, by which learners see it standardized."""

    type: ClassVar[TargetType]
    objective: ClassVar[Objective]
    panels: ClassVar[tuple[Panel, ...]]
    """The views that show its errors, the main one first."""
    error_noun: ClassVar[str] = "mistake"
    """What an example that `flag_errors` marks is called."""
    has_threshold_per_class: ClassVar[bool] = False
    """Whether each class is decided on its own, as tags are."""

    # Data

    @abstractmethod
    def describe(self) -> str:
        """Return what is predicted, such as "one of 3 classes"."""

    @abstractmethod
    def parse_label(self, value: object) -> Any:
        """Convert a label as a user types it, or as `format_label` wrote it, into one element of `labels`."""

    @abstractmethod
    def to_json_label(self, label: Any) -> str | float | list[str]:
        """Convert one element of `labels` into a class name, a number, or a list of tag names."""

    @abstractmethod
    def format_label(self, label: Any) -> str:
        """Return one label as non-empty text that `parse_label` reads back exactly. Marks store this."""

    def format_short_label(self, label: Any) -> str:
        """Return one label as a caption shows it, which for a number is rounded."""
        return self.format_label(label)

    @abstractmethod
    def get_strata(self, labels: Array) -> Array:
        """Return a small non-negative integer for each example, by which splits and folds are stratified."""

    @abstractmethod
    def count_labels(self, labels: Array) -> dict[str, int]:
        """Return the distribution of `labels`: the count of each class, tag, or range of numbers."""

    def resolve_class(self, name: object) -> int:
        """Return the index of the class or tag `name`, in any letter case if that is unambiguous."""
        matches = [class_name for class_name in self.classes if class_name.casefold() == str(name).casefold()]
        if str(name) not in self.classes and len(matches) != 1:
            raise make_unknown_name_error("class", str(name), self.classes)
        return self.classes.index(str(name) if str(name) in self.classes else matches[0])

    @abstractmethod
    def flag_class(self, labels: Array, class_index: int) -> Array:
        """Return whether each of `labels` is, or includes, the class or tag at `class_index`."""

    def reorder_labels(self, labels: Array, order: Array) -> Array:
        """Return `labels` for the classes or tags at the indices `order`, in that order."""
        return labels

    def get_slice_scopes(self, labels: Array) -> Array:
        """Return each example's class, if slices are also to be searched for within classes, or else zeros."""
        return np.zeros(len(labels), np.int64)

    # Training

    @property
    def output_count(self) -> int:
        return len(self.classes)

    @abstractmethod
    def encode_dense(self, labels: Array) -> Array:
        """Return the float32 (n, `output_count`) values to fit: one-hot, multi-hot, or the standardized number."""

    def bind_labels(self, labels: Array) -> Self:
        """Return this target with whatever it records of its train `labels`."""
        return self

    @abstractmethod
    def compute_sample_weights(self, labels: Array, train_labels: Array) -> Array:
        """Return float32 weights for `labels` that balance the classes of `train_labels`, and average 1 on those."""

    @abstractmethod
    def fit_calibrator(self, outputs: Array, labels: Array, weights: Array | None, *, calibrate: bool) -> Calibrator:
        """Fit on held-out `outputs`. Intervals and thresholds are always fitted, and probabilities if `calibrate`."""

    @abstractmethod
    def compute_scores(self, outputs: Array, calibrator: Calibrator) -> Array:
        """Convert `outputs` into scores. Each row depends only on its own outputs."""

    # Evaluation

    @property
    def metrics(self) -> dict[str, Metric]:
        return METRICS_BY_TARGET[self.type]

    def choose_default_metric(self, labels: Array) -> str:
        """Return the name of the primary metric for a dataset with these `labels`."""
        return next(iter(self.metrics))

    @abstractmethod
    def compute_metric(self, name: str, predictions: Predictions, weights: Array) -> Array:
        """Return the metric `name` for each row of the (resamples, n) `weights`, with NaN where it is undefined."""

    @abstractmethod
    def describe_baseline(self, labels: Array) -> tuple[str, str, float] | None:
        """Return a constant prediction in words, a metric's name and its value on `labels`, if that is informative."""

    @abstractmethod
    def decode_scores(self, scores: Array, thresholds: Array | None = None) -> Array:
        """Return the predicted labels. `thresholds` has each tag's decision threshold."""

    @abstractmethod
    def compute_losses(self, predictions: Predictions) -> Array:
        """Return each example's loss: its cross-entropy, or its absolute error."""

    @abstractmethod
    def flag_errors(self, predictions: Predictions) -> Array:
        """Return whether each example is wrong: in its class, in any tag, or by lying outside its interval."""

    def flag_slice_errors(self, predictions: Predictions) -> Array:
        """Return the errors whose rate the slice search tests."""
        return self.flag_errors(predictions)

    def describe_errors(self, predictions: Predictions, indices: Array) -> str:
        """Say how the examples at `indices` are typically wrong, such as "20% too low", or return an empty string."""
        return ""

    @abstractmethod
    def compute_uncertainty(self, scores: Array, thresholds: Array | None = None) -> Array:
        """Return a value for each example that is higher where the model is less sure."""

    @abstractmethod
    def compute_error_severity(self, predictions: Predictions) -> Array:
        """Return a value that is higher for a more confident error. Mistakes are listed by it."""

    @abstractmethod
    def compute_label_quality(self, predictions: Predictions) -> Array:
        """Return a value from 0 to 1 that is lower where the label is more likely wrong. Suspects are listed by it."""

    def count_class_outcomes(self, predictions: Predictions) -> tuple[Array, Array, Array]:
        """Return each class's or tag's number of true positives, of predictions, and of examples."""
        return np.empty(0, int), np.empty(0, int), np.empty(0, int)

    def get_label_probabilities(self, predictions: Predictions) -> Array | None:
        """Return the probability that the model gives to each example's label, or None for a number."""
        return None

    # Output

    @property
    def threshold_problem(self) -> str | None:
        """Why the user cannot set a decision threshold, or None if they can."""
        return None

    def predict_labels(self, scores: Array, calibrator: Calibrator, thresholds: Sequence[Threshold] = ()) -> Array:
        """Return the predicted labels of new examples, under the `thresholds` that the user has set."""
        return self.decode_scores(scores)

    @abstractmethod
    def build_output_columns(self, scores: Array, predicted: Array) -> dict[str, list[Any]]:
        """Return the JSON fields of a prediction, `predicted` first, each as a list with a value for each row."""


def average_defined(values: Array) -> Array:
    """Return the mean of each row without its NaNs, or NaN for a row that has no other value."""
    return np.asarray(np.nansum(values, axis=1) / (~np.isnan(values)).sum(axis=1))
