"""The files of one run directory, and the status that follows from them."""

import json
import re
import secrets
import shutil
import time
import unicodedata
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import ValidationError

from traindeck.core import locks
from traindeck.core.errors import UserError
from traindeck.core.files import PARTIAL_SUFFIX, write_atomic
from traindeck.runs import command_state, migrations
from traindeck.runs.record import Outcome, Progress, RunAnnotations, RunRecord, Status

STATE_DIRECTORY = ".traindeck"
"""The subdirectory of a log directory that holds its queue, sweeps, marks and trash."""
RECORD_FILE = "run.json"
LOCK_FILE = "run.lock"
_LOCK_SIZE = 2048


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def lock_file(self) -> Path:
        return self.path / LOCK_FILE

    @property
    def stop_request_file(self) -> Path:
        return self.path / "stop"

    @property
    def join_file(self) -> Path:
        return self.path / "joined"

    @property
    def queue_entry(self) -> Path:
        """Exists while the run waits in the queue."""
        return self.path.parent / STATE_DIRECTORY / "queue" / self.path.name

    @property
    def output_log(self) -> Path:
        return self.path / "output.log"

    @property
    def keras_model_file(self) -> Path:
        return self.path / "model.keras"

    def list_model_files(self) -> list[Path]:
        """Return the files that the learner saved: `model.keras`, or others named `model.*`."""
        return sorted(file for file in self.path.glob("model.*") if file != self.model_source_file)

    @property
    def model_source_file(self) -> Path:
        return self.path / "model.py"

    @property
    def preprocessor_file(self) -> Path:
        return self.path / "encoder.json"

    @property
    def checkpoint_file(self) -> Path:
        return self.path / "checkpoint.npz"

    @property
    def start_weights_file(self) -> Path:
        return self.path / "start.npz"

    @property
    def data_directory(self) -> Path:
        return self.path / "data"

    @property
    def snapshots_file(self) -> Path:
        return self.path / "snapshots.npz"

    @property
    def corrections_file(self) -> Path:
        return self.path / "corrections.json"

    def get_embeddings_file(self, split: str) -> Path:
        return self.path / "embeddings" / f"{split}.npz"

    @property
    def artifacts_directory(self) -> Path:
        return self.path / "files"

    @property
    def source_file(self) -> Path:
        return self.path / "source.json"

    @property
    def system_load_file(self) -> Path:
        return self.path / "load.jsonl"

    def get_predictions_file(self, split: str) -> Path:
        return self.path / "predictions" / f"{split}.npz"

    def try_join(self) -> bool:
        """Claim this launched run for the calling process. Only the first succeeds; later ones start their own runs."""
        with suppress(FileExistsError):
            self.join_file.touch(exist_ok=False)
            return True
        return False

    def record_script_outcome(self, outcome: Outcome) -> None:
        """Store how the script that joined ended. The command's exit code takes precedence, if its runner sees it."""
        write_atomic(self.join_file, outcome.model_dump_json())

    def read_script_outcome(self) -> Outcome | None:
        return _read_outcome(self.join_file)

    def read_record(self) -> RunRecord:
        """Return the stored record. Raises `OSError` or `ValueError` if it is damaged or from a newer release."""
        return RunRecord.model_validate(
            migrations.migrate_record(json.loads((self.path / RECORD_FILE).read_bytes()), self.path)
        )

    def save_record(self, record: RunRecord) -> None:
        write_atomic(self.path / RECORD_FILE, record.model_dump_json(indent=1))

    def update_record(self, **changes: Any) -> None:
        """Change fields of the record.

        Only the holder of the run's lock, or a process that it started, may call this.
        """
        self.save_record(self.read_record().model_copy(update=changes))

    def read_annotations(self) -> RunAnnotations:
        try:
            return RunAnnotations.model_validate(
                migrations.migrate_annotations(json.loads((self.path / "notes.json").read_bytes()))
            )
        except OSError, ValueError:
            return RunAnnotations(name=self.path.name)

    def save_annotations(self, annotations: RunAnnotations) -> None:
        write_atomic(self.path / "notes.json", annotations.model_dump_json(indent=1))

    def read_progress(self) -> Progress | None:
        try:
            return Progress.model_validate_json((self.path / "progress.json").read_bytes())
        except OSError, ValidationError:
            return None

    def save_progress(self, progress: Progress) -> None:
        write_atomic(self.path / "progress.json", progress.model_dump_json(), durable=False)

    def read_output_tail(self, size: int = 20_000) -> str:
        with suppress(OSError), self.output_log.open("rb") as file:
            file.seek(max(0, self.output_log.stat().st_size - size))
            return file.read().decode(errors="replace")
        return ""

    def remove_partial_files(self) -> None:
        """Remove the temporary files that a killed trainer left."""
        directories = self.path, self.path / "predictions", self.data_directory
        for leftover in [path for parent in directories for path in parent.glob(f"*{PARTIAL_SUFFIX}")]:
            with suppress(FileNotFoundError):
                if leftover.is_dir():
                    shutil.rmtree(leftover)
                # A small one beside the record may be the user's notes, on their way in.
                elif leftover.parent != self.path or leftover.stat().st_size > _LOCK_SIZE:
                    leftover.unlink()

    def is_live(self) -> bool:
        """Return whether the run has an owner.

        That is the queue, the holder of its lock, or a command whose runner was killed.
        """
        # Each owner takes over before the previous one releases the run, so this order cannot miss a handover.
        return (
            self.queue_entry.exists()
            or locks.is_locked(self.lock_file)
            or command_state.find_live_process(self.path) is not None
        )

    def lock_ended_run(self) -> BinaryIO:
        """Acquire the lock of a run that has ended, in order to change or move it.

        Raises `UserError` if it is in use.
        """
        name, lock = self.read_annotations().name, None
        with suppress(FileNotFoundError):
            lock = locks.acquire_lock(self.lock_file, timeout=3)
        if not self.path.exists():
            problem = f"'{name}' has been deleted or moved."
        elif self.queue_entry.exists():
            problem = f"'{name}' is queued already."
        elif lock is None or command_state.find_live_process(self.path):
            problem = f"'{name}' is running, or in use."
        else:
            return lock
        if lock:
            lock.close()
        raise UserError(problem)

    def clear_stop_state(self) -> None:
        for file in (self.stop_request_file, self.join_file):
            file.unlink(missing_ok=True)

    def request_prune(self) -> None:
        """Ask a sweep's trial to stop, so that it ends with the status `pruned`."""
        with suppress(FileExistsError, FileNotFoundError), self.stop_request_file.open("x") as request:
            request.write(Status.PRUNED)

    def read_verified_record(self) -> RunRecord:
        """Return the record with the run's actual status, which may differ from the stored one."""
        record = self._read_record_checking_liveness()
        with suppress(OSError):
            if record.trial and record.status == Status.STOPPED and self.stop_request_file.read_bytes():
                return record.model_copy(update={"status": Status.PRUNED})
        return record

    def _read_record_checking_liveness(self) -> RunRecord:
        """Return the record. If it says queued or running but has no owner, give it the outcome that ended it."""
        record = self.read_record()
        if not record.status.is_live or self.is_live():
            return record
        record = self.read_record()
        if not record.status.is_live or self.is_live():
            return record
        return record.model_copy(update=dict(_read_outcome(self.lock_file) or self._infer_outcome(record)))

    def record_outcome(self, lock: BinaryIO, outcome: Outcome) -> None:
        """Store how the run ended.

        On a full disk or in a read-only directory the record cannot be written. The lock file is open and preallocated,
        so the outcome is written there.
        """
        try:
            self.update_record(**dict(outcome))
        except OSError, ValueError:
            _write_padded(lock, outcome.model_dump_json().encode())

    def mark_running(self, lock: BinaryIO) -> None:
        _write_padded(lock, b"")
        self.update_record(status=Status.RUNNING, error=None)

    def _infer_outcome(self, record: RunRecord) -> Outcome:
        if record.kind != "command":
            return Outcome(status=Status.INTERRUPTED, error="Its process was killed, or the machine went down.")
        if self.stop_request_file.exists():
            return Outcome(status=Status.STOPPED)
        cause = "Its runner was killed, or the machine went down, so how the command ended is not known."
        return self.read_script_outcome() or Outcome(status=Status.INTERRUPTED, error=cause)


def _read_outcome(file: Path) -> Outcome | None:
    with suppress(OSError, ValidationError):
        return Outcome.model_validate_json(file.read_bytes())
    return None


def _write_padded(lock: BinaryIO, content: bytes) -> None:
    lock.seek(0)
    lock.write(content.ljust(_LOCK_SIZE))


def validate_run_name(name: str) -> str:
    if not name.strip() or len(name) > 200 or any(unicodedata.category(char) in ("Cc", "Cs") for char in name):
        raise UserError("A name needs 1 to 200 characters, on one line.")
    return name


def make_run_id(name: str) -> str:
    """Return a readable slug of `name`, since TensorBoard shows it, with a random suffix."""
    ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    slug = "-".join(re.findall(r"[a-z0-9]+", ascii_name.replace("tfevents", "events")))[:40].strip("-")
    return f"{slug or 'run'}-{secrets.token_hex(3)}"


def create_run_directory(logdir: Path, name: str) -> tuple[RunDirectory, BinaryIO]:
    """Create a run's directory, and acquire its lock. It is listed as a run once its record is saved."""
    annotations = RunAnnotations(name=validate_run_name(name))
    logdir.mkdir(parents=True, exist_ok=True)
    while True:
        directory = RunDirectory(logdir / make_run_id(name))
        with suppress(FileExistsError):
            directory.path.mkdir()
            break
    with ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, directory.path, ignore_errors=True)
        lock = cleanup.enter_context(locks.wait_for_lock(directory.lock_file))
        _write_padded(lock, b"")
        directory.save_annotations(annotations)
        cleanup.pop_all()
    return directory, lock


def make_record(**fields: Any) -> RunRecord:
    return RunRecord(created=time.time(), **fields)
