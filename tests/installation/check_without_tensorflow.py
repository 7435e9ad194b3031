"""Checks a copy that is installed on a Python for which TensorFlow has no build. .ci/check-install runs it."""

import shlex
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from browsing import create_page, launch_chromium, open_tab, start_dashboard
from samples import ROOT, make_customers, run_cli, run_cli_json

import traindeck

assert ROOT not in Path(traindeck.__file__).parents
assert not find_spec("tensorflow")

with traindeck.start_run("script") as tracked:
    for step in range(20):
        tracked.log({"loss": 1 / (step + 1)}, step)
    tracked.log_predictions("test", ["a", "b", "c"], [0, 1, 1], np.eye(2)[[0, 1, 0]])
assert traindeck.open_run("script").scalars().query("tag == 'loss'").step.tolist() == list(range(20))
assert len(run_cli_json("mistakes", "script")) == 1

make_customers(300).to_csv("customers.csv", index=False)
trees = traindeck.train(data="customers.csv")
assert trees.evaluate()["accuracy"] > 0.7
assert len(trees.predict("customers.csv")) == 300

with start_dashboard("logs") as (link, _), launch_chromium() as browser:
    page = create_page(browser)
    page.goto(link)
    open_tab(page, "Mistakes")
    page.locator(".td-tile").first.wait_for()
    open_tab(page, "TensorBoard")
    page.frame_locator("iframe").locator("scalar-card").first.wait_for()

run_count = len(traindeck.list_runs())
old_run = shutil.copytree(next((ROOT / "tests/runs/format_2/logs").glob("network-*")), Path("old_logs", "network"))
for arguments in (
    ["train", "quick"],
    ["sweep", "mlp", "--repeats", 2],
    ["sweep", "--data", "customers.csv", "--repeats", 2, "--ray", "127.0.0.1:1"],
    ["resume", old_run, "--set", "steps=1"],
    ["explain", old_run, 0],
):
    install_command = shlex.split(run_cli(*arguments, code=2).stderr.splitlines()[-1].rpartition("&&")[2])
    assert install_command[:5] == ["uv", "tool", "install", "--python", "3.14"]
    assert "file://" in install_command[5]
assert len(traindeck.list_runs()) == run_count
with pytest.raises(traindeck.UserError, match=r"--python 3\.14"):
    traindeck.KerasCallback()
