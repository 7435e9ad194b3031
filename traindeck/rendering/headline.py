"""The statistics at the top of a run's page, report and `show` output."""

from typing import NamedTuple

from traindeck.core.formatting import format_duration, format_number, format_percent
from traindeck.datasets.info import CROSS_VALIDATION
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.targets.classification_report import compute_accuracy_interval
from traindeck.targets.metric_definitions import METRICS, METRICS_BY_TARGET
from traindeck.targets.metric_values import Metrics
from traindeck.targets.predictions import Predictions


class Statistic(NamedTuple):
    """One formatted number, with its label and a line of detail."""

    label: str
    value: str
    detail: str = ""


def format_split(split: str) -> str:
    """Return the name of `split` as pages show it."""
    return split.replace("_", "-") if split == CROSS_VALIDATION else split


def describe_accuracy_interval(predictions: Predictions) -> str:
    return "95%: {} to {}".format(*map(format_percent, compute_accuracy_interval(predictions)))


def build_baseline_statistics(predictions: Predictions) -> list[Statistic]:
    """Return what a constant prediction scores, with the balanced accuracy or the intervals' coverage.

    The list is empty for classes that are about even.
    """
    target = predictions.target
    if (baseline := target.describe_baseline(predictions.labels)) is None:
        return []
    description, name, value = baseline
    if "balanced_accuracy" in target.metrics:
        balanced_accuracy, auc = map(predictions.compute_metric, ("balanced_accuracy", "auc"))
        return [
            Statistic("balanced accuracy", format_percent(balanced_accuracy), f"AUC {format_number(auc)}"),
            Statistic("commonest class", format_percent(value), "always naming it scores this"),
        ]
    checks = [
        Statistic(metric.title, metric.format_value(predictions.compute_metric(metric.name)), "it aims at 90%")
        for metric in target.metrics.values()
        if not metric.can_rank
    ]
    return [Statistic(f"baseline {METRICS[name].title}", METRICS[name].format_value(value), description), *checks]


def format_other_metrics(run: RunSnapshot, metrics: Metrics, max_count: int) -> list[str]:
    """Return texts such as "MAE 14,210" for the first metrics of the run's target, other than its primary one."""
    candidates = METRICS_BY_TARGET[run.target_type].values() if run.target_type else ()
    return [
        f"{metric.title} {metric.format_value(value)}"
        for metric in candidates
        if metric != run.primary_metric and metric.can_rank and (value := getattr(metrics, metric.name)) is not None
    ][:max_count]


def _describe_split(run: RunSnapshot, split: str, metrics: Metrics) -> str:
    """Return the line of detail under the primary metric of `split`."""
    if metrics.accuracy is not None and split in run.splits and split != "train":
        if run.primary_metric.name == "accuracy":
            return describe_accuracy_interval(run.load_predictions(split))
        return f"accuracy {format_percent(metrics.accuracy)}"
    if metrics.accuracy is None and (texts := format_other_metrics(run, metrics, 1)):
        return texts[0]
    return f"loss {format_number(metrics.loss)}" if metrics.loss is not None else ""


def build_headline(run: RunSnapshot) -> list[Statistic]:
    """Return the run's goal score, its primary metric on each split, its final values, its progress and its time."""
    record, statistics = run.record, []
    metric = run.primary_metric
    for split in (run.selection_split, "test", "train"):
        metrics = run.selection_metrics if split == run.selection_split else record.metrics.get(split)
        if metrics and (value := getattr(metrics, metric.name)) is not None:
            detail = _describe_split(run, split, metrics)
            statistics.append(Statistic(f"{format_split(split)} {metric.title}", metric.format_value(value), detail))
            if split == (run.splits and run.resolve_split(None)):
                statistics += build_baseline_statistics(run.load_predictions(split))
        elif metrics and metrics.loss is not None:
            statistics.append(Statistic(f"{split} loss", format_number(metrics.loss)))
    if run.goal and run.score is not None:
        statistics.insert(0, Statistic(run.goal.title, format_number(run.score), "the goal"))
    statistics += [
        Statistic(f"final {name}", format_number(value) or "not finite")
        for name, value in list(record.final_values.items())[:4]
    ]
    seconds_left = run.progress.seconds_left if run.status.is_live and run.progress else None
    runtime = f"{record.runtime.device}, {record.runtime.precision}" if record.runtime else ""
    phase, (completed_count, total_count) = (
        run.status.is_live and run.progress and run.progress.phase,
        run.progress_counts,
    )
    return [
        *statistics,
        Statistic(
            phase.name if phase else "step", f"{completed_count:,}", f"of {total_count:,}" if total_count else ""
        ),
        Statistic(
            "time",
            format_duration(run.seconds or 0),
            f"{format_duration(seconds_left)} left" if seconds_left else runtime,
        ),
    ]
