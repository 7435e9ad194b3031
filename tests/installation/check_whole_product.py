"""The main job, for an installed copy. .ci/check-install runs it from an empty directory."""

import json
import subprocess
import sys
from pathlib import Path

from browsing import create_page, launch_chromium, open_tab, start_dashboard
from samples import ROOT, make_customers, run_cli, run_cli_json, write_color_images, write_topic_texts

import traindeck

package = Path(traindeck.__file__).parent
assert ROOT not in package.parents
tracked = subprocess.run(
    ["git", "ls-files", "traindeck", "app", "trainers"], cwd=ROOT, capture_output=True, text=True, check=True
)
missing = [name for name in tracked.stdout.split() if not (package / name.removeprefix("traindeck/")).exists()]
assert all(name.endswith("ruff.toml") for name in missing), missing

with start_dashboard("logs") as (link, _), launch_chromium() as browser:
    page = create_page(browser)
    page.goto(link)
    page.get_by_role("button", name="Train a digit classifier").click()
    page.locator(".td-tile").first.wait_for()
    open_tab(page, "Run")
    page.locator(".js-plotly-plot").first.wait_for()
    open_tab(page, "TensorBoard")
    page.frame_locator("iframe").locator("scalar-card").first.wait_for()
run_cli("report", "latest", "--output", "report.html")
make_customers(300).to_csv("customers.csv", index=False)
for data, recipe in (
    (write_color_images(Path("photos")), "pretrained"),
    (write_topic_texts(Path("texts")), "pretrained"),
    ("customers.csv", "trees"),
):
    run = traindeck.train(data=data)
    assert run.recipe == recipe and run.evaluate()["accuracy"] > 0.7, (data, run.evaluate())
run_cli("bundle", "latest", "--output", "bundle")
answers = subprocess.run([sys.executable, "bundle/predict.py", "customers.csv"], capture_output=True, check=True)
assert json.loads(answers.stdout) == run_cli_json("predict", "latest", "customers.csv")
