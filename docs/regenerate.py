"""Writes the settings reference, and takes the manual's screenshots from real runs: python docs/regenerate.py"""

import contextlib
import re
import shutil
import sys
import tempfile
from pathlib import Path

import traindeck
from traindeck.core.formatting import format_setting_value
from traindeck.modalities.options import DataOptions
from traindeck.recipes.settings import Settings

DOCS = Path(__file__).resolve().parent
INTRODUCTION = """\
# Settings

Change one with `--set KEY=VALUE`, in a [recipe file](recipes.md#recipe-files), or as a keyword in Python. The defaults
here apply where a recipe says nothing; `traindeck recipes NAME` shows a recipe's own values.
"""


def format_settings_reference():
    """Return the text of settings.md, generated from the fields of `Settings`."""
    sections = {
        "Data": DataOptions.model_fields,
        "Model, training and logging": Settings.model_fields.keys() - DataOptions.model_fields,
    }
    lines = [INTRODUCTION]
    for title, keys in sections.items():
        lines += [f"## {title}\n", "| Setting | Meaning | Allows | Default |", "|---|---|---|---|"]
        for key, field in Settings.model_fields.items():
            if key in keys:
                lines.append(
                    f"| `{key}` | {field.description} | {Settings.describe_allowed_values(key)} "
                    f"| {format_setting_value(field.default) or 'none'} |"
                )
        lines.append("")
    return "\n".join(lines)


def train_penguin_survey(logdir):
    """Train the first run of the-loop.md in `logdir`, and return its id."""
    shutil.copy(DOCS / "penguins.csv", ".")
    exec(re.search(r"(?s)```python\n(.*?)```", (DOCS / "the-loop.md").read_text("utf-8"))[1], {})
    options = {"label_column": "sex", "input_columns": "-island,-year", "test_fraction": 0.5}
    return traindeck.train(data="survey.csv", name="penguins", logdir=logdir, **options).id


def take_screenshots(logdir):
    sys.path.append(str(DOCS.parent / "tests"))
    from browsing import create_page, launch_chromium, start_dashboard

    softmax = traindeck.train("softmax", logdir=logdir).id
    with start_dashboard(logdir) as (link, _), launch_chromium() as browser:
        page = create_page(browser)

        def save_screenshot(name, ready_element):
            ready_element.first.wait_for()
            page.mouse.move(0, 0)
            page.wait_for_timeout(1500)
            page.screenshot(path=DOCS / "images" / f"{name}.png")

        page.goto(f"{link}board?run={softmax}")
        board = page.frame_locator("iframe")
        board.locator("[data-plugin-id=graphs]").click()
        save_screenshot("graph", board.locator("g.node[data-name=Output]"))
        mlp, quick = (traindeck.train(recipe, logdir=logdir).id for recipe in ("mlp", "quick"))
        views = {
            "dashboard": (f"mistakes?run={train_penguin_survey(logdir)}&view=slices", ".td-chips button"),
            "launch": ("launch?recipe=softmax&source=mnist", ".td-strip"),
            "histograms": (f"run?run={mlp}&view=histograms", ".js-plotly-plot"),
            "compare": (f"compare?runs={softmax}&runs={quick}&view=examples", ".td-tile"),
            "mistakes": (f"mistakes?run={softmax}&cell=4-9", ".td-tile"),
        }
        for name, (path, ready_element) in views.items():
            page.goto(link + path)
            save_screenshot(name, page.locator(ready_element))
        page.locator(".td-tile").first.click()
        save_screenshot("close-up", page.get_by_text("The most similar"))


if __name__ == "__main__":
    (DOCS / "settings.md").write_text(format_settings_reference(), encoding="utf-8")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        take_screenshots(Path("logs").resolve())
