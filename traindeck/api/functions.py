"""The functions of the Python API. Each corresponds to the command of the same name."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from traindeck.api.run import DataFrame, Run, emit_warnings, make_dataframe
from traindeck.core.cache import measure_cache_usage
from traindeck.core.errors import UserError
from traindeck.datasets import summary
from traindeck.datasets.in_memory import resolve_source
from traindeck.evaluation import comparison
from traindeck.evaluation.corrections import get_launch_messages
from traindeck.evaluation.suspects import evaluate_for_suspects
from traindeck.jobs import launch, standby
from traindeck.recipes import auto
from traindeck.recipes.downloads import describe_downloads
from traindeck.recipes.encoder_choice import choose_encoders
from traindeck.runs import overview
from traindeck.runs.logdir import require_runs, resolve_logdir, resolve_runs
from traindeck.runs.marks import Mark, import_marks, read_marks
from traindeck.runs.ranking import select_listed_runs
from traindeck.runs.record import Status
from traindeck.runs.run_snapshot import RunSnapshot

PathLike = str | Path | None
Reference = Run | str | Path


def train(
    recipe: str | Path = "auto",
    *,
    data: Any = None,
    name: str | None = None,
    logdir: PathLike = None,
    detach: bool = False,
    **settings: Any,
) -> Run:
    """Train a recipe in the background and, unless `detach`, wait for it. Raises `UserError` if the run fails.

    `data` is a built-in name, a path, a DataFrame, or a pair of inputs and labels.
    """
    directory, source = resolve_logdir(logdir), resolve_source(data)
    standby.start_standby_runner(directory, recipe, source)
    resolved_recipe = auto.resolve_recipe(recipe, settings, source).recipe
    request = launch.prepare_request(resolved_recipe)
    emit_warnings(summary.list_import_warnings(request.dataset) if request.dataset else [])
    emit_warnings(describe_downloads(request.encoders))
    run = Run(queued := launch.launch_run(directory, request, name))
    emit_warnings(get_launch_messages(queued, only_warnings=True))
    if not detach and run.wait().status in (Status.FAILED, Status.INTERRUPTED):
        raise UserError(f"The run {run.id} did not finish. {run.error}")
    return run


def sweep(
    recipe: str | Path = "auto",
    *,
    command: Sequence[str | Path] | None = None,
    grid: Mapping[str, Sequence[Any]] | None = None,
    search: Mapping[str, tuple[float, float]] | None = None,
    trials: int | None = None,
    repeats: int = 1,
    goal: str | None = None,
    prune: bool = False,
    ray: str | None = None,
    data: Any = None,
    name: str | None = None,
    logdir: PathLike = None,
    **settings: Any,
) -> DataFrame:
    """Train many runs of a recipe or a command, wait for them, and return them as `list_runs` does, the best first."""
    from traindeck.evaluation.corrections import get_sweep_messages
    from traindeck.sweeps import control, scripts
    from traindeck.sweeps.plan import plan_sweep
    from traindeck.sweeps.ranking import rank_runs

    if isinstance(command, str) or not isinstance(recipe, str | Path):
        raise UserError('Give a script as a list of words: command=["python", "train.py", "--lr", "{lr}"].')
    space: dict[str, Any] = {"grid": grid or {}, "search": search or {}, "trials": trials, "repeats": repeats}
    space |= {"goal": goal, "prune": prune, "name": name}
    if argv := [str(argument) for argument in command or ()]:
        recipe_options = {"recipe": None if recipe == "auto" else recipe, "data": data, "ray": ray}
        scripts.refuse_recipe_options(recipe_options | settings)
        plan = scripts.plan_script_sweep(argv, **space)
    else:
        plan = plan_sweep(auto.resolve_recipe(recipe, settings, resolve_source(data)).recipe, ray=ray, **space)
        emit_warnings(describe_downloads(choose_encoders(plan.get_first_recipe().settings, plan.load_first_dataset())))
    emit_warnings(plan.list_data_warnings())
    emit_warnings(get_sweep_messages(resolve_logdir(logdir), plan))
    started = control.start_sweep(resolve_logdir(logdir), plan, argv)
    control.wait_for_sweep(started)
    return _make_runs_table(rank_runs(overview.add_overviews(started.list_runs())))


def list_runs(logdir: PathLike = None, *, goal: str | None = None, include_hidden: bool = False) -> DataFrame:
    """Return a row for each run, with its settings and each metric's last value.

    The newest are first, or the best by `goal`.
    """
    return _make_runs_table(
        select_listed_runs(overview.list_runs(resolve_logdir(logdir)), goal, include_hidden=include_hidden)
    )


def _make_runs_table(runs: Sequence[RunSnapshot]) -> DataFrame:
    leading_columns = [
        "id",
        "name",
        "status",
        "recipe",
        "step",
        "train_seconds",
        "validation_accuracy",
        "validation_loss",
    ]
    rows = []
    for run in runs:
        row = run.to_json()
        row["is_hidden"] = row.pop("hidden")  # `hidden` is a setting of most networks
        row |= {f"{split}_{key}": value for split, metrics in row["metrics"].items() for key, value in metrics.items()}
        # A setting with the name of one of our own columns, such as `source`, is kept apart from it.
        row |= {f"config.{key}" if key in row else key: value for key, value in run.record.config.items()}
        rows.append(row | {key: value for key, value in row["summary"].items() if key not in row})
    return make_dataframe(rows, columns=list(dict.fromkeys([*leading_columns, *(key for row in rows for key in row)])))


def _resolve_references(runs: Sequence[Reference], logdir: PathLike) -> list[RunSnapshot]:
    references = [run.path if isinstance(run, Run) else run for run in runs]
    return overview.add_overviews(resolve_runs(resolve_logdir(logdir), references))


def open_run(run: str | Path = "latest", logdir: PathLike = None) -> Run:
    """Open a run by its id, its name, a unique prefix of either, its path, or "latest"."""
    return Run(resolve_runs(resolve_logdir(logdir), [run])[0])


def compare(
    *runs: Reference, split: str | None = None, metric: str | None = None, logdir: PathLike = None
) -> dict[str, Any]:
    """Return the difference in `metric` with its interval, p-value and verdict, as `compare --json` prints them."""
    return comparison.compare_runs(_resolve_references(runs, logdir), split, metric).to_json()


def suspects(
    run: Reference,
    *more: Reference,
    split: str | None = None,
    top: int = 50,
    folds: int | None = None,
    trust_code: bool = False,
    logdir: PathLike = None,
) -> DataFrame:
    """Return the examples whose label is most likely wrong, by one run or by the average of several."""
    evaluation = evaluate_for_suspects(
        _resolve_references([run, *more], logdir), split, folds=folds, trust_code=trust_code
    )
    return make_dataframe(evaluation.list_suspects(evaluation.run.logdir, top))


def marks(import_file: PathLike = None, *, logdir: PathLike = None) -> DataFrame:
    """Return a row for each mark, after adding those of the CSV file `import_file`, if given."""
    directory = resolve_logdir(logdir)
    if import_file is not None:
        import_marks(directory, Path(import_file))
    return make_dataframe([dict(mark) for mark in read_marks(directory).values()], columns=list(Mark.model_fields))


def export(*runs: Reference, output: str | Path, include_replaced: bool = False, logdir: PathLike = None) -> int:
    """Write every scalar point of these runs, or of all, to .csv or .parquet. Return the number of points."""
    from traindeck.runs.export import export_scalars

    selected = _resolve_references(runs, logdir) if runs else require_runs(resolve_logdir(logdir))
    points, problems = export_scalars(selected, Path(output), include_replaced=include_replaced)
    emit_warnings(problems)
    return points


def report(
    run: Reference,
    *more: Reference,
    output: str | Path,
    split: str | None = None,
    overlay: Sequence[str] = (),
    logdir: PathLike = None,
) -> None:
    """Write one HTML file that opens offline. `overlay` names metrics to draw on one chart."""
    from traindeck.rendering.report import write_report

    write_report(_resolve_references([run, *more], logdir), Path(output), split, overlay)


def cache(*, clear: bool = False) -> DataFrame:
    """Return a row for each topic of the cache outside the log directory; with `clear`, after emptying them."""
    return make_dataframe([asdict(topic) for topic in measure_cache_usage(clear=clear)])
