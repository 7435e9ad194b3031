"""Small generated inputs, and helpers that run commands and wait for processes."""

import io
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image
from tensorboard.compat.proto import event_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from traindeck.cli import run_command
from traindeck.targets.multiclass import Multiclass
from traindeck.targets.predictions import Predictions

ROOT = Path(__file__).parents[1]
COLORS = {"blue": (20, 30, 220), "green": (20, 200, 30), "red": (220, 30, 20)}
AWKWARD_NAMES = ["net[16, 16]", "net[16, 16]", "a/b", "../x", "*x*", "=1+1", "训练", "![x](y)", "<b>x</b>"]


def build_command(*arguments):
    return [sys.executable, "-P", "-m", "traindeck", *map(str, arguments)]


def run_cli(*arguments, code=0, cwd=".", **options):
    """Run a command and check its exit code. Only `subprocess.run` options or `launch` need a process of its own."""
    if options or "launch" in arguments[:1]:
        result = subprocess.run(
            build_command(*arguments), capture_output=True, text=True, timeout=300, cwd=cwd, **options
        )
    else:
        result = _run_cli_in_process([str(argument) for argument in arguments], cwd)
    assert result.returncode == code, result.stderr
    assert "Traceback" not in result.stderr
    return result


def _run_cli_in_process(argv, working_directory):
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with chdir(working_directory), redirect_stdout(stdout), redirect_stderr(stderr):
        exit_code = run_command(argv)
    return subprocess.CompletedProcess(
        argv, exit_code, *(stream.buffer.getvalue().decode() for stream in (stdout, stderr))
    )


def run_cli_json(command_name, *arguments, **options):
    def refuse_constant(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    return json.loads(run_cli(command_name, "--json", *arguments, **options).stdout, parse_constant=refuse_constant)


def wait_until(condition, timeout=60):
    """Poll `condition` until it is true, and return its value.

    An expensive one is polled less often, to spare the cores.
    """
    deadline, cpu_start = time.monotonic() + timeout, time.thread_time()
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(min(max(0.02, 5 * (time.thread_time() - cpu_start)), 0.25))
        cpu_start = time.thread_time()
    return result


def kill_trainer(run):
    output = str(run.path / "output.log")
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "traindeck.trainers.worker" in child.cmdline() and output in [file.path for file in child.open_files()]:
                child.kill()


def get_public_data(name):
    if not os.environ.get("TRAINDECK_TEST_DATA"):
        pytest.skip("TRAINDECK_TEST_DATA does not name a directory of public test files")
    return Path(os.environ["TRAINDECK_TEST_DATA"], name)


def make_scalar_event(step, value, tag="loss"):
    return event_pb2.Event(wall_time=1000.0 + step, step=step, summary={"value": [{"tag": tag, "simple_value": value}]})


def write_events(path, events):
    """Append `events` to `path` with TensorBoard's own record writer."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        for event in events:
            RecordWriter(file).write(event.SerializeToString())
    return path


def make_predictions(labels, probabilities):
    probabilities = np.asarray(probabilities, np.float32)
    return Predictions(np.asarray(labels), probabilities, Multiclass(tuple(map(str, range(probabilities.shape[1])))))


def get_cells(split):
    """Return each example's numbers or pixels followed by its strings, or only its text."""
    numbers, string_columns = split.inputs.array.tolist(), [column.to_pylist() for column in split.inputs.strings]
    if len(string_columns) == 1 and not split.inputs.array.size:
        return string_columns[0]
    return [
        [None if value != value else value for value in row] + list(strings)
        for row, *strings in zip(numbers, *string_columns, strict=True)
    ]


def get_example_names(split):
    return [split.get_name(index) for index in range(len(split))]


def get_contents(dataset):
    """Return a dataset's classes, and each split's labels and cells, without the examples' names."""
    splits = {name: dataset.load_split(name) for name in dataset.info.splits}
    return dataset.info.classes, {name: (split.labels.tolist(), get_cells(split)) for name, split in splits.items()}


def get_examples_by_name(dataset):
    """Return each example's class and cells, by its name."""
    return {
        name: (dataset.info.classes[label], example)
        for split in map(dataset.load_split, dataset.info.splits)
        for name, label, example in zip(get_example_names(split), split.labels, get_cells(split), strict=True)
    }


def get_column_kinds(dataset):
    return {column.name: column.kind for column in dataset.info.columns}


def make_customers(count=120, seed=0):
    """Return a DataFrame with a column of each kind, formatted as people type them. Monthly customers mostly leave."""
    import pandas as pd

    rng = np.random.default_rng(seed)
    plan = rng.choice(["monthly", "yearly", "None"], count)
    spent = rng.uniform(1000, 9000, count)
    remark = [
        f"{rng.choice(['very', 'quite', 'not'])} {rng.choice(['happy', 'cross'])} about bill {index}"
        for index in range(count)
    ]
    return pd.DataFrame(
        {
            "customerID": [f"C-{number:05}" for number in rng.permutation(count)],
            "plan": plan,
            "age": np.where(rng.random(count) < 0.1, "", rng.integers(18, 80, count).astype(str)),
            "spent": [f"${amount:,.2f}" for amount in spent],
            "discount": [f"{percentage:.1f}%" for percentage in rng.uniform(0, 30, count)],
            "joined": (pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 700, count), "D")).strftime(
                "%d/%m/%Y"
            ),
            "paperless": rng.choice(["Yes", "No"], count),
            "remark": remark,
            "country": "Norway",
            "Churn": np.where((plan == "monthly") ^ (rng.random(count) < 0.05), "left", "stayed"),
        }
    )


def write_color_images(root, count_per_class=12, *, noise=25, seed=0):
    """Write a directory of images for each color, in mixed sizes and formats."""
    rng = np.random.default_rng(seed)
    for name, color in COLORS.items():
        (root / name).mkdir(parents=True)
        for number in range(count_per_class):
            shape = (*rng.integers(20, 120, 2), 3)
            pixels = (rng.normal(color, noise) + rng.normal(0, 10, shape)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(root / name / f"{name}{number}.{'png' if number % 2 else 'jpg'}")
    return root


def write_topic_texts(root, count_per_class=20):
    rng = np.random.default_rng(0)
    for topic, words in {"space": "orbit rocket moon launch", "sport": "goal match pitch season"}.items():
        (root / topic).mkdir(parents=True)
        for number in range(count_per_class):
            sampled_words = rng.choice(f"{words} the a of and".split(), 12)
            (root / topic / f"{number}.txt").write_text(" ".join([*sampled_words, f"note{number}"]))
    return root


def make_measurements(count=90):
    """Return rows of length, width and species."""
    rng = np.random.default_rng(0)
    names = ["setosa", "café", "NA"]
    return [
        (round(index % 3 * 3 + rng.normal(), 2), round(rng.normal(2), 2), names[index % 3]) for index in range(count)
    ]


def write_table(path, rows, header="length,width,label"):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n", encoding="utf-8")
    return path


def run_in_namespace(namespace_flags, script, *arguments):
    """Runs a Python script in Linux namespaces of its own, with which all of its processes end."""
    prefix = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc", *namespace_flags]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        skip_unless_ci("this system does not allow Linux namespaces")
    result = subprocess.run(
        [*prefix, sys.executable, script, *map(str, arguments)], capture_output=True, text=True, timeout=400
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return json.loads(result.stdout.splitlines()[-1])


def skip_unless_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


HOLDOUT = {"validation_fraction": 0.15}
"""Settings that give data with under 100 examples validation and test splits."""


def make_rare_class_table(row_count=4000, positive_fraction=0.03, seed=0):
    """Return a table whose rare class `yes` can be ranked with an AUC of about 0.8, but is never the likelier one."""
    import pandas as pd

    rng = np.random.default_rng(seed)
    is_positive = np.arange(row_count) < positive_fraction * row_count
    features = rng.normal(size=(row_count, 3)) + 0.65 * is_positive[:, None]
    return pd.DataFrame(features, columns=list("abc")).assign(label=np.where(is_positive, "yes", "no"))


def get_ids_by_split(run):
    """Return the set of example ids in each of a `Run`'s splits."""
    from traindeck.runs.run_snapshot import RunSnapshot

    dataset = RunSnapshot.read(run.path).load_dataset()
    splits = {name: dataset.load_split(name) for name in dataset.info.splits}
    return {name: {split.get_id(index) for index in range(len(split))} for name, split in splits.items()}
