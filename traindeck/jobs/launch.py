"""Creates and enqueues runs. Every validation happens before a directory is created."""

import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

from traindeck.core.dependencies import require_library
from traindeck.core.errors import UserError
from traindeck.core.files import write_atomic
from traindeck.core.permissions import restrict_permissions, restrict_tree_permissions
from traindeck.core.redaction import redact_secrets
from traindeck.datasets import corrections
from traindeck.datasets.corrections import Correction
from traindeck.datasets.dataset import Dataset, link_or_copy
from traindeck.datasets.loading import load_dataset
from traindeck.jobs import execution_grants
from traindeck.jobs.command import get_command_name
from traindeck.jobs.queue import Queue
from traindeck.recipes.auto import get_offline_recipe
from traindeck.recipes.downloads import WeightsUnavailableError, check_available
from traindeck.recipes.encoder_choice import choose_encoders
from traindeck.recipes.encoders import EncoderRecord
from traindeck.recipes.plan import TrainingPlan, check_compatibility
from traindeck.recipes.recipe import Recipe
from traindeck.recipes.settings import Settings
from traindeck.runs import command_state, marks
from traindeck.runs.dataset_registry import register_dataset
from traindeck.runs.provenance import record_provenance
from traindeck.runs.record import RunRecord, Status, Trial
from traindeck.runs.run_directory import RunDirectory, create_run_directory, make_record
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.targets.threshold import Threshold


@dataclass(frozen=True)
class RunRequest:
    """A recipe that has been checked against its data, with everything that its run will hold."""

    recipe: Recipe
    dataset: Dataset | None
    model_source: bytes | None = None
    parent: RunSnapshot | None = None
    trial: Trial | None = None
    corrections: Sequence[Correction] | None = None
    """Used if the recipe sets `corrections`. By default, the log directory's at launch."""
    goal: str | None = None
    encoders: tuple[EncoderRecord, ...] = ()
    thresholds: tuple[Threshold, ...] = ()
    """Of the run that this one continues or retrains. It is chosen again from its goal for the new weights."""


def read_model_source(file: Path) -> bytes:
    if not file.is_file():
        raise UserError(f"The model's file {file} does not exist.")
    return file.read_bytes()


def require_backend(recipe: Recipe) -> None:
    """Raise `UserError` if the library that trains `recipe` is not installed."""
    if recipe.settings.model != "trees":
        require_library("TensorFlow", f"The recipe {recipe.name}")


def prepare_request(recipe: Recipe, dataset: Dataset | None = None, source: bytes | None = None) -> RunRequest:
    """Import the data and read the model's source, unless they are given, and check that the recipe can train."""
    require_backend(recipe)
    if recipe.settings.custom_model and source is None:
        source = read_model_source(recipe.settings.custom_model[0])
    if recipe.data is None:
        if recipe.settings.model != "arithmetic":
            raise UserError(f"The recipe {recipe.name} has no data of its own. Give --data.")
        return RunRequest(recipe, None)
    dataset = dataset or load_dataset(recipe.data, recipe.settings)
    recipe = recipe.apply_objective_defaults(dataset.info.target.objective)
    check_compatibility(recipe, dataset.info)
    encoders = choose_encoders(recipe.settings, dataset)
    try:
        for encoder in encoders:
            check_available(encoder)
    except WeightsUnavailableError as error:
        offline_command = get_offline_recipe(recipe, dataset.info).format_command()
        raise WeightsUnavailableError(
            f"{error} This trains a weaker model, with no download:\n{offline_command}"
        ) from None
    recipe = replace(recipe, data=dataset.info.source)
    return RunRequest(recipe, dataset, source, encoders=encoders)


def choose_metric(settings: Settings, dataset: Dataset | None) -> str:
    """Return the name of the primary metric for a run with these `settings` on `dataset`."""
    if settings.metric or not dataset:
        return settings.metric or "accuracy"
    return dataset.info.target.choose_default_metric(dataset.load_labels())


def create_run(logdir: Path, request: RunRequest, name: str | None = None) -> tuple[RunDirectory, BinaryIO]:
    """Create the run's directory, and return it with its lock. The caller must enqueue it or train it."""
    settings, dataset = request.recipe.settings, request.dataset
    applied: list[Correction] = []
    if dataset and not request.parent and not request.trial:  # a parent or a sweep has registered it already
        dataset = register_dataset(logdir, dataset, settings)
    if settings.corrections and dataset and not request.parent:  # a parent's data has them already
        requested = marks.read_corrections(logdir) if request.corrections is None else request.corrections
        dataset, applied = corrections.apply_corrections(dataset, requested, is_class_subset=bool(settings.classes))
    record = make_record(
        kind="recipe",
        status=Status.QUEUED,
        recipe=request.recipe.name,
        config=settings.model_dump(mode="json"),
        data=dataset.info if dataset else None,
        encoders=request.encoders,
        reads_originals=bool(request.encoders and dataset and dataset.info.shrunk),
        total_steps=TrainingPlan(settings, dataset.info.splits["train"].count if dataset else 1).total_steps,
        parent=request.parent.id if request.parent else None,
        trial=request.trial,
        metric=choose_metric(settings, dataset),
        goal=request.goal,
    )
    with _create_run_atomically(logdir, request.recipe.name if name is None else name, record) as (run_directory, lock):
        if dataset and not dataset.info.bundled:
            dataset.link_into(run_directory.data_directory)
        if request.thresholds:
            run_directory.save_annotations(
                run_directory.read_annotations().model_copy(update={"thresholds": request.thresholds})
            )
        if applied:
            write_atomic(run_directory.corrections_file, corrections.serialize_corrections(applied))
        elif request.parent and request.parent.directory.corrections_file.exists():
            link_or_copy(request.parent.directory.corrections_file, run_directory.corrections_file)
        if request.model_source is not None:
            write_atomic(run_directory.model_source_file, request.model_source)
        if settings.custom_model:
            restrict_permissions([run_directory.model_source_file], [settings.custom_model[0]])
        if request.parent:
            link_or_copy(request.parent.directory.checkpoint_file, run_directory.start_weights_file)
        with suppress(FileNotFoundError):  # the working directory has been removed
            record_provenance(run_directory, settings.custom_model[0].parent if settings.custom_model else Path.cwd())
    if request.dataset and not request.dataset.info.bundled:
        restrict_tree_permissions(run_directory.path, request.dataset.list_files())
    return run_directory, lock


def launch_run(logdir: Path, request: RunRequest, name: str | None = None) -> RunSnapshot:
    return enqueue_run(*create_run(logdir, request, name))


def check_program(command: Sequence[str]) -> None:
    if not command:
        raise UserError("Give the command after --, as in: traindeck launch -- python train.py")
    if not shutil.which(command[0]):
        raise UserError(f"There is no program '{command[0]}'. For a script, try: python {shlex.join(command)}")


def create_command_run(
    logdir: Path, command: Sequence[str], name: str | None, working_directory: str, **fields: Any
) -> tuple[RunDirectory, BinaryIO]:
    """Like `create_run`, for a command that will run in `working_directory`. `fields` go into its record."""
    stored = redact_secrets(tuple(command))
    record = make_record(kind="command", status=Status.QUEUED, command=stored, folder=working_directory, **fields)
    with _create_run_atomically(logdir, get_command_name(stored) if name is None else name, record) as created:
        command_state.save_secret_command(record, command)
    return created


def launch_command(logdir: Path, command: Sequence[str], name: str | None = None) -> RunSnapshot:
    check_program(command)
    return enqueue_run(*create_command_run(logdir, command, name, str(Path.cwd())))


def enqueue_run(run_directory: RunDirectory, lock: BinaryIO, *, start_runners: bool = True) -> RunSnapshot:
    """Add a run to the queue, and grant it code execution. The caller must have named or trusted that code."""
    queue = Queue(run_directory.path.parent)
    if execution_grants.needs_user_code(run_directory.read_record()):
        execution_grants.grant_execution(run_directory)
    queue.add(run_directory, lock)
    if start_runners:
        queue.start_runners()
    return RunSnapshot.read(run_directory.path)


@contextmanager
def _create_run_atomically(logdir: Path, name: str, record: RunRecord) -> Iterator[tuple[RunDirectory, BinaryIO]]:
    """Yield a new run directory and its lock.

    Save `record` if the block succeeds, and otherwise remove the directory.
    """
    run_directory, lock = create_run_directory(logdir, name)
    try:
        yield run_directory, lock
        run_directory.save_record(record)
    except BaseException:
        lock.close()
        shutil.rmtree(run_directory.path, ignore_errors=True)
        raise
