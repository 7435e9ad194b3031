"""Trains a sweep's trials on a Ray cluster. Each trial is an actor, and Ray decides where and when it runs.

The driver holds each run's lock, and copies what the node writes into the local run directory while it trains.
"""

import math
import os
import socket
import threading
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import ray

from traindeck.core.errors import UserError, describe_error
from traindeck.core.processes import count_cores
from traindeck.core.version import VERSION
from traindeck.jobs.trainer_process import TrainerProcess, make_failure_outcome
from traindeck.runs.record import Outcome, Status
from traindeck.runs.run_directory import RunDirectory
from traindeck.runs.system_load import sample_system_load
from traindeck.sweeps.mirror import FileChange, RunMirror, apply_changes
from traindeck.sweeps.scratch import ScratchDirectory

_MAX_ATTEMPTS = 4
_MAX_OPEN_TRIALS = 200
"""Each submitted trial keeps a lock file open, and some systems allow a process only 256 files."""


class _TrialActor:
    """The Ray actor that trains one trial on a node."""

    def begin(self, version: str, name: str, files: list[FileChange], data: list[FileChange], trusted: bool) -> None:
        if version != VERSION:
            raise UserError(f"A node has Traindeck {VERSION}, and the sweep has {version}.")
        self._scratch = ScratchDirectory()
        self._run_directory = RunDirectory(self._scratch.path / name)
        apply_changes(files + data, self._run_directory.path)
        self._mirror = RunMirror(self._run_directory)
        self._mirror.collect_changes()
        self._run_directory.update_record(status=Status.RUNNING)
        self._outcome: Outcome | None = None
        self._thread = threading.Thread(target=self._train, args=(trusted,), daemon=True)
        self._thread.start()

    def _train(self, trusted: bool) -> None:
        runtime = self._run_directory.read_record().runtime
        try:
            with (
                closing(TrainerProcess(runtime.threads if runtime else 1)) as trainer,
                sample_system_load(self._run_directory, trainer.process.pid),
            ):
                trainer.send_request("train", path=self._run_directory.path, trusted=trusted)
        except Exception as error:
            self._outcome = make_failure_outcome(error)

    def collect(self, stop: bool) -> tuple[list[FileChange], bool, Outcome | None]:
        """Return the file changes of the last half second, whether training has ended, and the outcome if it failed."""
        if stop:
            self._run_directory.stop_request_file.touch()
        self._thread.join(0.5)
        ended = not self._thread.is_alive()
        changes = self._mirror.collect_changes()
        if ended:
            self._scratch.remove()
        return changes, ended, self._outcome


@dataclass
class _RemoteTrial:
    run_directory: RunDirectory
    lock: BinaryIO
    attempts: int = 0
    begun: bool = False
    actor: Any = None
    reply: Any = None


class RayCluster:
    def __init__(self, address: str) -> None:
        _check_reachable(address)
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        ray.init(address=address, log_to_driver=False)
        self._node = ray.remote(num_cpus=1)(_TrialActor)
        self._trials: list[_RemoteTrial] = []
        self._uses_gpus = False
        self._data: dict[str, Any] = {}
        self._encoder: TrainerProcess | None = None

    @property
    def max_concurrent_trials(self) -> int:
        resources = ray.cluster_resources()
        return max(
            1, int(min(resources.get("CPU", 1), resources.get("GPU", math.inf) if self._uses_gpus else math.inf))
        )

    def has_capacity(self) -> bool:
        return len(self._trials) < _MAX_OPEN_TRIALS

    def submit(self, run_directory: RunDirectory, lock: BinaryIO) -> None:
        self._trials.append(_RemoteTrial(run_directory, lock))
        try:
            self._encode_locally(run_directory)
        except Exception as error:
            return self._finish_trial(self._trials[-1], make_failure_outcome(error))
        if run_directory.stop_request_file.exists():
            return self._finish_trial(self._trials[-1], Outcome(status=Status.STOPPED))
        self._start_attempt(self._trials[-1])

    def _encode_locally(self, run_directory: RunDirectory) -> None:
        """Run a pretrained encoder on this machine, which has the original files and the weights.

        Nodes get its vectors.
        """
        if run_directory.read_record().encoders:
            if self._encoder is None or self._encoder.process.poll() is not None:
                self._encoder = TrainerProcess(count_cores())
            self._encoder.send_request("encode", path=run_directory.path)

    def _start_attempt(self, trial: _RemoteTrial) -> None:
        """Send the run's local state to a new actor, so a retry resumes from the last received checkpoint."""
        run_directory, examples = trial.run_directory, sorted(trial.run_directory.data_directory.glob("*"))
        key = " ".join(file.name for file in examples)
        if key not in self._data:
            self._data[key] = ray.put([(f"data/{file.name}", None, file.read_bytes()) for file in examples])
        gpu_count = get_gpu_request(run_directory.read_record().config.get("model"), ray.cluster_resources())
        self._uses_gpus |= gpu_count > 0
        trial.attempts, trial.begun = trial.attempts + 1, False
        trial.actor = self._node.options(num_gpus=gpu_count).remote()
        arguments = (
            run_directory.path.name,
            RunMirror(run_directory).collect_changes(),
            self._data[key],
            run_directory.model_source_file.exists(),
        )
        trial.reply = trial.actor.begin.remote(VERSION, *arguments)

    def poll_workers(self) -> None:
        replies = [trial.reply for trial in self._trials]
        ready = set(ray.wait(replies, num_returns=len(replies), timeout=0)[0] if replies else ())
        for trial in list(self._trials):
            if trial.reply in ready:
                self._handle_reply(trial)
            elif not trial.begun and trial.run_directory.stop_request_file.exists():
                self._finish_trial(trial, Outcome(status=Status.STOPPED))

    def _handle_reply(self, trial: _RemoteTrial) -> None:
        try:
            changes, ended, outcome = ray.get(trial.reply) or ([], False, None)
            apply_changes(changes, trial.run_directory.path)
        except (ray.exceptions.RayTaskError, OSError, UserError) as error:
            return self._finish_trial(trial, make_failure_outcome(getattr(error, "cause", error)))
        except ray.exceptions.RayError as error:
            if trial.attempts == _MAX_ATTEMPTS:
                cause = (
                    f"It was lost {_MAX_ATTEMPTS} times on the cluster. "
                    f"Is Traindeck on every node? {describe_error(error)}"
                )
                return self._finish_trial(trial, Outcome(status=Status.INTERRUPTED, error=cause))
            with trial.run_directory.output_log.open("a") as output:
                output.write("The trial's node or process was lost. Trying again.\n")
            trial.run_directory.update_record(status=Status.QUEUED)
            return self._start_attempt(trial)
        if ended:
            return self._finish_trial(trial, outcome)
        trial.begun, trial.reply = True, trial.actor.collect.remote(trial.run_directory.stop_request_file.exists())

    def _finish_trial(self, trial: _RemoteTrial, outcome: Outcome | None) -> None:
        if trial.actor:
            ray.kill(trial.actor)
        self._trials.remove(trial)
        with trial.lock:
            if outcome:
                trial.run_directory.record_outcome(trial.lock, outcome)


def get_gpu_request(model: object, cluster_resources: Mapping[str, float]) -> int:
    """Return the `num_gpus` of a trial. Ray then sets `CUDA_VISIBLE_DEVICES`, so that no two trials share a card."""
    return int(model != "trees" and cluster_resources.get("GPU", 0) >= 1)


def _check_reachable(address: str) -> None:
    """Raise `UserError` unless `address` accepts a connection. Ray itself would retry for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "//" in address else f"//{address}")
        if not parts.port:
            raise ValueError("an address is HOST:PORT, ray://HOST:PORT or auto")
        socket.create_connection((parts.hostname, parts.port), timeout=5).close()
    except (OSError, ValueError) as error:
        raise UserError(f"There is no Ray cluster at {address}: {error}. Start one with: ray start --head") from None
