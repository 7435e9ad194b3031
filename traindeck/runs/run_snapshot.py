"""A run's state at the moment that it was read, with access to everything that it saved."""

import json
import math
import os
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from traindeck.core.errors import UserError, describe_error, format_list, make_unknown_name_error
from traindeck.core.redaction import redact_secrets
from traindeck.datasets.info import CROSS_VALIDATION, SPLITS, DataInfo
from traindeck.events.goals import Goal, LoggedMetrics, MetricSummary
from traindeck.events.tags import MetricKey
from traindeck.modalities.registry import create_modality
from traindeck.recipes.recipe import Recipe, load_built_in_recipes
from traindeck.recipes.settings import Settings
from traindeck.runs import migrations
from traindeck.runs.artifacts import list_artifacts
from traindeck.runs.external_annotations import make_annotation_key, read_external_annotations
from traindeck.runs.provenance import Provenance, read_provenance
from traindeck.runs.record import Progress, RunAnnotations, RunRecord, Status
from traindeck.runs.run_directory import RunDirectory
from traindeck.targets.metric_definitions import METRICS, Metric, TargetType
from traindeck.targets.metric_values import Metrics

if TYPE_CHECKING:
    from traindeck.core.arrays import Array
    from traindeck.datasets.dataset import Dataset
    from traindeck.datasets.split import Split
    from traindeck.events.reader import Curve, Events
    from traindeck.io.inputs import Inputs
    from traindeck.modalities.base import Modality, Preprocessor
    from traindeck.targets.predictions import Predictions

HPARAMS_DIRECTORY = re.compile(r"\d{10}\.\d+")
"""The name of a directory in which PyTorch's `add_hparams` writes settings and final metrics."""
_LOG_PREDICTIONS_ADVICE = (
    "To see its mistakes, log predictions from its script: pass traindeck.KerasCallback(validation=(x, y)) to fit, "
    "or call log_predictions inside traindeck.start_run."
)


@dataclass(frozen=True)
class RunSnapshot:
    path: Path
    location: str
    """The path from the log directory, which is how TensorBoard names it."""
    record: RunRecord
    annotations: RunAnnotations
    progress: Progress | None = None
    external_files: tuple[str, ...] = ()
    cached_metrics: LoggedMetrics | None = None
    """The logged metrics, if an overview has already provided them."""

    @classmethod
    def read(cls, path: Path, location: str | None = None) -> RunSnapshot:
        """Read a run that Traindeck made. A damaged record gives the status `damaged`, and raises nothing."""
        directory = RunDirectory(path)
        try:
            record = directory.read_verified_record()
        except (OSError, ValueError) as error:
            cause = f"run.json cannot be read. {describe_error(error)}"
            record = RunRecord(kind="tracked", created=0, status=Status.DAMAGED, error=cause)
        progress = None if record.train_seconds is not None and not record.status.is_live else directory.read_progress()
        return cls(path, location or path.name, record, directory.read_annotations(), progress)

    def reread(self) -> RunSnapshot:
        if self.is_external:
            return replace(
                self,
                annotations=read_external_annotations().get(make_annotation_key(self.path), self.annotations),
                cached_metrics=None,
            )
        return RunSnapshot.read(self.path, self.location)

    @property
    def id(self) -> str:
        return self.path.name if self.location == "." else self.location

    @property
    def logdir(self) -> Path:
        return self.path.parents[self.location.count("/")]

    @property
    def name(self) -> str:
        return self.annotations.name

    @property
    def status(self) -> Status:
        return self.record.status

    @property
    def is_external(self) -> bool:
        return self.record.kind == "external"

    @property
    def directory(self) -> RunDirectory:
        return RunDirectory(self.path)

    @property
    def step(self) -> int:
        return max(self.record.step, self.progress.step if self.progress else 0)

    @property
    def progress_counts(self) -> tuple[int, int | None]:
        """The completed and total work: of the current phase, or else in steps."""
        phase = self.progress and self.progress.phase
        return (phase.done, phase.total) if phase else (self.step, self.record.total_steps)

    @property
    def probability_caveat(self) -> str | None:
        """A warning for readers of the run's probabilities, if they need one."""
        balanced = self.record.kind == "recipe" and self.record.config.get("class_weight") == "balanced"
        return "With class_weight=balanced, its probabilities assume that the classes are even." if balanced else None

    @property
    def seconds(self) -> float | None:
        return self.record.train_seconds or (self.progress.seconds if self.progress else None)

    @property
    def selection_metrics(self) -> Metrics:
        """The final metrics of `selection_split`, or else the latest."""
        final_metrics = self.record.metrics.get(self.selection_split)
        return final_metrics or (self.progress and self.progress.validation) or Metrics()

    @property
    def target_type(self) -> TargetType | None:
        return self.record.data.target_type if self.record.data else None

    @property
    def selection_split(self) -> str:
        """The split whose metrics choose between models: validation, or cross_validation for small data."""
        return self.record.data.selection_split if self.record.data else "validation"

    @property
    def stated_metric(self) -> Metric | None:
        """The metric that the user named, in a goal or in the `metric` setting."""
        goal = self.goal
        if goal and (metric := METRICS.get(goal.metric.rpartition("/")[2])) and metric.direction == goal.direction:
            return metric
        is_set = self.record.kind == "recipe" and self.record.config.get("metric")
        return METRICS.get(self.record.metric) if is_set else None

    @property
    def primary_metric(self) -> Metric:
        return self.stated_metric or METRICS.get(self.record.metric, METRICS["accuracy"])

    @property
    def primary_value(self) -> float | None:
        """The value of `primary_metric` on `selection_split`."""
        value: float | None = getattr(self.selection_metrics, self.primary_metric.name)
        return value

    @cached_property
    def logged_metrics(self) -> LoggedMetrics:
        """The last, lowest and highest value of every metric."""
        return self.cached_metrics or self.add_recorded_metrics(
            self.compute_extremes(events := self.read_events()), events.replaced
        )

    def select_metric_curves(self, events: Events) -> dict[MetricKey, Curve]:
        """Return the curves of `events` that count as the run's metrics.

        Some writers make a new directory at each call or start. Those of `add_hparams` count as the run's own, and one
        such as `version_1` replaces an earlier attempt's `version_0`.
        """
        curves = {key: curve for key, curve in events.curves.items() if not HPARAMS_DIRECTORY.fullmatch(key[0])}
        curves = {("", key[1]): curve for key, curve in events.curves.items() if key not in curves} | curves
        if (resumed := self.record.resumed) is None:
            return curves
        normalized_keys = {key: (re.sub(r"\d+", "", key[0]), key[1]) for key in curves}
        current = {key for key, curve in curves.items() if curve.written["wall_time"][-1] >= resumed}
        renewed = {normalized_keys[key] for key in current}
        return {key: curve for key, curve in curves.items() if key in current or normalized_keys[key] not in renewed}

    def compute_extremes(self, events: Events) -> dict[MetricKey, MetricSummary]:
        return {key: curve.summarize() for key, curve in self.select_metric_curves(events).items()}

    def add_recorded_metrics(self, extremes: dict[MetricKey, MetricSummary], replaced: int) -> LoggedMetrics:
        """Combine `extremes` with the record's final metrics.

        Those are a split's where it has no curve, and the script's summary.
        """
        recorded = {(split, name): value for split, metrics in self.record.metrics.items() for name, value in metrics}
        results = {key: MetricSummary(value, value, value) for key, value in recorded.items() if value is not None}
        final_values = {
            ("", name): MetricSummary(math.nan if value is None else value, value, value)
            for name, value in self.record.final_values.items()
        }
        return LoggedMetrics(results | extremes | final_values, replaced)

    @property
    def goal(self) -> Goal | None:
        with suppress(UserError):
            return Goal.parse(self.record.goal) if self.record.goal else None
        return None

    @property
    def score(self) -> float | None:
        """The best value of its goal."""
        return self.logged_metrics.score(goal) if (goal := self.goal) else None

    def read_source(self) -> Provenance:
        return Provenance() if self.is_external else read_provenance(self.directory)

    def format_command_line(self) -> str:
        """Return the command that started the run, with its secrets hidden."""
        return shlex.join(redact_secrets(tuple(self.record.command or self.read_source().command)))

    def list_artifacts(self) -> list[str]:
        return [] if self.is_external else list_artifacts(self.directory)

    def get_recipe(self) -> Recipe:
        """Return the recipe that repeats this run, or raise `UserError` if it had none."""
        if self.record.kind != "recipe" or self.record.recipe not in load_built_in_recipes():
            raise UserError(f"'{self.name}' was not trained from a recipe, so Traindeck cannot train it again.")
        data = self.record.data.source if self.record.data else None
        return Recipe(self.record.recipe, "", data, Settings.parse(self.record.config))

    def list_event_files(self) -> list[str]:
        if self.is_external:
            return list(self.external_files)
        return [
            Path(directory, name).relative_to(self.path).as_posix()
            for directory, _, names in os.walk(self.path)
            for name in names
            if "tfevents" in name
        ]

    def read_events(self) -> Events:
        from traindeck.events.reader import read_events

        return read_events(self.path, self.list_event_files())

    def get_tensorboard_name(self, subdirectory: str) -> str:
        return "/".join(piece for piece in (self.location, subdirectory) if piece not in ("", ".")) or "."

    @property
    def splits(self) -> list[str]:
        """The splits that have predictions."""
        data, names = self.record.data, dict.fromkeys((*SPLITS, *self.record.metrics))
        return [name for name in names if data and data.get_split_info(name) and name in self.record.metrics]

    def explain_missing_predictions(self) -> str:
        if self.status.is_live:
            return f"'{self.name}' is still {self.status}. Its predictions are saved when it ends, or when you stop it."
        if self.record.kind != "recipe" and self.status != Status.DAMAGED:
            return f"'{self.name}' has no predictions. {_LOG_PREDICTIONS_ADVICE}"
        if self.record.kind == "recipe" and not self.record.data:
            return f"'{self.name}' classifies nothing, so it has no predictions. Try the recipe quick."
        return f"'{self.name}' has no predictions: its status is {self.status}. {self.record.error or 'Resume it.'}"

    def resolve_split(self, split: str | None, prefer: str = "test") -> str:
        """Return the validated `split`, or by default `prefer` or another split that has predictions."""
        if split is not None and split.lower() not in (
            valid_names := dict.fromkeys((*SPLITS, CROSS_VALIDATION, *self.splits))
        ):
            raise make_unknown_name_error("split", split, valid_names)
        if not self.splits:
            raise UserError(self.explain_missing_predictions())
        if split is None:
            return next(name for name in (prefer, self.selection_split, "test", *self.splits) if name in self.splits)
        if split.lower() not in self.splits:
            raise UserError(
                f"'{self.name}' has no predictions for {split}. It has them for: {format_list(self.splits)}."
            )
        return split.lower()

    def load_predictions(self, split: str | None = None) -> Predictions:
        return load_predictions(self.directory.get_predictions_file(self.resolve_split(split)))

    def load_dataset(self) -> Dataset:
        if not self.record.data:
            raise UserError(self.explain_missing_predictions())
        return open_run_dataset(self.directory, self.record.data)

    def get_modality(self) -> Modality:
        if not self.record.data:
            raise UserError(self.explain_missing_predictions())
        return create_modality(self.record.data)

    def get_input_modality(self) -> Modality:
        """Return the modality that reads the model's inputs. For photos it keeps more pixels than the dataset."""
        modality = self.get_modality()
        return modality.resize_to(self.record.encoders[0].size) if self.record.reads_originals else modality

    def load_model_input(self, split: str, index: int) -> Inputs:
        """Return one stored example as the model takes it."""
        from traindeck.runs import encoder_outputs

        predictions = self.load_predictions(split)
        stored = self.load_examples(split, predictions).inputs[[index]]
        if not self.record.reads_originals:
            return stored
        file = encoder_outputs.get_thumbnails_file(
            self.directory.data_directory, predictions.fingerprint, self.record.encoders[0].size
        )
        thumbnail = encoder_outputs.read_thumbnail(file, index) or self.get_modality().encode_thumbnail(stored, 0)
        return self.get_input_modality().read_file(thumbnail)

    def load_encoder_vectors(self, examples: Split) -> Array:
        """Return the stored vectors that the run's pretrained encoders computed for `examples`."""
        from traindeck.runs.encoder_outputs import load_stored_vectors

        assert self.record.runtime
        return load_stored_vectors(
            self.load_dataset(),
            self.directory.data_directory,
            self.record.encoders,
            self.record.runtime.precision,
            examples,
        )

    def load_preprocessor(self) -> Preprocessor:
        assert self.record.data
        stored = migrations.migrate_preprocessor(
            json.loads(self.directory.preprocessor_file.read_bytes()), self.record.data
        )
        return self.get_modality().preprocessor_type.model_validate(stored)

    def load_examples(self, split: str, predictions: Predictions) -> Split:
        """Return the examples of `split`, after checking that `predictions` were made for exactly these."""
        for run in (self, None):
            data = (run := run or self.reread()).record.data
            split_info = data and data.get_split_info(split)
            if data and split_info and (data.bundled or split_info.fingerprint == predictions.fingerprint):
                return run.load_dataset().load_split(split)
        raise UserError(f"'{self.name}' is saving new predictions for {split}, or those that it has are another run's.")

    def to_json(self) -> dict[str, Any]:
        """Return the run as the commands print it with `--json`."""
        record, checkout = self.record, self.read_source().checkout
        return {
            "id": self.id,
            "name": self.name,
            "path": str(self.path),
            "status": str(record.status),
            "recipe": record.recipe,
            "config": record.config,
            "step": self.step,
            "total_steps": record.total_steps,
            "train_seconds": self.seconds,
            "metrics": {
                split: metrics.to_dict(self.target_type or "multiclass") for split, metrics in record.metrics.items()
            },
            "target_type": self.target_type,
            "metric": self.primary_metric.name,
            "error": record.error,
            "data": record.data.source if record.data else None,
            "created": record.created,
            "tags": self.annotations.tags,
            "note": self.annotations.note,
            "parent": record.parent,
            "sweep": record.trial.sweep if record.trial else None,
            "runtime": record.runtime.model_dump() if record.runtime else None,
            "hidden": self.annotations.hidden,
            "goal": record.goal,
            "score": self.score,
            "summary": self.logged_metrics.get_last_values(),
            "files": self.list_artifacts(),
            "source": checkout.model_dump() if checkout else None,
        }


def open_run_dataset(directory: RunDirectory, info: DataInfo) -> Dataset:
    """Return the dataset that a run stored, even if its source has changed or is gone."""
    if not info.bundled:
        return migrations.open_dataset(info, directory.data_directory)
    from traindeck.core.cache import pin_entry
    from traindeck.datasets.loading import load_dataset

    pin_entry((dataset := load_dataset(info.source)).directory)
    return dataset


def get_distinct_names(runs: Sequence[RunSnapshot]) -> list[str]:
    """Return the runs' names, with the end of the id appended where two are equal."""
    uses = Counter(run.name for run in runs)
    return [f"{run.name} ({run.id[-6:]})" if uses[run.name] > 1 else run.name for run in runs]


def load_predictions(path: Path) -> Predictions:
    try:
        status = path.stat()
    except FileNotFoundError:
        raise UserError(f"{path} is missing. Train the run again to replace it.") from None
    return _read_predictions_cached(path, status.st_mtime_ns, status.st_ino)


@lru_cache(maxsize=8)
def _read_predictions_cached(path: Path, *_version: int) -> Predictions:
    from traindeck.runs.prediction_files import read_predictions

    return read_predictions(path)
