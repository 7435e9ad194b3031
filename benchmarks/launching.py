"""Times a run from a real click on Launch, with the dashboard's standby trainer warm."""

import subprocess
import sys

from browsing import create_page, launch_chromium, start_dashboard
from measure import run_baseline, wait_until_idle
from samples import wait_until

import traindeck


def run(bench):
    logdir = bench.scratch / "logs"
    with start_dashboard(logdir) as (link, server), launch_chromium() as browser:
        page = create_page(browser)

        def time_launch(recipe):
            """Launch `recipe`, and return the seconds until its first scalar and until it finishes."""
            page.goto(f"{link}launch?recipe={recipe}")
            button, existing_records = page.get_by_role("button", name="Launch"), set(logdir.glob("*/run.json"))
            button.evaluate("button => button.addEventListener('click', () => window.clicked = Date.now())")
            wait_until_idle(server.pid)
            button.click()
            (record,) = wait_until(lambda: set(logdir.glob("*/run.json")) - existing_records)
            run = traindeck.open_run(record.parent).wait()
            click_time = page.evaluate("window.clicked") / 1000
            page.goto("about:blank")
            return run.scalars().wall_time.min() - click_time, record.stat().st_mtime - click_time

        def time_tensorflow_import():
            code = "import time; then = time.time(); import tensorflow; print(time.time() - then)"
            return float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)

        first_point_timers = {
            recipe: lambda recipe=recipe: time_launch(recipe)[0] for recipe in ("quick", "softmax", "mlp")
        }
        bench.compare_contenders(
            "From the click to the first point", first_point_timers | {"import tensorflow": time_tensorflow_import}
        )
        for recipe in ("logistic", "softmax"):
            bench.compare_contenders(
                f"{recipe}, from the click to the finished run",
                {
                    "Traindeck": lambda recipe=recipe: time_launch(recipe)[1],
                    "TF1 script": lambda recipe=recipe: run_baseline("tf1_script.py", recipe, bench.scratch / "theirs")[
                        "wall"
                    ],
                },
            )
