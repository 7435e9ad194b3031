"""Commands that list and show runs, recipes, datasets and sweeps."""

from dataclasses import asdict
from importlib import import_module
from typing import Annotated, Any

from cyclopts import Parameter

from traindeck.cli import output, printers
from traindeck.cli.options import Goal, Json, Logdir, RunArgument, SettingOverrides, Split, resolve_run_arguments
from traindeck.core.formatting import format_count, format_number

_MAX_PRINTED_COLUMNS = 60


def ui(
    *,
    logdir: Logdir = None,
    port: Annotated[int | None, Parameter(help="By default 8501, or the next that is free.")] = None,
    host: Annotated[str, Parameter(help="The address to listen on.")] = "127.0.0.1",
    no_browser: Annotated[bool, Parameter(help="Print the link without opening it.")] = False,
) -> None:
    """Serve the dashboard, with TensorBoard at /tensorboard/ on the same port."""
    from traindeck.runs.logdir import resolve_logdir

    import_module("traindeck.app.server.http_server").serve(
        resolve_logdir(logdir), host=host, port=port, browser=not no_browser
    )


def recipes(
    name: Annotated[str | None, Parameter(help="A recipe, to see all of its settings.")] = None,
    /,
    *,
    logdir: Logdir = None,
    json: Json = False,
) -> None:
    """List the recipes and their settings."""
    from traindeck.core.formatting import format_setting_value
    from traindeck.recipes.recipe import load_built_in_recipes, load_recipe
    from traindeck.recipes.settings import Settings

    selected_recipes = [load_recipe(name)] if name else list(load_built_in_recipes().values())
    if json:
        output.print_json(
            [
                {"name": entry.name, "summary": entry.summary, "data": entry.data, "config": entry.settings}
                for entry in selected_recipes
            ]
        )
    elif name:
        rows = (
            [key, format_setting_value(value), Settings.model_fields[key].description]
            for key, value in selected_recipes[0].settings
        )
        output.print_table(["setting", "value", "meaning"], rows)
    else:
        for recipe in selected_recipes:
            output.print_line(f"{recipe.name:<9} {recipe.summary}")
            overrides = recipe.settings.model_dump(exclude_defaults=True)
            output.print_line(
                " " * 10 + " ".join(f"{key}={format_setting_value(value)}" for key, value in overrides.items()) + "\n"
            )
        output.print_line("`traindeck recipes NAME` explains every setting.")


def runs(
    *,
    goal: Goal = None,
    include_hidden: Annotated[bool, Parameter(name="--all", help="List hidden runs too.")] = False,
    logdir: Logdir = None,
    json: Json = False,
) -> None:
    """List the runs, the newest first, or with --goal the best first."""
    from traindeck.jobs.queue import Queue
    from traindeck.runs.logdir import resolve_logdir
    from traindeck.runs.overview import list_runs
    from traindeck.runs.ranking import select_listed_runs

    directory = resolve_logdir(logdir)
    Queue(directory).try_start_runners()
    all_runs = list_runs(directory, include_recipe_metrics=json or goal is not None)
    listed_runs = select_listed_runs(all_runs, goal, include_hidden=include_hidden)
    if json:
        output.print_json([run.to_json() for run in listed_runs])
    elif listed_runs:
        printers.print_runs_table(listed_runs)
    if not all_runs and not json:
        output.print_messages(f"There are no runs in {directory}. Start one with: traindeck train quick")
    elif len(listed_runs) < len(all_runs):
        output.print_messages(f"--all lists {format_count(len(all_runs) - len(listed_runs), 'hidden run')} too.")


def show(
    run: RunArgument,
    /,
    *,
    split: Split = None,
    toml: Annotated[bool, Parameter(help="Print the run as a recipe file, which repeats it.")] = False,
    source: Annotated[bool, Parameter(help="Print what made it: commit, packages and uncommitted changes.")] = False,
    logdir: Logdir = None,
    json: Json = False,
) -> None:
    """Show a run's settings, metrics, findings, per-class table and confusion matrix."""
    from traindeck.evaluation.findings import collect_findings
    from traindeck.evaluation.split_evaluation import evaluate_split
    from traindeck.runs.system_load import compute_peak_load

    (snapshot,) = resolve_run_arguments(logdir, run)
    if toml:
        return output.print_line(snapshot.get_recipe().to_toml())
    if source and not json:
        return printers.print_provenance(snapshot)
    events = snapshot.read_events()
    output.print_messages(*events.warnings)
    empty_evaluation: dict[str, Any] = {"classes": [], "confusion": [], "per_class": {}}
    details = snapshot.to_json() | (
        evaluate_split(snapshot, split).to_json() if snapshot.splits or split else empty_evaluation
    )
    details["findings"] = [asdict(finding) for finding in collect_findings(snapshot, events)]
    details["peak_load"] = {} if snapshot.is_external else compute_peak_load(snapshot.directory)
    details |= snapshot.read_source().model_dump(exclude={"checkout"})
    if json:
        return output.print_json(details)
    printers.print_run_details(details)
    if "baseline" in details:
        printers.print_split_details(details)
    elif events.curves:
        from traindeck.rendering.tables import build_last_and_best_table

        output.print_line()
        output.print_table(*build_last_and_best_table([snapshot], [events]))


def data(
    source: Annotated[str, Parameter(help="mnist, news, or the path of a directory, table, .npz file or archive.")],
    /,
    *,
    changes: SettingOverrides = None,
    logdir: Logdir = None,
    json: Json = False,
) -> None:
    """Check a dataset and summarise it."""
    from traindeck.datasets import summary
    from traindeck.datasets.loading import load_dataset
    from traindeck.modalities.options import DataOptions
    from traindeck.modalities.registry import create_modality
    from traindeck.recipes.plan import list_compatible_recipes
    from traindeck.recipes.settings import parse_pairs
    from traindeck.runs.dataset_registry import apply_registered_ids
    from traindeck.runs.logdir import resolve_logdir

    options = DataOptions.parse(parse_pairs(changes))
    dataset = apply_registered_ids(resolve_logdir(logdir), load_dataset(source, options), options)
    info, splits, columns = dataset.info, summary.summarize_splits(dataset), summary.get_named_columns(dataset.info)
    output.print_messages(*summary.list_import_warnings(dataset))
    if json:
        details: dict[str, Any] = {
            "modality": info.modality,
            "shape": info.shape,
            "target_type": info.target_type,
            "classes": info.classes,
            "label_counts": dataset.label_counts,
            "splits": splits,
        }
        details["columns"] = [
            column.model_dump(include={"name", "kind", "reason"}, exclude_none=True) for column in columns
        ]
        details["decisions"] = [decision._asdict() for decision in summary.list_import_decisions(info)]
        return output.print_json(
            details | {"skipped": summary.list_skipped_items(dataset), "duplicates": dataset.duplicates}
        )
    output.print_line(
        f"{summary.describe_dataset(info)} Recipes that fit: {', '.join(list_compatible_recipes(info))}.\n"
    )
    output.print_table(["about", "decided", "to change it, --set"], summary.list_import_decisions(info))
    if columns:
        output.print_line()
        rows = ([column.name, column.kind, column.reason or ""] for column in columns[:_MAX_PRINTED_COLUMNS])
        output.print_table(["column", "kind (column_kinds=NAME:KIND)", ""], rows)
        omitted_count = len(columns) - _MAX_PRINTED_COLUMNS
        output.print_line(f"And {omitted_count:,} more, which --json lists.\n" if omitted_count > 0 else "")
    else:
        output.print_line()
    rows = (
        [
            name,
            f"{statistics.count:,}",
            *map(format_number, (statistics.min, statistics.max, statistics.mean, statistics.std)),
        ]
        for name, statistics in splits.items()
    )
    output.print_table(["split", "examples", "min", "max", "mean", "std"], rows)
    output.print_line(f"These figures are of {create_modality(info).statistics_description}.\n")
    names = splits["train"].per_class
    count_rows = ([name, *(statistics.per_class[name] for statistics in splits.values())] for name in names)
    output.print_table(["class" if info.classes else "label", *splits], count_rows)


def sweeps(
    sweep: Annotated[str | None, Parameter(help="A sweep's id or name, to see its ranking.")] = None,
    /,
    *,
    logdir: Logdir = None,
    json: Json = False,
) -> None:
    """List the sweeps, or rank one's trials."""
    from traindeck.core.errors import make_unknown_name_error
    from traindeck.runs.logdir import find_runs, resolve_logdir
    from traindeck.sweeps.sweep import find_sweep, find_sweeps

    directory = resolve_logdir(logdir)
    plans_by_sweep, all_runs = find_sweeps(directory), find_runs(directory)
    if sweep:
        if (selected_sweep := find_sweep(directory, sweep)) is None:
            raise make_unknown_name_error("sweep", sweep, [entry.id for entry in plans_by_sweep])
        return printers.print_sweep_ranking(selected_sweep, json)
    rows = [
        {
            "id": entry.id,
            "name": plan.name,
            "status": entry.determine_status(entry.list_runs(all_runs)),
            "runs": plan.trials * plan.repeats,
        }
        for entry, plan in plans_by_sweep.items()
    ]
    if json:
        return output.print_json(rows)
    output.print_table(["id", "name", "status", "runs"], (list(row.values()) for row in rows))


COMMANDS = (ui, runs, show, recipes, data, sweeps)
