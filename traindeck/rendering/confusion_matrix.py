"""The cells of a confusion matrix, as pages, reports and TensorBoard's image show them."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from traindeck.targets.classification_report import find_confused_pairs

MAX_CLASSES = 20


@dataclass(frozen=True)
class Cell:
    label: int
    predicted: int
    count: int
    row_fraction: float
    """`count` divided by the number of examples with this label."""
    shade: float
    """From 0 to 1, relative to the largest off-diagonal count. The diagonal would dominate the scale."""


def select_classes(matrix: NDArray[np.int64]) -> list[int]:
    """Return all class indices, or with over `MAX_CLASSES` those in the most confused pairs."""
    if len(matrix) <= MAX_CLASSES:
        return list(range(len(matrix)))
    paired = [
        class_index
        for pair in find_confused_pairs(matrix, 10 * MAX_CLASSES)
        for class_index in (pair.label, pair.predicted)
    ]
    return sorted(list(dict.fromkeys([*paired, *range(len(matrix))]))[:MAX_CLASSES])


def build_cells(matrix: NDArray[np.int64]) -> list[list[Cell]]:
    """Return the rows of cells of `matrix`, for the classes that `select_classes` returns."""
    class_indices, totals = select_classes(matrix), matrix.sum(axis=1).tolist()
    largest = max((abs(pair.count) for pair in find_confused_pairs(matrix, 1)), default=1)
    return [
        [
            Cell(row, column, count, count / (totals[row] or 1), min(1, math.sqrt(abs(count) / largest)))
            for column, count in zip(class_indices, matrix[row, class_indices].tolist(), strict=True)
        ]
        for row in class_indices
    ]
