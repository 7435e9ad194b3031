"""Format 2 split by time only on request, seeded its folds with the run's `seed`, and judged runs by accuracy."""

from typing import Any

from traindeck.core.redaction import redact_secrets


def migrate_record(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the format 3 form of the format 2 record `stored`."""
    stored = stored | {"format": 3}
    if stored["kind"] != "recipe":  # its command stays as it is, to be resumed, and is masked where it is shown
        return stored | {"config": redact_secrets(stored.get("config", {}))}
    time_column = stored["config"].get("time_column")
    stored["config"] = stored["config"] | {"time_column": time_column or "none"}
    if data := stored.get("data"):
        group_column = next((column["name"] for column in data["columns"] if column["kind"] == "group"), None)
        fold_seed = stored["config"].get("seed", 0)
        stored["data"] = data | {"time_column": time_column, "group_column": group_column, "fold_seed": fold_seed}
    return stored


def migrate_sweep_plan(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the format 3 form of an earlier sweep plan, whose remaining trials must split as its first ones did."""
    config = stored.get("config")
    if config and not stored.get("script"):
        config = config | {"time_column": config.get("time_column") or "none"}
    return stored | {"format": 3, "config": config or {}}
