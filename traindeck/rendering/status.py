"""A run's status as pages show it."""

from traindeck.runs.run_snapshot import RunSnapshot

STOPPING = "stopping"


def get_status_label(run: RunSnapshot) -> str:
    """Return the run's status, or `STOPPING` from the request to stop it until it has ended."""
    return STOPPING if run.status.is_live and run.directory.stop_request_file.exists() else str(run.status)
