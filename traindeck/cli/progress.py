"""Shows training progress in the terminal. Ctrl-C stops the run; a second Ctrl-C exits while the run saves itself."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from traindeck.cli import output
from traindeck.core.formatting import format_duration
from traindeck.core.terminal import escape_control_characters
from traindeck.jobs import control
from traindeck.runs.record import Status
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.sweeps import control as sweep_control
from traindeck.sweeps.ranking import SCORED_STATUSES, get_run_value
from traindeck.sweeps.sweep import Sweep

UpdateProgress = Callable[[str, int, int | None], None]


@contextmanager
def _show_progress_bar() -> Iterator[UpdateProgress]:
    console, columns = Console(stderr=True), (BarColumn(), TextColumn("{task.description}", markup=False))
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda text, done, total: bar.update(
            task, description=escape_control_characters(text), completed=done, total=total
        )


def _watch_until_ended(watch: Callable[[], None], stop: Callable[[], None]) -> None:
    def announce_and_stop() -> None:
        output.print_messages("Stopping, and saving what there is.")
        stop()

    with suppress(KeyboardInterrupt):
        control.watch_until_ended(watch, announce_and_stop)


def _describe_progress(run: RunSnapshot) -> str:
    if run.progress and (phase := run.progress.phase):
        remaining_text = f", {format_duration(run.progress.seconds_left)} left" if run.progress.seconds_left else ""
        return f"{phase.name}, {phase.done:,} of {phase.total:,}{remaining_text}"
    if not run.step:
        return "waiting" if run.status == Status.QUEUED else "starting"
    parts = [f"step {run.step:,}"]
    if run.primary_value:
        parts.append(f"validation {run.primary_metric.format_value(run.primary_value)}")
    if run.progress and run.progress.seconds_left:
        parts.append(f"{format_duration(run.progress.seconds_left)} left")
    return ", ".join(parts)


def watch_run(run: RunSnapshot) -> RunSnapshot:
    def watch() -> None:
        with _show_progress_bar() as draw:
            for current in control.follow_run(run):
                draw(f"{current.name}: {_describe_progress(current)}", *current.progress_counts)

    _watch_until_ended(watch, lambda: control.stop_run(run))
    return run.reread()


def watch_command(run: RunSnapshot, *, to_stderr: bool) -> RunSnapshot:
    """Stream the command's output until it ends, and return the ended run."""
    run.directory.output_log.touch()
    with run.directory.output_log.open("rb") as log:
        target = (sys.stderr if to_stderr else sys.stdout).buffer

        def watch() -> None:
            for _ in control.follow_run(run):
                target.write(log.read())
                target.flush()

        _watch_until_ended(watch, lambda: control.stop_run(run))
    return run.reread()


def watch_sweep(sweep: Sweep) -> None:
    from traindeck.rendering.tables import format_score

    plan = sweep.read_plan()
    values: dict[str, float | None] = {}

    def watch() -> None:
        with _show_progress_bar() as draw:
            for runs in sweep_control.follow_sweep(sweep):
                ended, total = [run for run in runs if not run.status.is_live], plan.trials * plan.repeats
                values.update(
                    (run.id, get_run_value(run, plan.metric))
                    for run in ended
                    if run.status in SCORED_STATUSES and run.id not in values
                )
                scores = (value for value in values.values() if value is not None)
                best = format_score(plan, min(scores, key=lambda value: plan.ranking_goal.sign * value, default=None))
                best_text = f", best {best}" if best else ""
                draw(f"{plan.name}: {len(ended)} of {total} runs{best_text}", len(ended), total)

    _watch_until_ended(watch, lambda: sweep_control.stop_sweep(sweep))
