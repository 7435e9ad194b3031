"""Stops, resumes, continues and waits for runs. Requests reach a run through files in its directory."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from traindeck.core import locks
from traindeck.core.errors import UserError, format_list
from traindeck.core.processes import start_module
from traindeck.jobs import execution_grants
from traindeck.jobs.command import RUN_VARIABLE
from traindeck.jobs.launch import RunRequest, enqueue_run, launch_run, prepare_request, require_backend
from traindeck.jobs.queue import Queue
from traindeck.modalities.options import DataOptions
from traindeck.recipes.encoder_choice import check_unfreeze
from traindeck.recipes.plan import check_compatibility
from traindeck.runs import command_state
from traindeck.runs.editing import require_traindeck_run
from traindeck.runs.record import Status
from traindeck.runs.run_snapshot import RunSnapshot

RESUMABLE = (Status.STOPPED, Status.PRUNED, Status.INTERRUPTED, Status.FAILED)
_ARCHITECTURE_SETTINGS = ("model", "hidden", "filters", "words", "encoder", "encoder_size")
_FIXED_BY_WEIGHTS = {*_ARCHITECTURE_SETTINGS, "corrections", *DataOptions.model_fields}


def stop_run(run: RunSnapshot) -> None:
    """Cancel a queued run, or ask a running one to evaluate, save and end. Any other run is left unchanged."""
    require_traindeck_run(run, "stop")
    if not run.reread().status.is_live:
        return
    if Queue(run.path.parent).cancel(run.directory):
        execution_grants.revoke_grant(run.directory)
    else:
        run.directory.stop_request_file.touch()
        if run.record.command and not locks.is_locked(run.directory.lock_file):
            start_module("traindeck.jobs.command", run.path)


def stop_runs(runs: Sequence[RunSnapshot]) -> None:
    """Stop the queued runs first, or each running one that stops would let the next one start."""
    for run in sorted(runs, key=lambda run: run.status != Status.QUEUED):
        stop_run(run)


def can_resume(run: RunSnapshot) -> bool:
    return run.status in RESUMABLE and run.record.kind in ("recipe", "command")


def reopen_run(run: RunSnapshot, *, trust_code: bool = False) -> BinaryIO:
    """Mark an ended run as queued, and return its lock. The caller must enqueue it or train it."""
    _check_resumable(run)
    if run.record.kind == "recipe":
        require_backend(run.get_recipe())
    if execution_grants.needs_user_code(run.record) and not trust_code:
        raise execution_grants.make_untrusted_code_error(run.directory, "resume")
    command_state.load_unredacted_command(run.record)
    with ExitStack() as cleanup:
        lock = cleanup.enter_context(run.directory.lock_ended_run())
        if run.directory.read_record().status in (Status.FINISHED, Status.DIVERGED):
            raise UserError(f"'{run.name}' has been resumed already.")
        run.directory.clear_stop_state()
        run.directory.update_record(status=Status.QUEUED, error=None, resumed=time.time())
        cleanup.pop_all()
    return lock


def _check_resumable(run: RunSnapshot) -> None:
    require_traindeck_run(run, "resume")
    if can_resume(run):
        return
    advice = {
        Status.FINISHED: "To train on from its weights, say for how long: --set epochs=N.",
        Status.DIVERGED: "It would diverge again. Train a new run with a lower learning_rate.",
    }
    reason = (
        advice.get(run.status, "") if run.record.kind == "recipe" or run.status.is_live else "Run its script again."
    )
    raise UserError(f"'{run.name}' cannot be resumed: its status is {run.status}. {reason}".strip())


def resume_run(
    run: RunSnapshot, changes: Mapping[str, Any] | None = None, *, name: str | None = None, trust_code: bool = False
) -> RunSnapshot:
    """Continue a run from its checkpoint. With `changes`, start a new, linked run from its weights."""
    if not changes:
        return enqueue_run(run.directory, reopen_run(run, trust_code=trust_code))
    parent_recipe = run.get_recipe()
    recipe = parent_recipe.with_changes(changes)
    require_backend(recipe)
    fixed_settings = _FIXED_BY_WEIGHTS | ({"unfreeze"} if parent_recipe.settings.unfreeze else set())
    if changed_keys := [
        key for key, value in recipe.settings if key in fixed_settings and (key, value) not in parent_recipe.settings
    ]:
        raise UserError(
            f"A run that starts from saved weights cannot change {format_list(changed_keys)}. Train a new run."
        )
    if run.status.is_live or run.status == Status.DIVERGED or not run.directory.checkpoint_file.exists():
        raise UserError(f"'{run.name}' has no weights to go on from: its status is {run.status}.")
    request = RunRequest(
        recipe, run.load_dataset(), parent=run, encoders=run.record.encoders, thresholds=run.annotations.thresholds
    )
    check_compatibility(recipe, run.load_dataset().info)
    check_unfreeze(recipe.settings, run.record.encoders)
    if execution_grants.needs_user_code(run.record):
        if not trust_code:
            raise execution_grants.make_untrusted_code_error(
                run.directory, "resume", *(f"--set={key}={value}" for key, value in changes.items())
            )
        request = replace(request, model_source=run.directory.model_source_file.read_bytes())
    return launch_run(run.path.parent, request, name or f"{run.name[:180]} continued")


def retrain_run(run: RunSnapshot) -> RunSnapshot:
    """Launch a new run with this one's settings and threshold goal, and the current corrections."""
    recipe = run.get_recipe().with_changes({"corrections": True})
    request = replace(prepare_request(recipe), thresholds=run.reread().annotations.thresholds)
    return launch_run(run.logdir, request, f"{run.name[:180].removesuffix(' corrected')} corrected")


def follow_run(run: RunSnapshot) -> Iterator[RunSnapshot]:
    """Yield the run's state repeatedly, until it has ended."""
    queue, next_revive_time = Queue(run.path.parent), time.monotonic() + 1
    enclosing_run = os.environ.get(RUN_VARIABLE)
    if (
        enclosing_run
        and Path(enclosing_run).parent == queue.logdir
        and queue.parallel == 1
        and run.status == Status.QUEUED
    ):
        stop_run(run)
        raise UserError("This script holds the queue's only slot, so it would wait for ever. Run it without launch.")
    while True:
        run = run.reread()
        yield run
        if not run.status.is_live:
            return
        if run.status == Status.QUEUED and time.monotonic() > next_revive_time:
            queue.try_start_runners()
            next_revive_time = time.monotonic() + 1
        time.sleep(0.04)


def watch_until_ended(watch: Callable[[], object], stop: Callable[[], None]) -> None:
    """Call `watch`. On Ctrl-C, call `stop` and `watch` again, so the run is saved before the interrupt propagates."""
    try:
        watch()
    except KeyboardInterrupt:
        stop()
        watch()
        raise


def wait_for_run(run: RunSnapshot) -> RunSnapshot:
    watch_until_ended(lambda: deque(follow_run(run), maxlen=0), lambda: stop_run(run))
    return run.reread()
