"""Commands that train."""

from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from traindeck.cli import output, printers
from traindeck.cli.options import (
    Data,
    Detach,
    Goal,
    Json,
    Logdir,
    Name,
    SettingOverrides,
    TrustCode,
    resolve_run_arguments,
)
from traindeck.core.formatting import format_count

if TYPE_CHECKING:
    from traindeck.runs.run_snapshot import RunSnapshot
    from traindeck.sweeps.sweep import Sweep

RecipeName = Annotated[str, Parameter(help="A built-in recipe, or a TOML file. auto picks the best for the data.")]


def train(
    recipe: RecipeName = "auto",
    /,
    *,
    data: Data = None,
    changes: SettingOverrides = None,
    name: Name = None,
    detach: Detach = False,
    logdir: Logdir = None,
    json: Json = False,
) -> int:
    """Train a recipe. Ctrl-C stops it, and the run is evaluated and saved."""
    from traindeck.jobs import standby
    from traindeck.recipes import auto
    from traindeck.recipes.settings import parse_pairs
    from traindeck.runs.logdir import resolve_logdir

    directory, pairs = resolve_logdir(logdir), parse_pairs(changes)
    if not auto.is_auto(recipe):
        auto.resolve_recipe(recipe, pairs, data)  # so that a mistake starts nothing
    if not detach:
        standby.start_standby_runner(directory, recipe, data)  # the trainer's library loads while the data does
    from traindeck.datasets import summary
    from traindeck.evaluation.corrections import get_launch_messages
    from traindeck.jobs import launch

    choice = auto.resolve_recipe(recipe, pairs, data)
    request = launch.prepare_request(choice.recipe)
    if request.dataset and not request.dataset.info.bundled:
        output.print_messages(
            summary.describe_dataset(request.dataset.info), *summary.list_import_warnings(request.dataset)
        )
    output.print_messages(*filter(None, [choice.format_explanation(request.dataset)] if request.dataset else []))
    queued = launch.launch_run(directory, request, name)
    output.print_messages(*get_launch_messages(queued))
    return _follow_runs([queued], detach, json)


def resume(
    runs: Annotated[list[str], Parameter(help="Runs, or a sweep's id.")],
    /,
    *,
    changes: SettingOverrides = None,
    name: Name = None,
    detach: Detach = False,
    trust_code: TrustCode = False,
    logdir: Logdir = None,
    json: Json = False,
) -> int:
    """Continue stopped or interrupted runs. With --set epochs=N, start a new run from a run's weights."""
    from traindeck.core.errors import UserError
    from traindeck.jobs import control
    from traindeck.recipes.settings import parse_pairs
    from traindeck.runs.logdir import resolve_logdir
    from traindeck.sweeps import control as sweep_control
    from traindeck.sweeps.sweep import find_sweep

    if len(runs) == 1 and (selected_sweep := find_sweep(resolve_logdir(logdir), runs[0])):
        if changes:
            raise UserError("A sweep is resumed as it was planned. To change its settings, start a new one.")
        sweep_control.resume_sweep(selected_sweep, trust_code=trust_code)
        return _follow_sweep(selected_sweep, detach, json)
    resumed = [
        control.resume_run(run, parse_pairs(changes), name=name, trust_code=trust_code)
        for run in resolve_run_arguments(logdir, *runs)
    ]
    return _follow_runs(resumed, detach, json)


def launch(
    *command: Annotated[str, Parameter(help="The command, after --.")],
    name: Name = None,
    detach: Detach = False,
    logdir: Logdir = None,
    json: Json = False,
) -> int:
    """Run your own training script as a managed run: traindeck launch -- python train.py"""
    from traindeck.jobs.launch import launch_command
    from traindeck.runs.logdir import resolve_logdir

    return _follow_runs([launch_command(resolve_logdir(logdir), command, name)], detach, json)


def _follow_runs(runs: list[RunSnapshot], detach: bool, json: bool) -> int:
    """Unless `detach`, watch `runs` until they end and print their results. Return the exit code."""
    if detach:
        printers.print_action_results(runs, "Queued", json)
        return 0
    from traindeck.cli.progress import watch_command, watch_run
    from traindeck.runs.overview import add_overviews

    ended = add_overviews(
        [watch_command(run, to_stderr=json) if run.record.command else watch_run(run) for run in runs]
    )
    if json:
        printers.print_runs_json(ended)
    for run in ended:
        if run.record.error:
            output.print_messages(f"{run.name} ({run.id}) {run.status}. {run.record.error}")
        elif not json:
            printers.print_run_result(run)
    return int(any(run.record.error for run in ended))


def sweep(
    *target: Annotated[str, Parameter(help="A recipe, by default auto. Or after --, your command, with each {KEY}.")],
    grid: Annotated[list[str] | None, Parameter(help="KEY=A,B: try each value. Lists go in brackets.")] = None,
    search: Annotated[list[str] | None, Parameter(help="KEY=LOW:HIGH: let Optuna choose in the range.")] = None,
    trials: Annotated[int | None, Parameter(help="How many trials a search makes; by default 20.")] = None,
    repeats: Annotated[int, Parameter(help="Seeds for each trial.")] = 1,
    goal: Goal = None,
    prune: Annotated[bool, Parameter(help="Stop trials early that are far behind the others.")] = False,
    ray: Annotated[str | None, Parameter(help="The address of a Ray cluster to train on.")] = None,
    data: Data = None,
    changes: SettingOverrides = None,
    name: Name = None,
    detach: Detach = False,
    logdir: Logdir = None,
    json: Json = False,
) -> int:
    """Train many runs of a recipe or of your own script, and rank them."""
    from traindeck.evaluation.corrections import get_sweep_messages
    from traindeck.recipes import auto
    from traindeck.recipes.settings import parse_pairs
    from traindeck.runs.logdir import resolve_logdir
    from traindeck.sweeps import control, scripts
    from traindeck.sweeps.plan import plan_sweep

    space: dict[str, Any] = {"grid": parse_pairs(grid, "--grid"), "search": parse_pairs(search, "--search")}
    space |= {"trials": trials, "repeats": repeats, "goal": goal, "prune": prune, "name": name}
    if scripts.is_command(target):
        scripts.refuse_recipe_options({"--data": data, "--set": changes, "--ray": ray})
        plan = scripts.plan_script_sweep(target, **space)
    else:
        choice = auto.resolve_recipe(next(iter(target), "auto"), parse_pairs(changes), data)
        plan = plan_sweep(choice.recipe, ray=ray, **space)
        output.print_messages(*filter(None, [choice.format_explanation(plan.load_first_dataset())]))
    output.print_messages(*plan.list_data_warnings(), *get_sweep_messages(resolve_logdir(logdir), plan))
    started = control.start_sweep(resolve_logdir(logdir), plan, target)
    output.print_messages(f"Started the sweep {started.id}, of {format_count(plan.trials * plan.repeats, 'run')}.")
    return _follow_sweep(started, detach, json)


def _follow_sweep(sweep: Sweep, detach: bool, json: bool) -> int:
    """Unless `detach`, watch `sweep` until it ends and print its ranking. Return the exit code."""
    if not detach:
        from traindeck.cli.progress import watch_sweep

        watch_sweep(sweep)
    if json or not detach:
        printers.print_sweep_ranking(sweep, json)
    runs = sweep.list_runs()
    return int(bool(runs) and all(run.record.error for run in runs))


COMMANDS = (train, resume, sweep, launch)
