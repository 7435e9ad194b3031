"""Compares several runs on the examples that all of them have in a split."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from traindeck.core.errors import UserError
from traindeck.core.formatting import format_count
from traindeck.datasets.info import CROSS_VALIDATION, SplitInfo
from traindeck.evaluation.corrections import describe_applied_corrections
from traindeck.evaluation.pairing import pair_examples
from traindeck.evaluation.slices import find_weak_slices
from traindeck.evaluation.split_evaluation import SplitEvaluation, describe_different_data, evaluate_split
from traindeck.runs.run_snapshot import RunSnapshot, get_distinct_names
from traindeck.statistics import example_ranking, model_comparison
from traindeck.statistics.paired_tests import PairedDifference
from traindeck.statistics.slice_changes import SliceChange, compare_slices
from traindeck.targets.metric_definitions import METRICS, Metric, get_metric
from traindeck.targets.predictions import Predictions


@dataclass(frozen=True)
class Comparison:
    """Two or more runs. The difference and the verdict are about the first two."""

    runs: Sequence[RunSnapshot]
    original_evaluations: Sequence[SplitEvaluation] = ()
    shared_indices: Sequence[example_ranking.Indices] = ()
    """For each run, the indices of the shared examples in its split, all in one order."""
    reason: str | None = None
    """Why the runs can be compared only on their settings and curves, if that is so."""
    requested_metric: Metric | None = None

    @cached_property
    def metric(self) -> Metric:
        """The requested metric; else the first that a run states; else the one that suits the shared examples."""
        stated = self.requested_metric or next(filter(None, (run.stated_metric for run in self.runs)), None)
        names = {run.record.metric for run in self.runs}
        if not self.original_evaluations:
            return stated or METRICS[min(names - {"accuracy"}, default="accuracy")]
        target, labels = self.shared_predictions[0].target, self.shared_predictions[0].labels
        if stated and (self.requested_metric or stated.name in target.metrics):
            return get_metric(stated.name, target.type)
        default = next(iter(target.metrics))
        names = (names | {target.choose_default_metric(labels)}) & target.metrics.keys()
        return METRICS[min(names - {default}, default=default)]

    @cached_property
    def paired_difference(self) -> PairedDifference:
        """The second run's metric minus the first's. Examples are resampled by group if either run has groups."""
        grouped = (
            evaluation.examples.units[indices]
            for evaluation, indices in zip(self.original_evaluations, self.shared_indices, strict=True)
            if evaluation.data.group_column
        )
        return model_comparison.compute_paired_difference(
            self.metric, self.shared_predictions[0], self.shared_predictions[1], next(grouped, None)
        )

    def compute_scores(self, metric_name: str) -> list[float | None]:
        """Return each run's value of a metric on the shared examples."""
        return [predictions.compute_metric(metric_name) for predictions in self.shared_predictions]

    @cached_property
    def shared_predictions(self) -> list[Predictions]:
        """Each run's predictions for the shared examples, with the first run's class order and one set of labels."""
        classes = self.original_evaluations[0].classes
        selections = [
            evaluation.predictions.select(indices, classes)
            for evaluation, indices in zip(self.original_evaluations, self.shared_indices, strict=True)
        ]
        return [replace(predictions, labels=selections[self._label_run_index].labels) for predictions in selections]

    @cached_property
    def _label_run_index(self) -> int:
        """The run whose labels are used: the newest with corrections in this split, or else the newest."""
        return max(
            range(len(self.runs)),
            key=lambda run_index: (self._is_corrected(run_index), self.runs[run_index].record.created),
        )

    def _get_split_info(self, run_index: int) -> SplitInfo:
        split_info = self.original_evaluations[run_index].data.get_split_info(
            self.original_evaluations[run_index].split
        )
        assert split_info
        return split_info

    def _is_corrected(self, run_index: int) -> bool:
        return bool(self._get_split_info(run_index).relabelled or self._get_split_info(run_index).dropped)

    @cached_property
    def slice_changes(self) -> list[SliceChange]:
        """The changes on the weak slices of either of the first two runs, by the first run's indices."""
        weak_slices = [
            replace(
                entry,
                indices=np.flatnonzero(np.isin(indices, entry.indices)),
                label=None
                if entry.label is None
                else self.original_evaluations[0].classes.index(evaluation.classes[entry.label]),
            )
            for evaluation, indices in zip(self.original_evaluations[:2], self.shared_indices, strict=False)
            for entry in find_weak_slices(evaluation, use_model=False)
        ]
        before, after = (entry.target.flag_slice_errors(entry) for entry in self.shared_predictions[:2])
        changes = compare_slices(weak_slices, before, after)
        return [
            replace(entry, slice=replace(entry.slice, indices=self.shared_indices[0][entry.slice.indices]))
            for entry in changes
        ]

    @cached_property
    def relabeled_count(self) -> int:
        """How many shared examples have a different label in some run."""
        classes, labels = self.original_evaluations[0].classes, self.shared_predictions[0].labels
        labels_by_run = (
            evaluation.predictions.select(indices, classes).labels
            for evaluation, indices in zip(self.original_evaluations, self.shared_indices, strict=True)
        )
        differences = np.logical_or.reduce([run_labels != labels for run_labels in labels_by_run])
        return int(differences.reshape(len(labels), -1).any(axis=1).sum())

    @cached_property
    def evaluations(self) -> list[SplitEvaluation]:
        """Each run's whole split, with the labels that the comparison uses."""
        return [
            self._substitute_shared(run_index, self.shared_predictions[run_index])
            for run_index in range(len(self.original_evaluations))
        ]

    @cached_property
    def average_evaluation(self) -> SplitEvaluation:
        pooled = self._substitute_shared(0, example_ranking.average_predictions(self.shared_predictions))
        return replace(pooled, prediction_source=f"The average answer of {len(self.runs)} runs")

    def _substitute_shared(self, run_index: int, shared: Predictions) -> SplitEvaluation:
        evaluation = self.original_evaluations[run_index]
        shared = shared.select(np.arange(len(shared.labels)), evaluation.classes)
        labels, scores = evaluation.predictions.labels.copy(), evaluation.predictions.scores.copy()
        indices = self.shared_indices[run_index]
        labels[indices], scores[indices] = shared.labels, shared.scores
        predictions = replace(evaluation.predictions, labels=labels, scores=scores, thresholds=shared.thresholds)
        return replace(evaluation, predictions=predictions)

    @cached_property
    def _shared_changes(self) -> model_comparison.PredictionChanges:
        return model_comparison.find_prediction_changes(self.shared_predictions[0], self.shared_predictions[1])

    @property
    def changes(self) -> model_comparison.PredictionChanges:
        """The fixed examples by the first run's indices, and the broken ones by the second's."""
        shared_changes = self._shared_changes
        return replace(
            shared_changes,
            fixed=self.shared_indices[0][shared_changes.fixed],
            broke=self.shared_indices[1][shared_changes.broke],
        )

    @property
    def missed_by_all(self) -> example_ranking.Indices:
        """The examples that every run gets wrong, by the first run's indices."""
        return self.shared_indices[0][model_comparison.find_common_mistakes(self.shared_predictions)]

    @property
    def scope_text(self) -> str:
        """Say which examples and labels were compared, unless they are simply the whole split."""
        count, sizes = (
            len(self.shared_indices[0]),
            {len(evaluation.predictions.labels) for evaluation in self.original_evaluations},
        )
        subset_text = (
            f" They are compared on the {count:,} {self.original_evaluations[0].split} examples that they share."
        )
        labels_text = ""
        if self.relabeled_count:
            labels_text = f" {self.relabeled_count:,} have been relabelled, and the newest run's labels count."
        if corrections_text := describe_applied_corrections(
            [self._get_split_info(self._label_run_index)], f"{self.original_evaluations[0].split} example"
        ):
            labels_text = f" All are judged by the corrected labels, with {corrections_text}."
            if self.original_evaluations[0].split != "train":
                labels_text += (
                    " Those corrections were made after seeing a model's answers, which flatters models like it."
                )
        return labels_text if sizes == {count} else subset_text + labels_text

    @property
    def verdict(self) -> str:
        if self.reason:
            return self.reason
        first, second, *more = get_distinct_names(self.runs)
        prefix = f"Of the first two, {first} and {second}: " if more else ""
        verdict = model_comparison.describe_verdict(
            self.metric, self.paired_difference, self._shared_changes, first, second
        )
        return prefix + verdict + self.scope_text

    @property
    def ensemble_text(self) -> str:
        average = example_ranking.average_predictions(self.shared_predictions)
        score = self.metric.format_value(average.compute_metric(self.metric.name))
        return (
            f"All of them miss {format_count(len(self.missed_by_all), 'example')}. "
            f"The average of their predictions scores {score} in {self.metric.title}."
        )

    def to_json(self) -> dict[str, Any]:
        """Return the comparison as `compare --json` prints it."""
        settings = [run.record.settings for run in self.runs]
        goals = dict.fromkeys(run.goal for run in self.runs if run.goal)
        sources, packages = (
            [run.read_source().to_comparable_dict() for run in self.runs],
            [run.read_source().packages for run in self.runs],
        )
        result: dict[str, Any] = {
            "runs": [run.id for run in self.runs],
            "settings": {
                key: [values.get(key) for values in settings] for key in model_comparison.find_differing_keys(settings)
            },
            "verdict": self.verdict,
            "metric": self.metric.name,
            "scores": {str(goal): [run.logged_metrics.score(goal) for run in self.runs] for goal in goals},
            "source": {
                key: [values[key] for values in sources] for key in model_comparison.find_differing_keys(sources)
            },
            "packages": {
                key: [values.get(key) for values in packages] for key in model_comparison.find_differing_keys(packages)
            },
        }
        if self.reason:
            undefined = dict.fromkeys(("fixed", "broke", "difference", "interval", "p_value"))
            return result | undefined | {"shared": 0, "reason": self.reason}
        average = example_ranking.average_predictions(self.shared_predictions)
        if "accuracy" in average.target.metrics:
            result["accuracy"] = self.compute_scores("accuracy")
            result["accuracy_of_average"] = average.compute_metric("accuracy")
        return result | {
            "value_of_average": average.compute_metric(self.metric.name),
            "split": self.original_evaluations[0].split,
            "shared": len(self.shared_indices[0]),
            "relabelled": self.relabeled_count,
            "corrected": self._get_split_info(self._label_run_index).relabelled,
            "dropped": self._get_split_info(self._label_run_index).dropped,
            "values": self.compute_scores(self.metric.name),
            "fixed": len(self.changes.fixed),
            "broke": len(self.changes.broke),
            "difference": self.paired_difference.value,
            "interval": list(self.paired_difference.interval),
            "p_value": self.paired_difference.p_value,
            "fixed_indices": self.changes.fixed.tolist(),
            "broke_indices": self.changes.broke.tolist(),
            "missed_by_all": self.missed_by_all.tolist(),
            "slices": [
                {
                    "description": change.slice.description,
                    "label": None
                    if change.slice.label is None
                    else self.original_evaluations[0].classes[change.slice.label],
                    "count": len(change.slice.indices),
                    "error_rates": list(change.error_rates),
                    "change": change.change,
                    "p_value": change.p_value,
                }
                for change in self.slice_changes
            ],
        }


def get_common_splits(runs: Sequence[RunSnapshot]) -> list[str]:
    """Return the splits that all `runs` have, in order of preference: a comparison chooses, so validation is first."""
    preferred = dict.fromkeys(("validation", CROSS_VALIDATION, "test", *runs[0].splits))
    common = [name for name in preferred if all(name in run.splits for run in runs)]
    if any(CROSS_VALIDATION in run.splits for run in runs):  # its model has seen every example of its train split
        return [name for name in common if name != "train" or CROSS_VALIDATION in common]
    return common


def compare_runs(runs: Sequence[RunSnapshot], split: str | None = None, metric: str | None = None) -> Comparison:
    """Compare `runs` on `split` by `metric`. By default, on their first common split by their primary metric."""
    if len(runs) < 2:
        raise UserError("A comparison needs at least two runs.")
    make_comparison = partial(Comparison, runs, requested_metric=get_metric(metric) if metric else None)
    consequence = "So only their settings and curves can be compared."
    if run_without_predictions := next((run for run in runs if not run.splits), None):
        cause = (
            f"'{run_without_predictions.name}' has no predictions."
            if run_without_predictions.is_external
            else run_without_predictions.explain_missing_predictions()
        )
        return make_comparison(reason=f"{cause} {consequence}")
    if not (split := split or next(iter(get_common_splits(runs)), None)):
        return make_comparison(reason=f"These runs have predictions for different splits. {consequence}")
    evaluations = [evaluate_split(run, split) for run in runs]
    for count in range(2, len(evaluations) + 1):
        indices = pair_examples(evaluations[:count])
        if not len(indices[0]):
            return make_comparison(
                reason=f"{describe_different_data(evaluations[0], evaluations[count - 1])} {consequence}"
            )
    return make_comparison(evaluations, indices)
