"""The metric values that a run records for each split."""

from traindeck.core.frozen_model import FrozenModel
from traindeck.targets.metric_definitions import METRICS_BY_TARGET, TargetType


class Metrics(FrozenModel):
    accuracy: float | None = None
    loss: float | None = None
    balanced_accuracy: float | None = None
    """The mean recall of the classes that occur."""
    f1: float | None = None
    """The mean over the classes that occur or are predicted."""
    auc: float | None = None
    """The mean area under the ROC curve of each class that occurs, against the rest."""
    calibration_error: float | None = None
    average_precision: float | None = None
    """Of the rarer of two classes, and otherwise the mean over the classes that occur."""
    micro_f1: float | None = None
    """Over all pairs of an example and a tag."""
    rmse: float | None = None
    mae: float | None = None
    r2: float | None = None
    interval_coverage: float | None = None
    """The fraction of the labels that lie inside their 90% interval."""

    def to_dict(self, target_type: TargetType) -> dict[str, float | None]:
        """Return the metrics of `target_type`, the default primary one first."""
        return {name: getattr(self, name) for name in METRICS_BY_TARGET[target_type]}
