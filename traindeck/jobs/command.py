"""Runs the user's own training command as a managed run.

The command outlives a killed runner. To stop it then, Stop runs `python -m traindeck.jobs.command RUN`.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from traindeck.core.errors import describe_error
from traindeck.core.processes import describe_exit
from traindeck.core.redaction import find_environment_secrets, hide_known_secrets, redact_secrets
from traindeck.jobs import script_trials
from traindeck.jobs.interpreter import inspect_interpreter
from traindeck.jobs.output_filter import open_filtered_output
from traindeck.runs import command_state
from traindeck.runs.provenance import find_code_directory, record_provenance
from traindeck.runs.record import Outcome, RunRecord, Status
from traindeck.runs.run_directory import RunDirectory
from traindeck.runs.system_load import sample_system_load

RUN_VARIABLE = "TRAINDECK_RUN"
"""The run's directory. `start_run` joins the run that it names, and any other writer may log there."""

_GRACE_SECONDS = 5.0


def get_command_name(command: Sequence[str]) -> str:
    """Return the default name of a command's run: its script's file name, or else its program's."""
    return Path(next((argument for argument in command if argument.endswith((".py", ".sh"))), command[0])).name


def run_command(run_directory: RunDirectory, record: RunRecord, environment: dict[str, str]) -> Outcome:
    """Run the record's command with `environment` until it ends or is stopped, and return the outcome."""
    run_variables = {
        RUN_VARIABLE: str(run_directory.path),
        "TENSORBOARD_LOGDIR": str(run_directory.path),
        "PYTHONUNBUFFERED": "1",
    }
    start_time, command = time.monotonic(), command_state.load_unredacted_command(record)
    secrets = find_environment_secrets(environment)
    redact_secrets(command, secrets)
    with suppress(OSError):
        working_directory = Path(record.folder or ".")
        python = inspect_interpreter(command[0], working_directory, environment)
        record_provenance(run_directory, find_code_directory(command, working_directory), command, python=python)
    command = tuple(
        script_trials.substitute_placeholders(command, {script_trials.LOGDIR_PLACEHOLDER: str(run_directory.path)})
    )
    with open_filtered_output(run_directory.output_log, secrets) as output:
        try:
            process = subprocess.Popen(
                command,
                cwd=record.folder,
                env=environment | run_variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            return Outcome(
                status=Status.FAILED,
                error=hide_known_secrets(f"The command could not start. {describe_error(error)}", secrets),
            )
        with suppress(OSError):  # the process has started, so it must be supervised regardless
            command_state.record_process(run_directory.path, process.pid)
        with sample_system_load(run_directory, process.pid):
            while not _wait_for_exit(process, 0.05) and not run_directory.stop_request_file.exists():
                pass
        stopped = run_directory.stop_request_file.exists()
        if stopped:
            _stop_process_tree(run_directory, process.pid, partial(_wait_for_exit, process))
        if stopped or process.returncode < 0:
            _kill_process_group(process.pid)
    command_state.remove_process_record(run_directory.path)
    with suppress(OSError):
        run_directory.update_record(train_seconds=time.monotonic() - start_time)
    script_outcome = run_directory.read_script_outcome()
    if not stopped and process.returncode == 0 and script_outcome and script_outcome.status == Status.DIVERGED:
        return script_outcome
    if not stopped and process.returncode == 0 and record.trial:
        return script_trials.determine_trial_outcome(run_directory)
    if stopped or process.returncode == 0:
        return Outcome(status=Status.STOPPED if stopped else Status.FINISHED)
    last_line = run_directory.read_output_tail(400).strip().rpartition("\n")[2]
    killed = process.returncode < 0 and not (record.trial and script_trials.is_crash(process.returncode))
    status = Status.INTERRUPTED if killed else Status.FAILED
    cause = f"The command {describe_exit(process.returncode)}. {last_line}".strip()
    if record.trial and not killed:
        cause += " (Its output.log has the rest. Fix the cause, then resume the sweep.)"
    return Outcome(status=status, error=cause)


def _stop_process_tree(run_directory: RunDirectory, pid: int, wait_for_exit: Callable[[float], bool]) -> None:
    """Send SIGINT, SIGTERM and then SIGKILL.

    A script that uses `start_run` sees the request, and first gets time to save.
    """
    processes = []
    with suppress(psutil.Error):
        processes = [parent := psutil.Process(pid), *parent.children(recursive=True)]
    wait_for_exit(3 * _GRACE_SECONDS if run_directory.join_file.exists() else 0)
    for send_signal in (
        lambda process: process.send_signal(signal.SIGINT),
        psutil.Process.terminate,
        psutil.Process.kill,
    ):
        for process in processes:
            with suppress(psutil.Error, ValueError):  # Windows has no SIGINT to send
                send_signal(process)
        if wait_for_exit(_GRACE_SECONDS):
            break
    for process in psutil.wait_procs(processes, timeout=1)[1]:
        with suppress(psutil.Error):
            process.kill()


def _kill_process_group(pid: int) -> None:
    """Kill the rest of the command's process group, which would otherwise keep training beside a resumed copy."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def _wait_for_exit(process: subprocess.Popen[bytes], timeout: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(timeout)
    return process.returncode is not None


def _stop_without_runner(run_directory: RunDirectory) -> None:
    def wait_for_exit(timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while (alive := command_state.find_live_process(run_directory.path) == pid) and time.monotonic() < deadline:
            time.sleep(0.05)
        return not alive

    if pid := command_state.find_live_process(run_directory.path):
        _stop_process_tree(run_directory, pid, wait_for_exit)
        _kill_process_group(pid)


if __name__ == "__main__":
    _stop_without_runner(RunDirectory(Path(sys.argv[1])))
