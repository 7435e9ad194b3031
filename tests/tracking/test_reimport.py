"""A module-level `start_run` in a script that uses `multiprocessing`."""

import subprocess
import sys

import pytest

import traindeck

SCRIPT = """
import multiprocessing, sys, traindeck

run = traindeck.start_run("parent")
run.log({"top_level": 1})

def log_value(value):
    run.log({"in_worker": value})

def run_trial():
    traindeck.start_run("trial").finish()

def main():
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        pool.map(log_value, [3, 4])
        pool.apply(run_trial)
    run.log({"loss": 2})

if __name__ == "__main__":
    main()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start_method", "script_name"),
    [("fork", "train.py"), ("forkserver", "train.py"), ("spawn", "train.py"), ("spawn", "import_late.py")],
)
def test_workers_attach_to_the_module_level_run(tmp_path, start_method, script_name):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "import_late.py").write_text("if __name__ == '__main__':\n    import train\n    train.main()\n")
    subprocess.run([sys.executable, f"./{script_name}", start_method], cwd=tmp_path, check=True)
    runs = traindeck.list_runs(tmp_path / "logs")
    assert sorted(zip(runs.name, runs.status, strict=True)) == [("parent", "finished"), ("trial", "finished")]
    points = traindeck.open_run("parent", tmp_path / "logs").scalars()
    assert points.groupby("tag").value.agg(list).to_dict() == {"top_level": [1], "in_worker": [3, 4], "loss": [2]}
