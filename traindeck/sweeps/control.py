"""Starts, stops, resumes and waits for a sweep as a whole."""

import shlex
import time
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from traindeck.core.errors import UserError
from traindeck.core.processes import describe_exit, start_module
from traindeck.jobs import control
from traindeck.runs import command_state, marks
from traindeck.runs.run_directory import make_run_id
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.sweeps.plan import SweepPlan
from traindeck.sweeps.sweep import Sweep


def start_sweep(logdir: Path, plan: SweepPlan, command: Sequence[str] = ()) -> Sweep:
    """Store `plan` and start its driver. `command` is a script's, with the secrets that the plan has hidden."""
    sweep = Sweep(logdir, make_run_id(plan.name))
    try:
        if plan.script:
            command_state.save_secret_command(plan, command)
        else:
            sweep.snapshot.capture(plan, marks.read_corrections(logdir) if plan.uses_corrections else ())
    except BaseException:
        sweep.snapshot.remove()
        raise
    with sweep.lock_sweeps():
        _start_driver(sweep, plan)
    return sweep


def resume_sweep(sweep: Sweep, *, trust_code: bool = False) -> None:
    """Resume the trials that were stopped, interrupted or failed, and create the remaining ones."""
    with sweep.lock_sweeps():
        if not sweep.get_file("json").exists():
            raise UserError(f"The sweep {sweep.id} has been deleted.")
        _resume_locked(sweep, sweep.read_plan(), trust_code)


def _resume_locked(sweep: Sweep, plan: SweepPlan, trust_code: bool) -> None:
    if sweep.has_driver:
        raise UserError(f"The sweep {sweep.id} is still running.")
    if (plan.needs_user_code or plan.ray) and not trust_code:
        command = shlex.join(["traindeck", "resume", sweep.id, "--logdir", str(sweep.logdir), "--trust-code"])
        description = f"runs `{shlex.join(plan.command)}`" if plan.script else "runs the code that its model names"
        description = f"sends its data to the Ray cluster at {plan.ray}" if plan.ray else description
        raise UserError(f"This sweep {description}. If you trust that, type: {command}")
    command_state.load_unredacted_command(plan)
    sweep.get_file("stop").unlink(missing_ok=True)
    _start_driver(sweep, plan.model_copy(update={"error": None}))


def _start_driver(sweep: Sweep, plan: SweepPlan) -> None:
    sweep.save_plan(plan)
    driver = start_module("traindeck.sweeps.driver", sweep.logdir, sweep.id)
    while not sweep.has_driver and driver.poll() is None:
        time.sleep(0.01)
    if driver.returncode:
        raise UserError(f"The sweep's driver {describe_exit(driver.returncode)}.")


def stop_sweep(sweep: Sweep) -> None:
    sweep.get_file("stop").touch()
    control.stop_runs(sweep.list_runs())


def follow_sweep(sweep: Sweep) -> Iterator[list[RunSnapshot]]:
    """Yield the sweep's runs repeatedly, until all have ended."""
    while True:
        start_time, has_driver = time.monotonic(), sweep.has_driver
        runs = sweep.list_runs()
        yield runs
        if not has_driver and not any(run.status.is_live for run in runs):
            break
        time.sleep(0.2 + 10 * (time.monotonic() - start_time))
    plan = sweep.read_plan()
    if plan.error:
        raise UserError(f"The sweep {sweep.id} ended early. {plan.error}")
    if plan.trials_to_come and not sweep.get_file("stop").exists():
        command = f"traindeck resume {sweep.id}" + (" --trust-code" if plan.needs_user_code or plan.ray else "")
        raise UserError(f"The sweep's driver was killed before it made every trial. Type: {command}")


def wait_for_sweep(sweep: Sweep) -> None:
    control.watch_until_ended(lambda: deque(follow_sweep(sweep), maxlen=0), lambda: stop_sweep(sweep))
