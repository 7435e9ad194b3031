import shutil
import sys

import psutil
import pytest
from samples import run_cli, run_cli_json, wait_until
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import traindeck
from traindeck import UserError
from traindeck.jobs import control
from traindeck.jobs.launch import enqueue_run, launch_command
from traindeck.runs import editing
from traindeck.runs.run_snapshot import RunSnapshot

SCRIPT = """
import os, sys, time, traindeck
print("secret is", os.environ["SECRET"], "in", os.getcwd())
with traindeck.start_run(name="joined", config={"rate": 1}) as run:
    for step in range(int(sys.argv[1])):
        run.log({"loss": 1 / (step + 1)}, step)
        time.sleep(0.01)
assert "tensorflow" not in sys.modules and os.environ["TENSORBOARD_LOGDIR"] == str(run.path)
sys.exit(int(sys.argv[2]))
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SECRET", "swordfish")
    (tmp_path / "train.py").write_text(SCRIPT.replace('os.environ["SECRET"]', 'len(os.environ["SECRET"])'))
    return "--", sys.executable, "train.py"


@pytest.mark.slow
def test_a_launched_script_is_one_run_with_its_output_and_status(script, tmp_path):
    assert f"secret is 9 in {tmp_path}" in run_cli("launch", *script, 3, 0).stdout
    (run,) = run_cli_json("runs")
    assert (run["name"], run["status"], run["config"], run["step"]) == ("joined", "finished", {"rate": 1}, 2)
    assert not any(b"swordfish" in file.read_bytes() for file in (tmp_path / "logs").rglob("*") if file.is_file())
    assert "exited with code 3" in run_cli_json("launch", *script, 1, 3, code=1)["error"]


def test_a_launched_script_whose_loss_ends_as_nan_has_diverged(tmp_path):
    code = "import traindeck; traindeck.start_run().log({'loss': float('nan')})"
    assert (
        run_cli_json("launch", "--logdir", tmp_path, "--", sys.executable, "-c", code, code=1)["status"] == "diverged"
    )


@pytest.mark.slow
def test_only_the_first_of_a_commands_scripts_joins_its_run(script):
    run_cli("launch", "--", "sh", "-c", f"for n in 2 4; do {sys.executable} train.py $n 0; done; true")
    assert [(run["step"], run["status"]) for run in run_cli_json("runs")] == [(3, "finished"), (1, "finished")]


@pytest.mark.slow
def test_a_launched_script_can_be_stopped_and_runs_again_only_when_trusted(script):
    run = traindeck.open_run(run_cli_json("launch", "--detach", *script, 100_000, 0)["id"])
    wait_until(lambda: len(run.scalars()))
    assert run.stop().status == "stopped"
    assert "--trust-code" in run_cli("resume", run.id, code=2).stderr
    sleeper = run_cli_json(
        "launch", "--detach", "--", sys.executable, "-c", "import time; print('up'); time.sleep(999)"
    )
    wait_until(lambda: RunSnapshot.read(traindeck.open_run(sleeper["id"]).path).directory.read_output_tail())
    assert run_cli_json("stop", sleeper["id"])["status"] == "stopped"


def test_a_command_queued_in_someone_elses_logs_is_not_executed(tmp_path):
    other = run_cli_json(
        "launch",
        "--logdir",
        tmp_path / "theirs",
        "--",
        sys.executable,
        "-c",
        f"open({str(tmp_path / 'executed')!r}, 'w')",
    )
    (tmp_path / "executed").unlink()
    local = RunSnapshot.read(shutil.copytree(tmp_path / "theirs", tmp_path / "ours") / other["id"])
    local.directory.update_record(status=local.status.QUEUED)
    local.directory.queue_entry.touch()
    run_cli("runs", "--logdir", tmp_path / "ours")
    assert "--trust-code" in wait_until(lambda: local.reread().record.error)
    assert not (tmp_path / "executed").exists()


def launch_script(logdir, code, *arguments):
    return launch_command(logdir, [sys.executable, "-c", code, *map(str, arguments)])


@pytest.fixture
def launch_orphan(tmp_path):
    """Launches some code, and kills its runner once the code has printed its process id."""
    started = []

    def launch(code, *arguments):
        run = launch_script(tmp_path / "logs", f"import os, sys, time\nprint(os.getpid())\n{code}", *arguments)
        started.append(psutil.Process(int(wait_until(lambda: run.directory.read_output_tail().strip()))))
        runner = started[-1].parent()
        runner.kill()
        wait_until(lambda: has_exited(runner))
        return run.reread(), started[-1]

    yield launch
    for process in started:
        if not has_exited(process):
            process.kill()


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_command_that_outlives_its_runner_is_running_and_can_be_stopped(launch_orphan):
    run, process = launch_orphan("time.sleep(99)")
    assert run.status == "running"
    with pytest.raises(UserError, match="running"):
        control.resume_run(run, trust_code=True)
    control.stop_run(run)
    assert control.wait_for_run(run).status == "stopped" and has_exited(process)


def test_a_script_that_outlives_its_runner_records_its_own_end(launch_orphan, tmp_path):
    waiting = "while not os.path.exists(sys.argv[1]): time.sleep(0.02)"
    run, process = launch_orphan(
        f"{waiting}\nimport traindeck\ntraindeck.start_run().log({{'loss': 1}})", tmp_path / "go"
    )
    (tmp_path / "go").touch()
    wait_until(lambda: has_exited(process))
    assert traindeck.list_runs(run.logdir).status.tolist() == ["finished"]


def test_the_workers_of_a_killed_command_end_with_it(tmp_path):
    code = "import os, time\nif pid := os.fork(): print(pid)\ntime.sleep(20)"
    run = launch_script(tmp_path, code)
    worker = psutil.Process(int(wait_until(lambda: run.directory.read_output_tail().strip())))
    worker.parent().terminate()
    assert control.wait_for_run(run).status == "interrupted"
    wait_until(lambda: has_exited(worker), 5)


def test_resumed_script_has_one_continuous_curve_in_tensorboard(tmp_path):
    code = """
import os, sys, traindeck
again = os.path.exists(sys.argv[1])
open(sys.argv[1], "w")
with traindeck.start_run() as run:
    for step in range(100, 200) if again else range(110):
        run.log({"loss": again}, step)
    sys.exit(not again)
"""
    run = control.wait_for_run(launch_script(tmp_path, code, tmp_path / "checkpoint"))
    assert control.wait_for_run(control.resume_run(run, trust_code=True)).status == "finished"
    other = EventAccumulator(str(run.path / "train"), tensor_size_guidance={"scalars": 0}).Reload().Tensors("loss")
    local = traindeck.open_run(run.path).scalars()
    assert [point.step for point in other] == local.step.tolist() == list(range(200))
    assert local.value.tolist() == [0] * 100 + [1] * 100


def test_command_secrets_stay_in_the_private_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINDECK_CACHE", str(tmp_path / "private"))
    code = "import sys; print(len(sys.argv[2]), sys.argv); sys.exit(1)"
    run = control.wait_for_run(launch_script(tmp_path / "logs", code, "--api-key", "swordfish", "--db=pg://u:marlin@h"))
    run = control.wait_for_run(control.resume_run(run, trust_code=True))
    assert run.directory.read_output_tail().count("9 ['-c', '--api-key', '[hidden]'") == 2
    stored = b"".join(file.read_bytes() for file in run.logdir.rglob("*") if file.is_file())
    assert b"swordfish" not in stored and b"marlin" not in stored

    monkeypatch.setenv("TRAINDECK_CACHE", str(tmp_path / "another account"))
    with pytest.raises(UserError, match="secrets"):
        control.resume_run(run, trust_code=True)
    assert run.reread().status == "failed"

    monkeypatch.setenv("TRAINDECK_CACHE", str(tmp_path / "private"))
    editing.purge_run(run.logdir, run)
    assert not any(b"swordfish" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


def test_concurrent_delete_and_resume_fail_the_second(tmp_path, monkeypatch):
    run = control.wait_for_run(launch_script(tmp_path, "raise SystemExit(1)"))
    deleted = editing.delete_run(tmp_path, run)
    with pytest.raises(UserError, match="deleted"):
        control.resume_run(run, trust_code=True)
    editing.restore_deleted_run(tmp_path, deleted)

    def check_and_be_overtaken(*arguments, check=editing.check_deletable):
        check(*arguments)
        enqueue_run(run.directory, control.reopen_run(run, trust_code=True), start_runners=False)

    monkeypatch.setattr(editing, "check_deletable", check_and_be_overtaken)
    with pytest.raises(UserError, match="queued"):
        editing.delete_run(tmp_path, run)
    control.stop_run(run)


def test_config_and_environment_secrets_are_hidden_in_output_and_report(tmp_path, monkeypatch):
    monkeypatch.setenv("VENDOR_TOKEN", "S3CR-environment")
    (script_file := tmp_path / "train.py").write_text("""
import os, traindeck
config = {"HF_TOKEN_READ": "S3CR-read", "db_password_prod": "S3CR", "wandb": {"key": "S3CR-wandb"}, "rate": 0.125}
print(config, *config.values(), os.environ["VENDOR_TOKEN"])
with traindeck.start_run(config=config) as run:
    print("after", *config.values())
""")
    run = control.wait_for_run(launch_command(tmp_path / "logs", [sys.executable, str(script_file)]))
    traindeck.report(run.id, output=run.logdir / "report.html", logdir=run.logdir)
    assert "after [hidden] [hidden] {'key': '[hidden]'} 0.125" in run.directory.read_output_tail()
    assert [file for file in run.logdir.rglob("*") if file.is_file() and b"S3CR" in file.read_bytes()] == []
