"""The examples of a close-up, as the keyboard component shows and marks them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from traindeck.core.arrays import Array
from traindeck.core.digests import compute_digest
from traindeck.core.errors import UserError, describe_error
from traindeck.core.formatting import format_percent
from traindeck.evaluation.pairing import pair_examples
from traindeck.evaluation.split_evaluation import SplitEvaluation, evaluate_split
from traindeck.jobs import model_requests
from traindeck.rendering.headline import format_split
from traindeck.rendering.tables import Table
from traindeck.rendering.tiles import Tile, build_tiles, format_display_label
from traindeck.runs import marks
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.targets.target import Objective

from ..server import catalog
from .elements import render
from .explanation import MAX_CHARACTERS, name_explained_output, render_explanation, render_prediction
from .keyboard import Action, Card, Receipt

_SIMILAR_COUNT = 6
_SET_PREFIX, _TOGGLE_PREFIX = "label:", "tag:"


@dataclass(frozen=True)
class _LabelEditor:
    """The field in which the user types another label, as `ExampleQueue` describes it."""

    search_label: str
    search_actions: Sequence[Action] = ()
    number_action: Action | None = None


_LABEL_EDITORS: dict[Objective, Callable[[Sequence[str]], _LabelEditor]] = {
    "softmax": lambda classes: _LabelEditor("Another class", [Action(_SET_PREFIX + name, name) for name in classes]),
    "sigmoid": lambda tags: _LabelEditor(
        "Add or remove a tag", [Action(_TOGGLE_PREFIX + name, name, advances=False, toggles=True) for name in tags]
    ),
    "squared_error": lambda _: _LabelEditor("Another value", number_action=Action(_SET_PREFIX, "Correct it to")),
}


class RelabelingQueue:
    """An `ExampleQueue` of the examples `indices[i]` of `evaluations[evaluation_keys[i]]`."""

    actions: Sequence[Action] = (
        Action("accept", "Accept the answer", "A"),
        Action("fine", "Keep the label", "K"),
        Action("drop", "Drop", "D"),
        Action("wrong", "The label is wrong, but I am not sure what it is", advances=False, in_menu=True),
        Action("clear", "Clear the mark", advances=False, in_menu=True),
    )

    def __init__(
        self,
        evaluations: Mapping[str, SplitEvaluation],
        evaluation_keys: Array,
        indices: Array,
        selected_runs: Sequence[RunSnapshot],
    ) -> None:
        self._evaluations, self._evaluation_keys, self._indices = evaluations, evaluation_keys, indices
        self._selected_runs = selected_runs
        self._paired_evaluations: dict[str, list[tuple[SplitEvaluation, Array, Array]]] = {}
        target = next(iter(evaluations.values())).target
        editor = _LABEL_EDITORS[target.objective](target.classes)
        self.search_label, self.search_actions = editor.search_label, editor.search_actions
        self.number_action = editor.number_action
        parts = [evaluation_keys.tobytes(), indices.tobytes(), ascii([run.id for run in selected_runs]).encode()]
        for evaluation in evaluations.values():
            predictions = evaluation.predictions
            version = evaluation.run.id, evaluation.split, evaluation.prediction_source, predictions.fingerprint
            parts += [ascii(version).encode(), predictions.labels.tobytes(), predictions.losses.tobytes()]
        self.id = f"{compute_digest(b''.join(parts)):x}"

    def __len__(self) -> int:
        return len(self._indices)

    def _locate_example(self, position: int) -> tuple[SplitEvaluation, int]:
        return self._evaluations[self._evaluation_keys[position]], int(self._indices[position])

    def get_example_id(self, position: int) -> str:
        evaluation, index = self._locate_example(position)
        return f"{evaluation.split}/{evaluation.examples.get_id(index)}"

    def render_cards(self, positions: Sequence[int]) -> list[Card]:
        cards = {}
        for key, evaluation in self._evaluations.items():
            split_positions = [position for position in positions if self._evaluation_keys[position] == key]
            indices = self._indices[split_positions].tolist()
            tiles = _build_large_tiles(evaluation, indices)
            stored_marks = evaluation.find_marks(catalog.get_logdir(), indices)
            for position, tile, mark in zip(split_positions, tiles, stored_marks, strict=True):
                cards[position] = self._render_card(position, tile, mark)
        return [cards[position] for position in positions]

    def _render_card(self, position: int, tile: Tile, mark: marks.Mark | None) -> Card:
        evaluation, index = self._locate_example(position)
        predictions = evaluation.predictions
        prediction_html = render_prediction(
            evaluation.target,
            predictions.scores[index],
            predictions.predicted[index],
            label=predictions.labels[index],
            thresholds=predictions.thresholds,
        )
        slots = ("explanation", "similar") if model_requests.has_model(evaluation.run) else ()
        html = render(
            "close_up",
            tile,
            evaluation.prediction_source,
            prediction_html,
            self._build_other_runs_table(evaluation, index),
            has_model=bool(slots),
        )
        return Card(self.get_example_id(position), _name_example(evaluation, index), html, _render_mark(mark), slots)

    def _build_other_runs_table(self, evaluation: SplitEvaluation, index: int) -> Table:
        if (split := evaluation.split) not in self._paired_evaluations:
            runs = [run for run in self._selected_runs if run.id != evaluation.run.id and split in run.splits]
            other_evaluations = [evaluate_split(run, split) for run in runs]
            self._paired_evaluations[split] = [
                (other_evaluation, *pair_examples([evaluation, other_evaluation]))  # type: ignore[misc]
                for other_evaluation in other_evaluations
            ]
        rows = []
        for other_evaluation, own_indices, other_indices in self._paired_evaluations[split]:
            predictions, run = other_evaluation.predictions, other_evaluation.run
            for other_index in other_indices[own_indices == index]:
                predicted = format_display_label(other_evaluation.target, predictions.predicted[other_index])
                (row,) = other_evaluation.describe_examples(np.array([other_index]))
                run_name = catalog.get_current().names.get(run.id, run.name)
                rows.append(
                    [run_name, predicted, *([format_percent(row["confidence"])] if "confidence" in row else [])]
                )
        return Table(["other selected runs", "answer", "confidence"][: len(rows[0]) if rows else 0], rows)

    def render_slot(self, position: int, slot: str) -> str:
        evaluation, index = self._locate_example(position)
        try:
            return (_render_attributions if slot == "explanation" else _render_similar)(evaluation, index)
        except (UserError, OSError) as error:
            if slot == "explanation":  # the slot after it reports the same error
                return render("large_tiles", _build_large_tiles(evaluation, [index]))
            return render("notice", describe_error(error), "error")

    def apply_action(self, position: int, action: str) -> Receipt:
        evaluation, index = self._locate_example(position)
        logdir, name = catalog.get_logdir(), _name_example(evaluation, index)
        (previous_mark,) = evaluation.find_marks(logdir, [index])
        evaluation.save_mark(logdir, index, *_parse_action(action, evaluation, index, previous_mark))
        (mark,) = evaluation.find_marks(logdir, [index])
        message = f"Saved {name}: {_describe_mark(mark)}."
        return Receipt(message, _render_mark(mark), partial(_restore_mark, name, mark, previous_mark))


def _parse_action(
    action: str, evaluation: SplitEvaluation, index: int, mark: marks.Mark | None
) -> tuple[marks.Verdict | None, str | None]:
    """Return the verdict and the corrected label that `action` stands for, on an example that has `mark`."""
    verdicts: dict[str, marks.Verdict | None] = {"fine": "fine", "drop": "drop", "wrong": "wrong", "clear": None}
    if action in verdicts:
        return verdicts[action], None
    target, label = evaluation.target, evaluation.predictions.labels[index]
    if action == "accept":
        new_label = evaluation.predictions.predicted[index]
        if not target.classes:
            new_label = float(f"{new_label:.6g}")  # the other digits are noise
    elif action.startswith(_TOGGLE_PREFIX):
        is_resolved = mark and (mark.correction or mark.verdict == "fine")
        new_label = target.parse_label(mark.correction or mark.label) if mark and is_resolved else label.copy()
        new_label[target.resolve_class(action.removeprefix(_TOGGLE_PREFIX))] ^= True
    else:
        new_label = target.parse_label(action.removeprefix(_SET_PREFIX))
    return ("fine", None) if np.array_equal(new_label, label) else ("wrong", target.format_label(new_label))


def _restore_mark(name: str, mark: marks.Mark | None, previous_mark: marks.Mark | None) -> Receipt:
    marks.update_marks(
        catalog.get_logdir(), remove=[mark.key] if mark else [], add=[previous_mark] if previous_mark else []
    )
    return Receipt(f"Undone for {name}: {_describe_mark(previous_mark)}.", _render_mark(previous_mark))


def _name_example(evaluation: SplitEvaluation, index: int) -> str:
    return f"{format_split(evaluation.split)} #{index}"


def _describe_mark(mark: marks.Mark | None) -> str:
    if mark is None:
        return "no mark"
    if mark.correction:
        return f"corrected from {mark.label} to {mark.correction}"
    return {"fine": f"{mark.label} is fine", "drop": "to be dropped", "wrong": "wrong, and unresolved"}[mark.verdict]


def _render_mark(mark: marks.Mark | None) -> str:
    if mark is None:
        return ""
    return render("notice", f"Marked: {_describe_mark(mark)}.", "info" if mark.verdict == "fine" else "warning")


def _build_large_tiles(evaluation: SplitEvaluation, indices: Sequence[int]) -> list[Tile]:
    labels = map(partial(format_display_label, evaluation.target), evaluation.predictions.labels[list(indices)])
    captions = {
        index: f"{_name_example(evaluation, index)}, labelled {label}."
        for index, label in zip(indices, labels, strict=True)
    }
    tiles = build_tiles(evaluation, indices, length=MAX_CHARACTERS)
    return [replace(tile, caption=captions[tile.index]) for tile in tiles]


def _render_attributions(evaluation: SplitEvaluation, index: int) -> str:
    run = evaluation.run
    example = run.load_model_input(evaluation.split, index)
    explanation = model_requests.explain_example(run, example, similar_count=0)
    predicted = name_explained_output(evaluation.target, run.load_predictions(evaluation.split).scores[index])
    subject = (
        "the answer" if evaluation.prediction_source == SplitEvaluation.prediction_source else "this run's own answer"
    )
    (tile,) = _build_large_tiles(evaluation, [index])
    return render_explanation(run.get_input_modality(), example, tile, explanation, f"{subject} {predicted}")


def _render_similar(evaluation: SplitEvaluation, index: int) -> str:
    run = evaluation.run
    example, train = run.load_model_input(evaluation.split, index), run.load_dataset().load_split("train")
    indices = np.array(model_requests.explain_example(run, example, similar_count=_SIMILAR_COUNT + 1).similar, int)
    indices = indices[train.keys[indices] != evaluation.examples.keys[index]][:_SIMILAR_COUNT]
    tiles = [
        replace(tile, caption=f"{format_display_label(evaluation.target, train.labels[tile.index])} (#{tile.index})")
        for tile in build_tiles(evaluation, indices.tolist(), split="train")
    ]
    return render("similar_examples", tiles)
