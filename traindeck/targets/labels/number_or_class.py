"""Decides whether a table's column of numbers holds classes or a quantity."""

import numpy as np

from traindeck.core import limits
from traindeck.core.arrays import Array
from traindeck.io.tables.names import has_word, parse_words
from traindeck.targets.metric_definitions import TargetType

MONEY_WORDS = parse_words("price saleprice cost salary revenue sales profit value charges rent yield")
_AMOUNT_WORDS = MONEY_WORDS | parse_words("amount income wage fare weight height length area distance duration demand")
_SCALE_WORDS = parse_words("age year years rating ratings stars score quality grade count cnt quantity rings")
"""Whole numbers under these names are ordered, but are also often used as classes."""
_CODE_WORDS = parse_words("class category code id zip zipcode postcode type")
_MAX_FEW_VALUES = 20
_MIN_QUANTITY_VALUES = 5
_MAX_NARROW_SPAN = 150
"""Ages and percentages lie within this. Prices and counts usually do not."""
_MAX_RECURRING_VALUES = 200
_MIN_CODE_COVERAGE = 0.95
"""A sample of the codes 0 to k-1 may lack a few rare ones."""


def infer_numeric_target(name: str, values: Array, example_count: int, *, has_unit: bool) -> TargetType | None:
    """Return the target of the column `name`, or None if it is unclear.

    `values` are its sorted distinct numbers. `has_unit` says that its cells have a currency or a percent sign.
    """
    count, span = len(values), values[-1] - values[0]
    has_fractions, is_recurring = bool((values % 1).any()), count <= example_count / 2
    if count <= 2:
        return "regression" if count == 1 and has_fractions else "multiclass"
    if has_unit:
        return "regression"
    if has_fractions:
        steps = np.diff(values) / np.diff(values).min()
        is_evenly_spaced = count >= _MIN_QUANTITY_VALUES and np.allclose(steps, steps.round()) and steps.max() < 3.5
        is_quantity = count > _MAX_FEW_VALUES or not is_recurring or is_evenly_spaced or has_word(name, _AMOUNT_WORDS)
        return "regression" if is_quantity else "multiclass"
    are_codes = values[0] in (0, 1) and count >= _MIN_CODE_COVERAGE * (span + 1)
    is_wide = span > _MAX_NARROW_SPAN
    if count <= _MAX_FEW_VALUES:
        is_quantity = is_wide and count >= _MIN_QUANTITY_VALUES and (not is_recurring or has_word(name, _AMOUNT_WORDS))
        return "regression" if is_quantity else "multiclass"
    if has_word(name, _CODE_WORDS) and is_recurring and count <= limits.CLASSES:
        return "multiclass"
    if are_codes:
        is_doubtful = has_word(name, _AMOUNT_WORDS | _SCALE_WORDS) or not is_recurring or count > limits.CLASSES
        return None if is_doubtful else "multiclass"
    is_spread = is_wide and (count > min(_MAX_RECURRING_VALUES, example_count / 10) or has_word(name, _SCALE_WORDS))
    return "regression" if is_spread or has_word(name, _AMOUNT_WORDS) else None


def is_ordered_scale(name: str, value_count: int) -> bool:
    """Return whether numeric classes under the column `name` could as well be predicted as a number."""
    return value_count > 2 and has_word(name, _AMOUNT_WORDS | _SCALE_WORDS)
