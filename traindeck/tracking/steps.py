"""Assigns a step to logged values when the script gives none."""

from collections import defaultdict
from collections.abc import Collection


class StepCounter:
    """One step counter for all splits, so that a validation value gets the step of the training before it."""

    def __init__(self) -> None:
        self.current = 0
        self._tags: defaultdict[str, set[str]] = defaultdict(set)
        """What each group has logged at the current step."""

    def assign_step(self, group: str, tags: Collection[str], step: int | None) -> int:
        """Return `step`, or if that is None the current step, which advances when a tag repeats in its `group`."""
        if step is None:
            step = self.current if self._tags[group].isdisjoint(tags) else self.current + 1
        if step > self.current:
            self.current = step
            self._tags.clear()
        if step == self.current:
            self._tags[group].update(tags)
        return step
