"""The data on which a learner makes its choices, such as when to stop."""

import numpy as np
from traindeck.datasets.split import Split

from .learner import TrainingContext


def get_selection_split(context: TrainingContext) -> Split | None:
    """Return the validation split if choices must not be made on the train folds, and otherwise None.

    Under a time split, a fold's model has seen rows later than its held-out rows, which rewards memorising a period.
    With a single fold, nothing can be held out.
    """
    has_usable_folds = not context.schema.time_column and len(np.unique(context.folds)) > 1
    if has_usable_folds or context.dataset is None or "validation" not in context.schema.splits:
        return None
    return context.dataset.load_split("validation")
