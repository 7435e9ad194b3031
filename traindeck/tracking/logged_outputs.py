"""Converts the labels and outputs that a script logs into `Predictions`, with one parser for each objective."""

from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from traindeck.core import limits
from traindeck.core.arrays import Array
from traindeck.core.errors import UserError, format_list
from traindeck.io.arrays import format_labels, is_dataframe, to_numpy_array
from traindeck.targets.calibrator import Calibrator
from traindeck.targets.metric_definitions import TargetType
from traindeck.targets.model_outputs import OutputKind, infer_output_kinds, parse_output_kind, to_probabilities
from traindeck.targets.predictions import Predictions
from traindeck.targets.registry import TARGETS
from traindeck.targets.target import Objective, Target


@dataclass(frozen=True)
class LoggedOutputs:
    """One split's labels and outputs as the script gave them, and what the run has recorded already."""

    labels: Any
    outputs: Any
    classes: Any
    requested_kind: str | None
    recorded_kind: OutputKind | None
    previous_target: Target | None
    """The target of the run's other splits. If there is one, `recorded_kind` is binding."""


ParsedOutputs = tuple[Predictions, OutputKind | None]


def parse_logged_outputs(target_type: TargetType, logged: LoggedOutputs) -> ParsedOutputs:
    """Return the validated predictions, and the kind of the outputs if they stand for probabilities."""
    target = TARGETS[target_type]()
    return _PARSERS[target.objective](target, logged)


def check_row_count(argument_name: str, values: Any, expected_count: int) -> None:
    shape: Sequence[int] = getattr(values, "shape", ())  # a sparse matrix has no len()
    count = shape[0] if len(shape) else len(values) if isinstance(values, Sized) else 0
    if count != expected_count:
        raise UserError(f"There are {expected_count:,} rows of probabilities, but {argument_name} has {count:,}.")


def _parse_classes(target: Target, logged: LoggedOutputs) -> ParsedOutputs:
    classes = _parse_class_order(logged.classes) or _infer_classes_from_columns(logged.outputs, logged.labels)
    outputs = _to_output_array(_order_columns(logged.outputs, classes))
    raw_labels = _to_class_label_array(_order_columns(logged.labels, classes))
    if outputs.ndim == 1 and outputs.max() > 1 and (outputs == np.round(outputs)).all() and not logged.requested_kind:
        raise UserError(
            "probabilities holds class numbers. Give the model's probabilities or logits, a row an example. "
            "For predicted values, add target_type='regression'."
        )
    check_row_count("labels", raw_labels, len(outputs))
    previous_classes = logged.previous_target.classes if logged.previous_target else ()
    are_names = raw_labels.dtype.kind not in "biuf"
    if classes is None and are_names and set(format_labels(raw_labels)) <= set(previous_classes):
        classes = list(previous_classes)  # a later split may lack some
    possible_kinds = infer_output_kinds(outputs)
    kind = _resolve_output_kind(logged, possible_kinds, is_single_column=outputs.size == len(outputs))
    probabilities = to_probabilities(outputs, kind)
    limits.check_limit("classes", probabilities.shape[1], limits.CLASSES)
    names, labels = _encode_classes(raw_labels, classes, probabilities.shape[1])
    return Predictions(labels, probabilities, replace(target, classes=names)), kind


def _parse_tags(target: Target, logged: LoggedOutputs) -> ParsedOutputs:
    classes = _parse_class_order(logged.classes) or _get_tag_columns(logged.outputs, logged.labels)
    if classes is None and logged.previous_target:
        classes = list(logged.previous_target.classes)
    outputs = _to_output_array(_order_columns(logged.outputs, classes))
    outputs = outputs.reshape(len(outputs), -1)
    limits.check_limit("tags", outputs.shape[1], limits.CLASSES)
    check_row_count("labels", logged.labels, len(outputs))
    possible_kinds = [kind for kind in infer_output_kinds(outputs) if kind != "softmax"]
    kind = _resolve_output_kind(logged, possible_kinds, is_single_column=False)
    names, labels = _encode_tags(_order_columns(logged.labels, classes), classes, outputs.shape[1])
    target = replace(target, classes=names)
    scores = target.compute_scores(outputs, Calibrator()) if kind == "logits" else outputs.clip(0, 1)
    return Predictions(labels, scores, target), kind


def _parse_numbers(target: Target, logged: LoggedOutputs) -> ParsedOutputs:
    """The intervals are empty, until the caller has fitted them."""
    if logged.requested_kind not in (None, "logits") or logged.classes is not None:
        raise UserError("A regression predicts values, so it takes no classes=, and no softmax or sigmoid outputs=.")
    values, labels = _to_number_column("predictions", logged.outputs), _to_number_column("labels", logged.labels)
    if len(labels) != len(values):
        raise UserError(f"There are {len(values):,} predictions, but labels has {len(labels):,}.")
    scores = np.repeat(values[:, None], 3, axis=1)
    return Predictions(labels, scores, logged.previous_target or target.bind_labels(labels)), None


_PARSERS: dict[Objective, Callable[[Target, LoggedOutputs], ParsedOutputs]] = {
    "softmax": _parse_classes,
    "sigmoid": _parse_tags,
    "squared_error": _parse_numbers,
}


def _to_number_column(argument_name: str, raw_values: Any) -> Array:
    try:
        values = to_numpy_array(raw_values).astype(np.float64)
    except (ValueError, TypeError) as error:
        raise UserError(f"The {argument_name} of a regression must be numbers: {error}.") from None
    if values.ndim not in (1, 2) or not values.size or values.size != len(values):
        raise UserError(f"The {argument_name} must be one number for each example, got the shape {values.shape}.")
    if len(invalid_indices := np.flatnonzero(~np.isfinite(values))):
        index = invalid_indices[0]
        raise UserError(f"The {argument_name} must be finite, got {values.flat[index]} at index {index}.")
    return values.ravel()


def _to_output_array(raw_outputs: Any) -> Array:
    outputs = to_numpy_array(raw_outputs).astype(np.float32)
    if outputs.ndim not in (1, 2) or not outputs.size or not np.isfinite(outputs).all():
        raise UserError(
            f"probabilities must be finite, with a row for each example. They have the shape {outputs.shape}."
        )
    return outputs


def _to_class_label_array(raw_labels: Any) -> Array:
    """Return the labels as an array. If they look like another target's, raise an error that names `target_type`."""
    tags_hint = "For several tags in one example, add target_type='multilabel'."
    try:
        labels = to_numpy_array(raw_labels)
    except UserError:
        raise UserError(f"Labels must be one class for each example, but their lengths differ. {tags_hint}") from None
    has_rows = labels.ndim == 2 and labels.shape[1] > 1
    if has_rows and (labels.dtype.kind not in "biuf" or not np.allclose(labels.sum(axis=1), 1, atol=1e-3)):
        raise UserError(f"Labels in rows must be one-hot. {tags_hint}")
    if not has_rows and labels.dtype.kind == "f" and (labels % 1 > 0).any():
        raise UserError("Labels must be whole numbers or names. To predict a number, add target_type='regression'.")
    return labels


def _order_columns(values: Any, classes: Sequence[Any] | None) -> Any:
    """Return `values` with its columns in the order of `classes`, if it is a DataFrame with exactly those."""
    return values[list(classes)] if classes and is_dataframe(values) and {*values.columns} == {*classes} else values


def _resolve_output_kind(
    logged: LoggedOutputs, possible_kinds: Sequence[OutputKind], *, is_single_column: bool
) -> OutputKind:
    """Return whether the outputs are logits, softmax or sigmoid: as requested, else as recorded, else as inferred."""
    expected = parse_output_kind(logged.requested_kind) if logged.requested_kind else logged.recorded_kind
    if expected == "softmax" and is_single_column:
        expected = "sigmoid"
    if expected and expected in possible_kinds:
        return expected
    if expected and (logged.requested_kind or logged.previous_target):
        reason = "outputs= says" if logged.requested_kind else "the run's first split was"
        raise UserError(
            f"These probabilities cannot be {expected} outputs, as {reason}. Say what they are with outputs=."
        )
    return possible_kinds[0]


def _get_tag_columns(outputs: Any, labels: Any) -> list[Any] | None:
    """Return the column names of whichever is a DataFrame with named columns, the outputs first."""
    frames = (frame for frame in (outputs, labels) if is_dataframe(frame))
    return next(([*frame.columns] for frame in frames if [*frame.columns] != [*range(frame.shape[1])]), None)


def _check_class_names(names: Sequence[str], column_count: int) -> None:
    if len(names) != column_count or len(set(names)) != column_count:
        raise UserError(
            f"There are {column_count} columns of probabilities, but the classes are {format_list(names)}. "
            "Give classes=[...], with one name for each column, in their order."
        )


def _format_class_name(name: Any) -> str:
    return str(name).removesuffix(".0") if isinstance(name, float) else str(name)


def _encode_tags(raw_labels: Any, classes: Sequence[Any] | None, tag_count: int) -> tuple[tuple[str, ...], Array]:
    """Return the tag names and the (n, `tag_count`) booleans.

    `raw_labels` is a matrix of 0 and 1, or has each example's tags: as names, as column indices, or as "a;b".
    """
    positions = [str(index) for index in range(tag_count)]
    names = None if classes is None else list(map(_format_class_name, classes))
    if (matrix := _to_indicator_matrix(raw_labels, tag_count)) is not None:
        _check_class_names(names or positions, tag_count)
        return tuple(names or positions), matrix
    rows = list(map(_list_tags, raw_labels))
    tags = {tag for row in rows for tag in row}
    are_positions = all(isinstance(tag, int) and 0 <= tag < tag_count for tag in tags) and (
        classes is None or all(isinstance(name, str) for name in classes)
    )
    names = names or (positions if are_positions else sorted(map(str, tags)))
    _check_class_names(names, tag_count)
    indices_by_name = {name: index for index, name in enumerate(positions if are_positions else names)}
    if unknown_tags := set(map(str, tags)) - indices_by_name.keys():
        raise UserError(f"The tags {format_list(sorted(unknown_tags))} are not among the classes {format_list(names)}.")
    matrix = np.zeros((len(rows), tag_count), bool)
    for row_index, row in enumerate(rows):
        matrix[row_index, [indices_by_name[str(tag)] for tag in row]] = True
    return tuple(names), matrix


def _to_indicator_matrix(raw_labels: Any, tag_count: int) -> Array | None:
    """Return `raw_labels` as booleans if they have a 0 or a 1 for each tag, or None if they list tags."""
    try:
        values = to_numpy_array(raw_labels.toarray() if hasattr(raw_labels, "toarray") else raw_labels)
    except UserError:  # lists of different lengths
        return None
    is_numeric = values.dtype.kind in "biuf" and values.size
    if is_numeric and values.size == len(values) * tag_count and np.isin(values, (0, 1)).all():
        return values.reshape(-1, tag_count).astype(bool)
    if (is_numeric and not isinstance(raw_labels, list | tuple)) or is_dataframe(raw_labels):
        raise UserError(
            f"An array of labels must have a 0 or a 1 for each of the {tag_count} tags. This one has the shape "
            f"{values.shape}, or other values. A list with each example's tags works too."
        )
    return None


def _list_tags(label: Any) -> list[Any]:
    if isinstance(label, str):
        return [name.strip() for name in label.split(";") if name.strip()]
    label = label.tolist() if hasattr(label, "tolist") else label
    if not isinstance(label, list | tuple | set | frozenset):
        raise UserError(f"Each example's label must be a list of its tags, which may be empty, got {label!r}.")
    return [tag.item() if hasattr(tag, "item") else tag for tag in label]


def _parse_class_order(classes: Any) -> list[Any] | None:
    """Return the classes in column order, from a list, a dict of indices by name, or a dict of names by index."""
    if not isinstance(classes, Mapping):
        return None if classes is None else list(classes)
    for by_position in ({index: name for name, index in classes.items()}, classes):
        if by_position.keys() == set(range(len(classes))):
            return [by_position[index] for index in range(len(classes))]
    raise UserError(f"A dict of classes must pair their names with the positions 0 to {len(classes) - 1}.")


def _infer_classes_from_columns(outputs: Any, labels: Any) -> list[Any] | None:
    """Return the columns of a DataFrame of probabilities if they include the labels, or those of one-hot labels."""
    label_values = set(labels.columns if is_dataframe(labels) else _to_class_label_array(labels).ravel().tolist())
    if is_dataframe(outputs) and label_values <= set(outputs.columns):
        return list(outputs.columns)
    return list(labels.columns) if is_dataframe(labels) and len(labels.columns) > 1 else None


def _encode_classes(labels: Array, classes: Sequence[Any] | None, class_count: int) -> tuple[tuple[str, ...], Array]:
    """Return the class names and each label's class index.

    Integers in range are column indices. Other labels are class names, which are sorted if `classes` is None.
    """
    if labels.dtype == bool and (labels.ndim == 2 or not {"True", "False"} & set(map(str, classes or [True]))):
        labels = labels.astype(np.int64)
    texts = format_labels(labels)
    positions = [str(number) for number in range(class_count)]
    are_positions = labels.dtype.kind in "iuf" and set(texts) <= set(positions)
    if classes is None:
        class_names = positions if are_positions else format_labels(np.unique(labels))
    else:
        class_names = list(map(_format_class_name, classes))
        are_positions &= labels.ndim == 2 or all(isinstance(name, str) for name in classes)
    _check_class_names(class_names, class_count)
    number = {name: index for index, name in enumerate(positions if are_positions else class_names)}
    if unknown_labels := set(texts) - number.keys():
        raise UserError(
            f"The labels {format_list(sorted(unknown_labels))} are not among the classes {format_list(class_names)}."
        )
    return tuple(class_names), np.array([number[text] for text in texts], np.int64)
