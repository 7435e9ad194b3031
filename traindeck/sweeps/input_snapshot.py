"""A sweep's data, corrections and model files as they were at launch, kept until each trial has its own copy."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from secrets import token_hex

from traindeck.core import files
from traindeck.core.errors import UserError
from traindeck.core.frozen_model import FrozenModel
from traindeck.datasets.corrections import Correction, parse_corrections
from traindeck.datasets.dataset import Dataset
from traindeck.datasets.info import DataInfo
from traindeck.datasets.loading import load_dataset
from traindeck.jobs.launch import RunRequest, prepare_request, read_model_source
from traindeck.modalities.options import DataOptions
from traindeck.recipes.recipe import Recipe
from traindeck.runs.dataset_registry import apply_registered_ids, register_dataset
from traindeck.runs.run_directory import RunDirectory
from traindeck.runs.run_snapshot import RunSnapshot, open_run_dataset
from traindeck.sweeps.plan import SweepPlan


class _Import(FrozenModel):
    options: DataOptions
    info: DataInfo
    folder: str


class _Index(FrozenModel):
    imports: list[_Import] = []
    models: dict[str, str] = {}
    """The directory that holds each of the user's model files, by the file's original path."""
    corrections: list[Correction] = []


@dataclass
class InputSnapshot:
    """Each import and each model file has a subdirectory of `path`, laid out as a run directory is."""

    path: Path
    logdir: Path

    def capture(self, plan: SweepPlan, corrections: Sequence[Correction] = ()) -> None:
        """Store the inputs that the trials of `plan` need."""
        self._index.corrections.extend(corrections)
        for model in plan.grid.get("model", [plan.config["model"]]):
            self._get_model_source(plan.build_recipe({"model": model}))
        choices = {key: values for key, values in plan.grid.items() if key in DataOptions.model_fields}
        lower_bounds = {key: int(bounds.low) if bounds.whole else bounds.low for key, bounds in plan.search.items()}
        for values in islice(product(*choices.values()), plan.trials):
            self._get_dataset(plan.build_recipe(lower_bounds | dict(zip(choices, values, strict=True))))

    def restore_from_trial(self, run: RunSnapshot) -> None:
        """Take any missing inputs from one of the sweep's existing trials."""
        recipe = run.get_recipe()
        if self._find_import(recipe) is None:
            if not self._index.corrections and run.directory.corrections_file.exists():
                self._index.corrections.extend(parse_corrections(run.directory.corrections_file.read_bytes()))
            self._store_dataset(recipe, run.load_dataset())
        if recipe.settings.custom_model and str(recipe.settings.custom_model[0]) not in self._index.models:
            self._store_model_source(recipe.settings.custom_model[0], run.directory.model_source_file.read_bytes())

    def prepare_request(self, recipe: Recipe) -> RunRequest:
        request = prepare_request(recipe, self._get_dataset(recipe), self._get_model_source(recipe))
        return replace(request, corrections=self._index.corrections)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            files.remove_path(self.path)

    @cached_property
    def _index(self) -> _Index:
        with suppress(FileNotFoundError):
            return _Index.model_validate_json((self.path / "index.json").read_bytes())
        return _Index()

    def _find_import(self, recipe: Recipe) -> _Import | None:
        options = recipe.settings.to_data_options()
        return next((stored_import for stored_import in self._index.imports if stored_import.options == options), None)

    def _get_dataset(self, recipe: Recipe) -> Dataset:
        if stored_import := self._find_import(recipe):
            return open_run_dataset(self._get_directory(stored_import.folder), stored_import.info)
        # A search may choose a way of importing that nobody could know at launch. That needs the source itself.
        assert recipe.data
        dataset = register_dataset(self.logdir, load_dataset(recipe.data, recipe.settings), recipe.settings)
        if any(
            self._import_again(recipe.data, stored_import).info != stored_import.info
            for stored_import in self._index.imports[:1]
        ):
            raise UserError(
                f"{recipe.data} has changed since the sweep began, and the next trial must import it in a new way. "
                "Put the data back and resume, or start a new sweep."
            )
        self._store_dataset(recipe, dataset)
        return self._get_dataset(recipe)

    def _import_again(self, source: str | Path, stored_import: _Import) -> Dataset:
        return apply_registered_ids(self.logdir, load_dataset(source, stored_import.options), stored_import.options)

    def _get_model_source(self, recipe: Recipe) -> bytes | None:
        if not recipe.settings.custom_model:
            return None
        file = recipe.settings.custom_model[0]
        if str(file) not in self._index.models:
            self._store_model_source(file, read_model_source(file))
        return self._get_directory(self._index.models[str(file)]).model_source_file.read_bytes()

    def _store_dataset(self, recipe: Recipe, dataset: Dataset) -> None:
        directory = self._create_directory()
        if not dataset.info.bundled:
            dataset.link_into(directory.data_directory)
        stored_import = _Import(
            options=recipe.settings.to_data_options(), info=dataset.info, folder=directory.path.name
        )
        self._index.imports.append(stored_import)
        self._save_index()

    def _store_model_source(self, file: Path, source: bytes) -> None:
        directory = self._create_directory()
        files.write_atomic(directory.model_source_file, source)
        self._index.models[str(file)] = directory.path.name
        self._save_index()

    def _get_directory(self, name: str) -> RunDirectory:
        return RunDirectory(self.path / Path(name).name)

    def _create_directory(self) -> RunDirectory:
        directory = self._get_directory(token_hex(6))
        directory.path.mkdir(parents=True)
        return directory

    def _save_index(self) -> None:
        files.write_atomic(self.path / "index.json", self._index.model_dump_json(indent=1))
