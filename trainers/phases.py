"""Reports the progress of work before a run's first step, such as encoding images, and checks for stop requests."""

import time
from dataclasses import dataclass

from traindeck.runs.record import Phase, Progress
from traindeck.runs.run_directory import RunDirectory

_REPORT_INTERVAL_SECONDS = 0.25


class StopRequested(Exception):
    pass


@dataclass
class PhaseReporter:
    run_directory: RunDirectory
    start_time: float
    _current_phase: tuple[str, float, int] = ("", 0.0, 0)
    """The phase's name, its start time, and its completed count at that time."""
    _last_report_time: float = 0.0

    def report(self, phase: str, completed: int, total: int) -> None:
        """Save that `completed` of `total` items of `phase` are done. Raise `StopRequested` if a stop was requested."""
        now = time.monotonic()
        if phase != self._current_phase[0]:
            self._current_phase, self._last_report_time = (phase, now, completed), 0.0
        if now - self._last_report_time >= _REPORT_INTERVAL_SECONDS or completed == total:
            _, phase_start_time, initially_completed = self._current_phase
            remaining_seconds = (
                (total - completed) * (now - phase_start_time) / (completed - initially_completed)
                if completed > initially_completed
                else None
            )
            progress = Phase(name=phase, done=completed, total=total)
            self.run_directory.save_progress(
                Progress(seconds=now - self.start_time, seconds_left=remaining_seconds, phase=progress)
            )
            self._last_report_time = now
        if self.run_directory.stop_request_file.exists():
            raise StopRequested
