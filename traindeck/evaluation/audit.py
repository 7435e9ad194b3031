"""Audits a run's data over all of its splits, for shortcuts, conflicts, leaks, duplicates and outliers."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.errors import UserError, format_list
from traindeck.core.formatting import format_count
from traindeck.datasets.info import CROSS_VALIDATION
from traindeck.evaluation import embeddings
from traindeck.evaluation.result_cache import Arrays, ProgressCallback, compute_cached, pack_groups, unpack_groups
from traindeck.evaluation.split_evaluation import SplitEvaluation, evaluate_split
from traindeck.io.inputs import Inputs
from traindeck.modalities.analysis.duplicate_detector import EmbeddingDuplicateDetector
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.statistics.data_issues import find_duplicates_and_outliers
from traindeck.statistics.shortcuts import find_shortcuts
from traindeck.targets.metric_definitions import Metric

IssueKind = Literal["shortcut", "conflict", "leak", "copy", "outlier"]
ExampleLocation = tuple[str, int]
"""An example's split, and its index in that split."""


@dataclass(frozen=True)
class DataIssue:
    kind: IssueKind
    evidence: str
    examples: Sequence[ExampleLocation] = ()
    columns: Sequence[str] = ()
    """The columns of a shortcut."""


@dataclass(frozen=True)
class Audit:
    evaluations: dict[str, SplitEvaluation]
    issues: list[DataIssue]
    """The most serious kinds first."""

    @cached_property
    def leaked_indices(self) -> dict[str, list[int]]:
        """The examples of each held-out split that have a copy, or a member of their group, in train."""
        indices_by_split: dict[str, list[int]] = {}
        for issue in self.issues:
            if issue.kind == "leak" and issue.examples[0][0] == "train":
                for split, index in issue.examples:
                    indices_by_split.setdefault(split, []).append(index)
        return {
            split: sorted(set(indices_by_split[split]))
            for split in self.evaluations
            if split != "train" and split in indices_by_split
        }

    @property
    def metric(self) -> Metric:
        """The metric by which the effect of leaks is given: the target's first."""
        return next(iter(next(iter(self.evaluations.values())).target.metrics.values()))

    @cached_property
    def values_without_leaks(self) -> dict[str, float | None]:
        """`metric` on each leaking split's other examples, or None if it has none."""
        values = {}
        for split, indices in self.leaked_indices.items():
            predictions = self.evaluations[split].predictions
            remaining = predictions.select(np.delete(np.arange(len(predictions)), indices))
            values[split] = remaining.compute_metric(self.metric.name) if len(remaining) else None
        return values

    @property
    def leak_fields(self) -> dict[str, dict[str, float | None]]:
        """`values_without_leaks` under its public name, such as `accuracy_without_leaks`."""
        return {f"{self.metric.name}_without_leaks": self.values_without_leaks}

    def describe_leaks(self) -> list[str]:
        return [self._describe_leak(split, value) for split, value in self.values_without_leaks.items()]

    def _describe_leak(self, split: str, value: float | None) -> str:
        if value is None:
            return f"Every {split} example has a copy or a member of its group in train."
        leaked_value = self.evaluations[split].predictions.compute_metric(self.metric.name)
        return (
            f"Without the {format_count(len(self.leaked_indices[split]), 'example')} leaked from train, "
            f"{split} {self.metric.title} is {self.metric.format_value(value)}; "
            f"with them, {self.metric.format_value(leaked_value)}."
        )

    def describe_example(self, split: str, index: int) -> dict[str, Any]:
        evaluation = self.evaluations[split]
        label, examples = evaluation.target.to_json_label(evaluation.predictions.labels[index]), evaluation.examples
        return {
            "split": split,
            "index": index,
            "id": examples.get_id(index),
            "name": examples.get_name(index),
            "label": label,
        }

    def to_rows(self) -> list[dict[str, Any]]:
        return [
            {
                "kind": issue.kind,
                "evidence": issue.evidence,
                "examples": [self.describe_example(*location) for location in issue.examples],
            }
            | ({"column": issue.columns[0], "columns": list(issue.columns)} if issue.columns else {})
            | (self.leak_fields if issue.kind == "leak" else {})
            for issue in self.issues
        ]


def audit_run(run: RunSnapshot, on_progress: ProgressCallback = str) -> Audit:
    """Return the issues in the run's data. The search is cached."""
    run.resolve_split(None)
    evaluations_by_split = {split: evaluate_split(run, split) for split in run.splits if split != CROSS_VALIDATION}
    evaluations = list(evaluations_by_split.values())
    arrays = compute_cached(run, "data-issues", lambda: _search_issues(evaluations, on_progress))
    sizes = [len(evaluation.predictions.labels) for evaluation in evaluations]
    splits = np.repeat(list(evaluations_by_split), sizes)
    indices, labels = np.concatenate(list(map(np.arange, sizes))), _concatenate_labels(evaluations)

    def locate_members(members: Array) -> list[ExampleLocation]:
        return list(zip(splits[members].tolist(), indices[members].tolist(), strict=True))

    issues = [_make_shortcut_issue(*entry) for entry in json.loads(str(arrays["shortcuts"]))]
    for members, exact in zip(unpack_groups(arrays), arrays["exact"].tolist(), strict=True):
        examples = locate_members(members)
        description = (
            f"{len(members):,} exact copies" if exact else f"{len(members):,} near copies ({arrays['difference']})"
        )
        classes = list(dict.fromkeys(map(evaluations[0].target.format_label, labels[members])))
        split_list = list(dict.fromkeys(split for split, _ in examples))
        if classes[1:]:
            issues.append(
                DataIssue("conflict", f"{description} with different labels: {format_list(classes)}.", examples)
            )
        if split_list[1:]:
            issues.append(DataIssue("leak", f"{description} in different splits: {format_list(split_list)}.", examples))
        if not classes[1:] and not split_list[1:]:
            issues.append(DataIssue("copy", f"{description} in {split_list[0]}.", examples))
    issues += [
        DataIssue("leak", evidence, locate_members(members))
        for evidence, members in _find_group_leaks(evaluations, splits)
    ]
    issues += [
        DataIssue(
            "outlier", f"It is {distance_ratio:.1f} times as far from its neighbours as the usual example.", [location]
        )
        for location, distance_ratio in zip(
            locate_members(arrays["outliers"]), arrays["remoteness"].tolist(), strict=True
        )
    ]
    order = ("shortcut", "conflict", "leak", "copy", "outlier")
    return Audit(evaluations_by_split, sorted(issues, key=lambda issue: order.index(issue.kind)))


def _make_shortcut_issue(columns: list[str], evidence: str) -> DataIssue:
    subject = " and ".join(f"'{name}'" for name in columns) + (" together" if columns[1:] else " alone")
    advice = "If {} known only after the label is, leave {} out".format(
        *(("they are", "them") if columns[1:] else ("it is", "it"))
    )
    setting = ",".join(f"-{name}" for name in columns)
    return DataIssue("shortcut", f"{subject} {evidence}. {advice}: input_columns={setting}", columns=columns)


def _find_group_leaks(evaluations: Sequence[SplitEvaluation], split_names: Array) -> Iterator[tuple[str, Array]]:
    """Yield the evidence and the members of each group that spans splits. Indices run over all `evaluations`."""
    if not (column := evaluations[0].data.group_column):
        return
    groups = np.concatenate([evaluation.examples.units for evaluation in evaluations])
    values = [
        value
        for evaluation in evaluations
        if column in evaluation.examples.metadata
        for value in evaluation.examples.metadata[column].to_pylist()
    ]
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.append(True, groups[order][1:] != groups[order][:-1]))
    stops = np.append(starts[1:], len(order))
    is_spanning = split_names[order[starts]] != split_names[order[stops - 1]]
    for start, stop in zip(starts[is_spanning].tolist(), stops[is_spanning].tolist(), strict=True):
        members = order[start:stop]
        group = f"{column} {values[members[0]]}" if values else f"one {column}"
        split_list = format_list(dict.fromkeys(split_names[members].tolist()))
        yield f"{len(members):,} rows of {group} in different splits: {split_list}.", members


def _concatenate_labels(evaluations: Sequence[SplitEvaluation]) -> Array:
    return np.concatenate([evaluation.predictions.labels for evaluation in evaluations])


def _search_issues(evaluations: Sequence[SplitEvaluation], on_progress: ProgressCallback) -> Arrays:
    modality, labels, parts = (
        evaluations[0].run.get_modality(),
        _concatenate_labels(evaluations),
        [evaluation.examples.inputs for evaluation in evaluations],
    )
    vectors = _concatenate_embeddings(evaluations, on_progress)
    on_progress(f"Comparing {len(labels):,} examples")
    digests = np.concatenate([evaluation.examples.digests for evaluation in evaluations])
    if (detector := modality.make_duplicate_detector(parts)) is None:
        if vectors is None:
            raise UserError(
                f"'{evaluations[0].run.name}' logged neither inputs nor embeddings, so there is nothing to audit. "
                "Pass either to log_predictions, for every split."
            )
        detector, digests = EmbeddingDuplicateDetector(vectors), np.arange(len(labels))
    label_ids = np.unique(labels, axis=0, return_inverse=True)[1]
    duplicates, outliers = find_duplicates_and_outliers(detector, digests, label_ids, vectors)
    has_columns = len(modality.list_feature_columns()) > 1
    features = modality.compute_slice_features(Inputs.concatenate(parts)) if has_columns else []
    shortcuts = find_shortcuts(features, labels, evaluations[0].target)
    return pack_groups([entry.members for entry in duplicates]) | {
        "exact": np.array([entry.exact for entry in duplicates], bool),
        "difference": np.array(detector.difference_description),
        "outliers": np.array([entry.index for entry in outliers], int),
        "remoteness": np.array([entry.distance_ratio for entry in outliers], float),
        "shortcuts": np.array(json.dumps([(entry.columns, entry.evidence) for entry in shortcuts])),
    }


def _concatenate_embeddings(evaluations: Sequence[SplitEvaluation], on_progress: ProgressCallback) -> Array | None:
    """Return the embeddings of all splits, or None unless every split has them with the same width."""
    parts = [embeddings.load_logged_embeddings(evaluation) for evaluation in evaluations]
    if any(part is None for part in parts) and not embeddings.has_interpretable_columns(evaluations[0]):
        parts = [embeddings.compute_model_embeddings(evaluation, on_progress) for evaluation in evaluations]
    available = [part for part in parts if part is not None]
    return (
        np.concatenate(available)
        if len(available) == len(evaluations) and len({part.shape[1] for part in available}) == 1
        else None
    )
