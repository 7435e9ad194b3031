"""The placeholders and the goal check of a command that is a sweep's trial."""

import re
import signal
from collections.abc import Mapping, Sequence

from traindeck.core.errors import UserError, format_list
from traindeck.runs.record import Outcome, Status
from traindeck.runs.run_directory import RunDirectory
from traindeck.runs.run_snapshot import RunSnapshot

LOGDIR_PLACEHOLDER = "logdir"
"""The placeholder for the trial's directory. It is substituted last, so the log directory can be moved."""
_CRASH_SIGNALS = {getattr(signal, name, None) for name in ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL")}


def substitute_placeholders(command: Sequence[str], values: Mapping[str, str]) -> list[str]:
    """Replace each `{KEY}` in `command`. Other braces stay, including those in the substituted `values`."""
    return [re.sub(r"\{([^{}]*)\}", lambda match: values.get(match[1], match[0]), argument) for argument in command]


def is_crash(exit_code: int) -> bool:
    """Return whether `exit_code` is that of a signal which the process caused itself, such as SIGSEGV."""
    return -exit_code in _CRASH_SIGNALS


def determine_trial_outcome(run_directory: RunDirectory) -> Outcome:
    """Return the outcome of a trial whose command exited with 0, which depends on whether it logged its goal."""
    run = RunSnapshot.read(run_directory.path)
    assert run.goal
    try:
        extremes = run.logged_metrics.find(run.goal.metric)
    except UserError as error:
        return Outcome(status=Status.FAILED, error=f"The goal is ambiguous: {error}")
    if extremes and extremes.low is None:
        return Outcome(status=Status.DIVERGED, error=f"{run.goal.metric} was never finite.")
    if extremes:
        return Outcome(status=Status.FINISHED)
    if names := list(run.logged_metrics.by_name):
        advice = f"It logged {format_list(names, 20)}. Log it, or sweep with one of these as --goal."
    else:
        advice = (
            "Its directory has no scalars at all. Log with traindeck.start_run, or give your TensorBoard writer "
            "the directory in $TENSORBOARD_LOGDIR or {logdir}, and close it at the end."
        )
    return Outcome(status=Status.FAILED, error=f"The script never logged {run.goal.metric}. {advice}")
