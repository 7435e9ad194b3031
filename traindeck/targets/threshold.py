"""A decision threshold on the probability of one of two classes or of a tag, which the user has set."""

from pydantic import Field

from traindeck.core.frozen_model import FrozenModel


class Threshold(FrozenModel):
    label: str
    value: float = Field(ge=0, le=1)
    recall: float | None = None
    precision: float | None = None
    """The goal that `value` was chosen for, if any. New weights get a new `value` from it."""
    meets_goal: bool = True

    @property
    def goal(self) -> dict[str, float] | None:
        goals = {"recall": self.recall, "precision": self.precision}
        return {name: value for name, value in goals.items() if value is not None} or None

    def __str__(self) -> str:
        text = f"A threshold is set: the answer is {self.label} wherever its probability is at least {self.value:.4g}."
        for name, value in (self.goal or {}).items():
            outcome = "It was chosen for" if self.meets_goal else "With these weights, no threshold reaches"
            text += f" {outcome} a {name} of {value:g}."
        return text
