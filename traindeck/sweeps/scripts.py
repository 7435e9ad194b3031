"""Plans a sweep of the user's own command. The types of its settings are inferred from their values."""

import math
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from traindeck.core.errors import UserError, format_list
from traindeck.core.redaction import redact_secrets
from traindeck.events.goals import Goal
from traindeck.jobs.command import get_command_name
from traindeck.jobs.launch import check_program
from traindeck.jobs.script_trials import LOGDIR_PLACEHOLDER, substitute_placeholders
from traindeck.runs.run_directory import validate_run_name
from traindeck.sweeps.plan import (
    SEED,
    SearchRange,
    SweepPlan,
    SweptScript,
    enumerate_trials,
    make_search_range,
    parse_grid_values,
    parse_range_bounds,
)

_INTEGER = re.compile(r"-?(0|[1-9]\d*)", re.ASCII)
_NUMBER = re.compile(r"-?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)


def is_command(arguments: Sequence[str]) -> bool:
    """Return whether the arguments after `sweep` are a command. A recipe is a single argument."""
    return len(arguments) > 1 or any(re.search(r"\{.+\}|\.(py|sh)$", text) for text in arguments)


def refuse_recipe_options(options: Mapping[str, object]) -> None:
    if names := [name for name, value in options.items() if value is not None]:
        raise UserError(
            f"Only a sweep of a recipe takes {format_list(names)}. Put a script's own options in its command."
        )


def plan_script_sweep(
    command: Sequence[str],
    *,
    goal: str | None,
    grid: Mapping[str, Sequence[Any]],
    search: Mapping[str, Sequence[Any]],
    trials: int | None = None,
    repeats: int = 1,
    prune: bool = False,
    name: str | None = None,
) -> SweepPlan:
    if goal is None:
        raise UserError(
            f"A sweep of the command '{get_command_name(command)}' needs a goal to rank its trials by, "
            "as in --goal min:validation/loss."
        )
    texts_by_key = {key: list(dict.fromkeys(map(str, parse_grid_values(key, values)))) for key, values in grid.items()}
    choices = {key: _parse_choices(key, texts) for key, texts in texts_by_key.items()}
    ranges = {key: _parse_range(key, bounds) for key, bounds in search.items()}
    count, points = enumerate_trials(choices, ranges, trials, repeats)
    for key in [*choices, *ranges, *([SEED] if repeats > 1 else [])]:
        _check_placeholder_used(key, command, by_repeats=key not in (*choices, *ranges))
    if substitute_placeholders(command[:1], dict.fromkeys(texts_by_key, "")) == list(command[:1]):
        check_program(command)
    stored = redact_secrets(tuple(command))
    return SweepPlan(
        name=validate_run_name(f"{get_command_name(stored)} sweep" if name is None else name),
        created=time.time(),
        script=SweptScript(command=stored, folder=str(Path.cwd()), words=texts_by_key),
        goal=str(Goal.parse(goal)),
        prune=prune,
        grid=choices,
        search=ranges,
        trials=count,
        repeats=repeats,
        points=points,
        trials_to_come=True,
    )


def _check_placeholder_used(key: str, command: Sequence[str], *, by_repeats: bool) -> None:
    if key == LOGDIR_PLACEHOLDER or not re.fullmatch(r"[^{}]+", key):
        raise UserError(
            f"'{key}' cannot be swept: {{{LOGDIR_PLACEHOLDER}}} is the trial's directory, and a key is a plain name."
        )
    if not any(f"{{{key}}}" in text for text in command):
        prefix = "Repeats differ in their seed, and the" if by_repeats else "The"
        raise UserError(
            f"{prefix} command never uses {{{key}}}. Put it where the value belongs, as in --{key} {{{key}}}."
        )


def _infer_value(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text)
    if _NUMBER.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def _parse_choices(key: str, texts: list[str]) -> list[Any]:
    """Parse a grid's values. They stay text if two would be the same number, as 1.1 and 1.10 are."""
    values = [_infer_value(text) for text in texts]
    if redact_secrets({key: values}) != {key: values}:
        raise UserError(f"{key} looks like a secret, and swept values are stored. Rename it, or sweep a name for each.")
    return values if len(set(values)) == len(values) else list(texts)


def _parse_range(key: str, bounds: Sequence[Any]) -> SearchRange:
    low, high = (_infer_value(str(bound).strip()) for bound in parse_range_bounds(key, bounds))
    # 0:1 is a fraction, such as a dropout. A choice between the two is a grid.
    is_integer = isinstance(low, int) and isinstance(high, int) and (low, high) != (0, 1)
    return make_search_range(key, low, high, is_integer=is_integer)
