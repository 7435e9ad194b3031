"""Measures the server's memory during an hour of live updates, with three pages open.

The run starts with more than the 10,000 points that TensorBoard retains, so that its curves do not explain any growth.
"""

import time

import psutil
from browsing import create_page, launch_chromium, start_dashboard
from measure import print_result, sum_rss_megabytes

import traindeck


def run(bench):
    with start_dashboard(bench.scratch / "logs") as (link, server), launch_chromium() as browser:
        tracked = traindeck.start_run(logdir=bench.scratch / "logs")
        for step in range(20_000):
            tracked.log({"loss": 1 / (step + 1), "accuracy": step / 30_000})
        tabs = {path: create_page(browser) for path in ("", "run", "board")}
        for path, tab in tabs.items():
            tab.goto(link + path)
        for second in range(1, 3601):
            tracked.log({"loss": 1 / (20_000 + second), "accuracy": (20_000 + second) / 30_000})
            if second % 300 == 0:
                print_result(
                    f"After {second // 60} minutes", f"{sum_rss_megabytes([psutil.Process(server.pid)]):.1f} MB"
                )
            time.sleep(1)
        tracked.finish()
