"""The metrics that a run can be judged by. Listing runs imports this, so it imports no numerical library."""

from dataclasses import dataclass
from typing import Literal

from traindeck.core.errors import make_unknown_name_error
from traindeck.core.formatting import format_number, format_percent

TargetType = Literal["multiclass", "multilabel", "regression"]


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    direction: Literal["min", "max"]
    is_percentage: bool = False
    can_rank: bool = True
    """False for a check, such as the coverage of an interval, where higher is not better."""

    @property
    def sign(self) -> int:
        """Multiplied by this, a better value is always a lower one."""
        return 1 if self.direction == "min" else -1

    def format_value(self, value: float | None) -> str:
        return format_percent(value) if self.is_percentage else format_number(value)

    def format_difference(self, difference: float) -> str:
        return (
            f"{100 * difference:+.2f} points"
            if self.is_percentage
            else ("+" if difference >= 0 else "") + format_number(difference)
        )


_SHARED_METRICS = (Metric("auc", "AUC", "max"), Metric("loss", "loss", "min"))
_F1 = Metric("f1", "F1", "max", is_percentage=True)
_AVERAGE_PRECISION = Metric("average_precision", "average precision", "max")
_METRIC_LISTS: dict[TargetType, tuple[Metric, ...]] = {
    "multiclass": (
        Metric("accuracy", "accuracy", "max", is_percentage=True),
        _AVERAGE_PRECISION,
        Metric("balanced_accuracy", "balanced accuracy", "max", is_percentage=True),
        _F1,
        *_SHARED_METRICS,
        Metric("calibration_error", "calibration error", "min", is_percentage=True),
    ),
    "multilabel": (
        _F1,
        Metric("micro_f1", "micro F1", "max", is_percentage=True),
        _AVERAGE_PRECISION,
        *_SHARED_METRICS,
    ),
    "regression": (
        Metric("rmse", "RMSE", "min"),
        Metric("mae", "MAE", "min"),
        Metric("r2", "R²", "max"),
        Metric("interval_coverage", "interval coverage", "max", is_percentage=True, can_rank=False),
    ),
}
METRICS_BY_TARGET = {key: {metric.name: metric for metric in metrics} for key, metrics in _METRIC_LISTS.items()}
"""Each target's metrics, the default primary one first."""
METRICS = {metric.name: metric for metrics in _METRIC_LISTS.values() for metric in metrics}


def get_metric(name: str, target_type: TargetType | None = None) -> Metric:
    """Return the metric `name`, in any letter case, by which runs of `target_type` or of any type can be ranked."""
    metrics = METRICS_BY_TARGET[target_type] if target_type else METRICS
    valid_names = [metric.name for metric in metrics.values() if metric.can_rank]
    if name.lower() not in valid_names:
        raise make_unknown_name_error(f"{target_type} metric" if target_type else "metric", name, valid_names)
    return metrics[name.lower()]
