"""Adds what only event files record about a run: its metrics and, unless Traindeck trained it, its settings."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from traindeck.core.cache import OVERVIEWS
from traindeck.core.redaction import redact_secrets
from traindeck.datasets.info import SPLITS
from traindeck.events.file_signature import get_file_signature
from traindeck.events.goals import MetricSummary
from traindeck.runs.logdir import find_runs
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.targets.metric_values import Metrics

_YAML = "hparams.yaml"
_MAX_SETTINGS = 500

_overviews: dict[Path, dict[str, Any]] = {}
"""The cache entry of the log directory that was listed last, for a process that lists it repeatedly."""
_last_listing: dict[str, tuple[RunSnapshot, object, RunSnapshot]] = {}
"""For each run of that listing: the run as found, its overview, and the two combined."""


def list_runs(logdir: Path, *, include_recipe_metrics: bool = True) -> list[RunSnapshot]:
    """Return every run with its overview, the newest first. One cache entry spares opening unchanged runs.

    Without `include_recipe_metrics`, a recipe run's logged metrics are read only on demand.
    """
    global _overviews, _last_listing
    runs = find_runs(logdir)
    runs_to_read = [run for run in runs if _needs_events(run) or run.goal or include_recipe_metrics]
    if not runs_to_read:
        return runs
    entry = OVERVIEWS.get_path(str(logdir))
    cached = _overviews.get(entry) or (OVERVIEWS.load(str(logdir)) or ({},))[0]
    current = {run.location: cached[run.location] for run in runs if run.location in cached}
    listing, should_save = {}, len(current) != len(cached)
    for run in runs_to_read:
        signatures = _get_file_signatures(run)
        if run.location not in current or current[run.location]["stamps"] != signatures:
            # A run that grows while it is watched is saved once it has ended, or by the next process.
            should_save |= run.location not in current or not (
                entry in _overviews and (run.status.is_live or run.is_external)
            )
            current[run.location] = {"stamps": signatures, **_compute_overview(run)}
        overview, previous = current[run.location], _last_listing.get(run.location)
        unchanged = previous and previous[1] is overview and previous[0] == run
        listing[run.location] = previous if previous and unchanged else (run, overview, _apply_overview(run, overview))
    if should_save:
        OVERVIEWS.save(str(logdir), current)
    _overviews, _last_listing = {entry: current}, listing
    return [listing[run.location][2] if run.location in listing else run for run in runs]


def add_overviews(runs: Sequence[RunSnapshot]) -> list[RunSnapshot]:
    """Return `runs` with the settings and metrics from their event files, where the record lacks them."""
    return [_apply_overview(run, _compute_overview(run)) if _needs_events(run) else run for run in runs]


def _needs_events(run: RunSnapshot) -> bool:
    return run.record.kind != "recipe"


def _get_file_signatures(run: RunSnapshot) -> dict[str, list[int]]:
    signatures = {}
    for file in [*run.list_event_files(), _YAML]:
        with suppress(OSError):
            signatures[file] = list(get_file_signature(f"{run.path}/{file}"))
    return signatures


def _compute_overview(run: RunSnapshot) -> dict[str, Any]:
    events = run.read_events()
    metrics: dict[str, dict[str, float]] = {}
    for split in SPLITS:
        for measure in Metrics.model_fields:
            if (curve := events.find(measure, split)) and math.isfinite(last := float(curve.values[-1])):
                is_percentage = measure == "accuracy" and bool((curve.values > 1.5).any())
                metrics.setdefault(split, {})[measure] = last / 100 if is_percentage else last
    endpoints = [curve.points[index] for curve in events.curves.values() for index in (0, -1)]
    endpoints += [points[-1] for locations in events.histogram_locations.values() for _, points in locations]
    times = [float(point["wall_time"]) for point in endpoints if math.isfinite(point["wall_time"])]
    return {
        "config": redact_secrets(_read_yaml_settings(run.path / _YAML) or events.hparams),
        "step": max((int(point["step"]) for point in endpoints), default=0),
        "train_seconds": max(times) - min(times) if times else None,
        "metrics": metrics,
        "replaced": events.replaced,
        "extremes": [[*key, *values] for key, values in run.compute_extremes(events).items()],
    }


def _apply_overview(run: RunSnapshot, overview: dict[str, Any]) -> RunSnapshot:
    """Return `run` completed from `overview`. Values in its record take precedence."""
    extremes = {(subdirectory, tag): MetricSummary(*values) for subdirectory, tag, *values in overview["extremes"]}
    run = replace(run, cached_metrics=run.add_recorded_metrics(extremes, overview["replaced"]))
    if not _needs_events(run):
        return run
    changes = {key: getattr(run.record, key) or overview[key] for key in ("config", "step", "train_seconds")}
    changes["metrics"] = {
        split: Metrics(**values) for split, values in overview["metrics"].items()
    } | run.record.metrics
    return replace(run, record=run.record.model_copy(update=changes))


def _read_yaml_settings(path: Path) -> dict[str, Any]:
    """Read Lightning's `hparams.yaml`.

    It may name Python objects, so it is only parsed into nodes, never constructed.
    """
    if not path.is_file():
        return {}
    import yaml

    try:
        nodes = _iter_yaml_leaves(yaml.compose(path.read_bytes(), yaml.SafeLoader), ())
        return dict(pair for _, pair in zip(range(_MAX_SETTINGS), nodes, strict=False))
    except OSError, yaml.YAMLError, RecursionError:
        return {}


def _iter_yaml_leaves(node: Any, keys: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    if node is None:
        return
    if node.id == "mapping" and len(keys) < 5:
        for key, value in node.value:
            if key.id == "scalar":
                yield from _iter_yaml_leaves(value, (*keys, key.value))
    elif node.id == "sequence":
        yield "/".join(keys), ",".join(item.value for item in node.value if item.id == "scalar")
    elif node.id == "scalar" and keys:
        yield "/".join(keys), _convert_yaml_scalar(node)


def _convert_yaml_scalar(node: Any) -> Any:
    kind = node.tag.rpartition(":")[2]
    with suppress(ValueError):
        if kind in ("int", "float") and math.isfinite(float(node.value)):
            return int(node.value) if kind == "int" else float(node.value)
    return node.value.lower() == "true" if node.value.lower() in ("true", "false") else node.value
