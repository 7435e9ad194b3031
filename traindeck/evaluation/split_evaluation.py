"""One split of one run: its mistakes, its metrics, and the marks on its labels."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.datasets.info import DataInfo
from traindeck.datasets.split import Split
from traindeck.runs import marks, migrations
from traindeck.runs.prediction_files import open_arrays
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.statistics import example_ranking
from traindeck.targets import classification_report
from traindeck.targets.predictions import Predictions
from traindeck.targets.target import Target


@dataclass(frozen=True)
class SplitEvaluation:
    """The predictions of one run for one split, or the average of several runs'."""

    run: RunSnapshot
    split: str
    predictions: Predictions
    prediction_source: str = "The model's answer"

    @property
    def classes(self) -> tuple[str, ...]:
        return self.predictions.classes

    @property
    def target(self) -> Target:
        return self.predictions.target

    @property
    def data(self) -> DataInfo:
        assert self.run.record.data
        return self.run.record.data

    @cached_property
    def examples(self) -> Split:
        return self.run.load_examples(self.split, self.predictions)

    def resolve_class(self, name: object) -> int | None:
        """Return the index of the class `name`, in any letter case if that is unambiguous. None gives None."""
        return None if name is None else self.target.resolve_class(name)

    def check_index(self, index: int) -> int:
        if not 0 <= index < len(self.predictions.labels):
            raise UserError(
                f"The {self.split} split has the indices 0 to {len(self.predictions.labels) - 1:,}, not {index}."
            )
        return index

    def has_same_examples(self, other: SplitEvaluation) -> bool:
        """Return whether `other` has the same examples, in the same order and with the same labels."""
        first, second = self.predictions, other.predictions
        return (first.target.type, first.classes) == (second.target.type, second.classes) and (
            first.fingerprint == second.fingerprint
            or (np.array_equal(first.labels, second.labels) and np.array_equal(self.examples.keys, other.examples.keys))
        )

    def describe_examples(self, indices: example_ranking.Indices) -> list[dict[str, Any]]:
        """Return the JSON row of each example at `indices`."""
        selected = self.predictions.select(indices)
        outputs = self.target.build_output_columns(selected.scores, selected.predicted)
        columns = {
            "index": indices.tolist(),
            "id": list(map(self.examples.get_id, indices.tolist())),
            "label": list(map(self.target.to_json_label, selected.labels)),
            **{key: values for key, values in outputs.items() if key != "probabilities"},
            "loss": selected.losses.tolist(),
            "name": list(map(self.examples.get_name, indices.tolist())),
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def list_mistakes(
        self,
        *,
        label: object = None,
        predicted: object = None,
        order: example_ranking.MistakeOrder = "confidence",
        near: bool = False,
    ) -> list[dict[str, Any]]:
        """Return a row for each mistake; or with `near`, for the 100 correct predictions with the smallest margins."""
        label_index = self.resolve_class(label)
        if near:
            return self.describe_examples(example_ranking.rank_near_misses(self.predictions, label=label_index)[:100])
        return self.describe_examples(
            example_ranking.rank_mistakes(
                self.predictions, label=label_index, predicted=self.resolve_class(predicted), order=order
            )
        )

    def to_json(self) -> dict[str, Any]:
        """Return the per-class scores, the baseline, and any confusion matrix, as `show --json` prints them."""
        predictions, baseline = self.predictions, self.target.describe_baseline(self.predictions.labels)
        result: dict[str, Any] = {
            "split": self.split,
            "classes": self.classes,
            "confusion": [],
            "per_class": {
                scores.name: {key: value for key, value in asdict(scores).items() if key != "name"}
                for scores in classification_report.compute_class_scores(predictions)
            },
            "baseline": baseline and dict(zip(("description", "metric", "value"), baseline, strict=True)),
        }
        if "confusion" not in self.target.panels:
            return result
        matrix = classification_report.compute_confusion_matrix(predictions)
        return result | {
            "confusion": matrix.tolist(),
            "accuracy_interval": classification_report.compute_accuracy_interval(predictions),
            "commonest_class": baseline and baseline[2],
            "calibration_error": predictions.compute_metric("calibration_error"),
            "confused_pairs": [
                {"label": self.classes[pair.label], "predicted": self.classes[pair.predicted], "count": pair.count}
                for pair in classification_report.find_confused_pairs(matrix, 10)
            ],
        }

    def _get_mark_keys(self, index: int, *, include_old_formats: bool) -> list[marks.MarkKey]:
        """Return the example's mark key, and with `include_old_formats` also the keys that earlier releases used."""
        names = [self.examples.get_id(index)]
        if include_old_formats:
            names += migrations.get_old_mark_digests(self.examples, self.predictions.fingerprint, index)
        return [(name, self.target.format_label(self.examples.source_labels[index])) for name in names]

    def find_marks(self, logdir: Path, indices: Iterable[int]) -> list[marks.Mark | None]:
        """Return the mark of each example at `indices`, or None where it has none."""
        marks_by_key = marks.read_marks(logdir)
        has_old_marks = any(not mark.id for mark in marks_by_key.values())
        keys = (
            self._get_mark_keys(index, include_old_formats=has_old_marks) if marks_by_key else [] for index in indices
        )
        matches = [
            next((marks_by_key[key] for key in example_keys if key in marks_by_key), None) for example_keys in keys
        ]
        return [None if mark and self._has_lapsed(mark) else mark for mark in matches]

    def _has_lapsed(self, mark: marks.Mark) -> bool:
        correction = mark.to_correction()
        return bool(correction and mark.copy_count > 1 and correction.has_lapsed(self.run.load_dataset()))

    def save_mark(self, logdir: Path, index: int, verdict: marks.Verdict | None, label: object = None) -> None:
        """Store a verdict on the example's displayed label, which may be a corrected one. None clears its mark."""
        if label is not None and verdict != "wrong":
            raise UserError("A new label goes only with the verdict wrong.")
        keys = self._get_mark_keys(self.check_index(index), include_old_formats=True)
        marks.update_marks(logdir, remove=keys, add=[self.make_mark(index, verdict, label)] if verdict else [])

    def make_mark(self, index: int, verdict: marks.Verdict, label: object = None) -> marks.Mark:
        """Convert a verdict on the displayed label into a mark, which always refers to the label in the source."""
        key, source_label = self._get_mark_keys(index, include_old_formats=False)[0]
        displayed_label = self.target.format_label(self.predictions.labels[index])
        correct_label = "" if label is None else self.target.format_label(self.target.parse_label(label))
        if verdict == "fine":
            correct_label = displayed_label
        elif verdict == "wrong" and correct_label == displayed_label == source_label:
            raise UserError(f"Its label is {source_label} already. Mark it as fine, or give another label.")
        return marks.Mark(
            verdict="fine" if correct_label == source_label else "wrong" if correct_label else verdict,
            source=self.data.source,
            split=self.split,
            index=index,
            name=self.examples.get_name(index) or f"#{index}",
            label=source_label,
            predicted=self.target.format_short_label(self.predictions.predicted[index]),
            digest=f"{self.examples.digests[index]:016x}",
            id=key,
            correction="" if correct_label == source_label else correct_label,
            copy_count=self.run.load_dataset().count_copies(self.examples.id_digests[index]),
        )

    def list_suspects(self, logdir: Path, top: int) -> list[dict[str, Any]]:
        """Return rows for the `top` examples that are most likely mislabeled, with their marks."""
        if top < 1:
            raise UserError(f"top cannot be {top}. It allows a whole number from 1.")
        rows = self.add_marks(logdir, self.describe_examples(example_ranking.rank_suspects(self.predictions)[:top]))
        if (probabilities := self.target.get_label_probabilities(self.predictions)) is None:
            return rows
        return [row | {"label_probability": float(probabilities[row["index"]])} for row in rows]

    def find_marked_wrong(self, logdir: Path) -> example_ranking.Indices:
        """Return the indices of the examples that are marked as wrong."""
        wrong_marks = [mark for mark in marks.read_marks(logdir).values() if mark.verdict == "wrong"]
        id_digests = np.array([int(mark.id[:16], 16) for mark in wrong_marks if mark.id], np.uint64)
        has_old_marks = len(id_digests) < len(wrong_marks)
        candidates = np.flatnonzero(np.isin(self.examples.id_digests, id_digests) | has_old_marks)
        candidate_marks = self.find_marks(logdir, candidates.tolist())
        return np.asarray(
            candidates[np.array([bool(mark and mark.verdict == "wrong") for mark in candidate_marks], bool)]
        )

    def add_marks(self, logdir: Path, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Return `rows` with each example's `mark` and `correction` added."""
        row_marks = self.find_marks(logdir, (row["index"] for row in rows))
        return [
            row | {"mark": mark and mark.verdict, "correction": (mark and mark.correction) or None}
            for row, mark in zip(rows, row_marks, strict=True)
        ]


def evaluate_split(run: RunSnapshot, split: str | None = None) -> SplitEvaluation:
    """Load the run's predictions for `split`, or for its default split."""
    split = run.resolve_split(split)
    return SplitEvaluation(run, split, run.load_predictions(split))


def average_evaluations(evaluations: Sequence[SplitEvaluation]) -> SplitEvaluation:
    if not evaluations[1:]:
        return evaluations[0]
    pooled = example_ranking.average_predictions([evaluation.predictions for evaluation in evaluations])
    return replace(
        evaluations[0], predictions=pooled, prediction_source=f"The average answer of {len(evaluations)} runs"
    )


def describe_different_data(first: SplitEvaluation, other: SplitEvaluation) -> str:
    return f"The {other.split} examples of '{first.run.name}' and '{other.run.name}' are different data."


def load_snapshots(run: RunSnapshot) -> dict[int, Array]:
    """Return the predicted class of each validation example at several training steps, by step."""
    if "validation" not in run.splits or not run.directory.snapshots_file.exists():
        return {}
    with open_arrays(run.directory.snapshots_file) as saved:
        return dict(zip(saved["steps"].tolist(), saved["predicted"].astype(int), strict=True))
