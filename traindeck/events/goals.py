"""The names of a run's metrics, and the goals that rank runs by one metric."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from traindeck.core.errors import UserError, format_list
from traindeck.events.tags import Direction, MetricKey, has_split_word


@dataclass(frozen=True)
class Goal:
    """A metric to minimize or maximize."""

    direction: Direction
    metric: str

    @classmethod
    def parse(cls, text: str) -> Goal:
        """Parse `min:METRIC` or `max:METRIC`."""
        direction, _, metric = str(text).partition(":")
        if direction not in ("min", "max") or not metric.strip():
            raise UserError(f"A goal is min:METRIC or max:METRIC, as in min:validation/loss, not '{text}'.")
        return cls("min" if direction == "min" else "max", metric.strip())

    def __str__(self) -> str:
        return f"{self.direction}:{self.metric}"

    @property
    def title(self) -> str:
        return f"{'lowest' if self.direction == 'min' else 'highest'} {self.metric}"

    @property
    def sign(self) -> int:
        """The factor that makes a better value a lower one: 1 to minimize, and -1 to maximize."""
        return 1 if self.direction == "min" else -1


def format_metric_key(key: MetricKey) -> str:
    """Return `SPLIT/TAG`, or only the tag if the key has no subdirectory."""
    return "/".join(filter(None, key))


def name_metrics(keys: Collection[MetricKey]) -> dict[MetricKey, str]:
    """Return each key's display name, usually `SPLIT/TAG`.

    A tag such as `val_loss` names its own split, and is in the train directory only by default, so it gets no prefix.
    """
    name_counts = Counter([*(tag for _, tag in keys), *(format_metric_key(key) for key in keys if key[0])])
    return {
        key: key[1]
        if key[0] == "train" and name_counts[key[1]] == 1 and has_split_word(key[1])
        else format_metric_key(key)
        for key in keys
    }


def find_metric(name: str, keys: Collection[MetricKey]) -> MetricKey | None:
    """Return the key that `TAG` or `SPLIT/TAG` names, or None. An exact tag wins; an ambiguous name is an error."""
    if ("", name) in keys:
        return "", name
    matches = [key for key in keys if key[1] == name] or [key for key in keys if format_metric_key(key) == name]
    if matches[1:]:
        raise UserError(f"'{name}' could be any of {format_list(map(format_metric_key, matches))}. Give one of these.")
    return matches[0] if matches else None


class MetricSummary(NamedTuple):
    """A metric's last value, and its lowest and highest finite ones."""

    last: float
    low: float | None
    high: float | None

    def get_best(self, direction: Direction | None) -> float | None:
        """Return the best value in `direction`, or None if there is no direction or no finite value."""
        return None if direction is None else self.low if direction == "min" else self.high


@dataclass(frozen=True)
class LoggedMetrics:
    """A summary of each metric that a run logged."""

    by_key: dict[MetricKey, MetricSummary]
    replaced: int = 0
    """How many points restarts have replaced."""

    @cached_property
    def by_name(self) -> dict[str, MetricSummary]:
        # If two keys have the same display name, the exact tag wins.
        names = sorted(name_metrics(self.by_key).items(), key=lambda item: not item[0][0])
        return dict(sorted({name: self.by_key[key] for key, name in names}.items()))

    def get_last_values(self) -> dict[str, float]:
        return {name: extremes.last for name, extremes in self.by_name.items()}

    def find(self, name: str) -> MetricSummary | None:
        """Return the summary of the metric `name`, or None. An ambiguous name raises `UserError`."""
        key = find_metric(name, self.by_key)
        return None if key is None else self.by_key[key]

    def get(self, name: str) -> MetricSummary | None:
        """Return the summary of the metric `name`, or None if it is missing or ambiguous."""
        try:
            return self.by_name.get(name) or self.find(name)
        except UserError:
            return None

    def score(self, goal: Goal) -> float | None:
        """Return the best value of the goal's metric, or None."""
        extremes = self.get(goal.metric)
        return extremes.get_best(goal.direction) if extremes else None


def list_metric_names(runs_metrics: Iterable[LoggedMetrics]) -> list[str]:
    """Return the sorted names of the metrics that any of the runs logged."""
    return sorted({name for metrics in runs_metrics for name in metrics.by_name}, key=str.casefold)
