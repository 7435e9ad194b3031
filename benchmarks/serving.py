"""Benchmarks the dashboard's startup time, its memory, and how much it slows a live run."""

import socket
import subprocess
import sys
import time
from contextlib import closing

import psutil
from browsing import create_page, launch_chromium, open_tab, start_dashboard
from measure import print_result, run_command, sum_rss_megabytes, time_call, wait_until_idle
from samples import wait_until

import traindeck
from logs import encode_scalar_event, write_logs


def run(bench):
    logdir = bench.scratch / "logs"
    for recipe in ("softmax", "mlp", "quick"):
        run_command("train", recipe, "--logdir", logdir)
    with launch_chromium() as browser:
        bench.compare_contenders(
            "From the command to runs listed in the browser",
            {
                "Traindeck": lambda: _time_dashboard_startup(browser, logdir),
                "tensorboard": lambda: _time_tensorboard_startup(browser, logdir),
            },
        )
        _measure_server_memory(browser, logdir)
        thousand = write_logs(bench.scratch / "thousand", 1000, 1000)
        traindeck.list_runs(thousand)
        with start_dashboard(thousand) as (link, server), create_page(browser) as page:
            wait_until_idle(server.pid)
            bench.compare_contenders(
                "1,000 runs, from opening the link to the table",
                {"Traindeck": lambda: time_call(_load_runs_page, page, link)},
            )
        print_result("  From the command", f"{_time_dashboard_startup(browser, thousand):.2f} s")
        _time_live_update(bench, browser)
        _measure_training_slowdown(bench, browser)


def _load_runs_page(page, link):
    """Open `link`, and wait until the table lists a run."""
    page.goto(link, wait_until="commit")
    page.wait_for_function("document.querySelector('.td-runs .td-link')")


def _time_dashboard_startup(browser, logdir):
    """Return the seconds from starting the dashboard until the browser lists the runs."""
    with create_page(browser) as page:
        started = time.perf_counter()
        with start_dashboard(logdir) as (link, _):
            _load_runs_page(page, link)
            return time.perf_counter() - started


def _time_tensorboard_startup(browser, logdir):
    """Return the seconds from starting stock TensorBoard until the browser lists the runs."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

    def is_listening():
        with closing(socket.socket()) as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    arguments = [sys.executable, "-m", "tensorboard.main", f"--logdir={logdir}", f"--port={port}", "--host=127.0.0.1"]
    with create_page(browser) as page:
        started = time.perf_counter()
        with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as board:
            wait_until(is_listening)
            page.goto(f"http://127.0.0.1:{port}/", wait_until="commit")
            page.wait_for_function("document.querySelector('tb-data-table-content-row')")
            board.terminate()
            return time.perf_counter() - started


def _measure_server_memory(browser, logdir):
    with start_dashboard(logdir) as (link, server), create_page(browser) as page:
        page.goto(link)
        for tab in ("Launch", "Run", "Mistakes", "Compare", "Data", "TensorBoard"):
            open_tab(page, tab)
            page.wait_for_timeout(1000)
        page.frame_locator("iframe").locator("scalar-card").first.wait_for()
        print_result("Memory after visiting the pages", f"{sum_rss_megabytes([psutil.Process(server.pid)]):.0f} MB")


def _time_live_update(bench, browser):
    """Time how long a point that is appended to an event file takes to appear in its chart."""
    logdir = write_logs(bench.scratch / "million", 20, 50_000)
    file, steps = next((logdir / "run-19").iterdir()), iter(range(10_001, 11_000))
    is_drawn_script = (
        "step => document.querySelector('[data-title=loss] .js-plotly-plot')?.data.some(t => t.x.at(-1) === step)"
    )
    with start_dashboard(logdir) as (link, server), create_page(browser) as page:
        page.goto(link + "?" + "&".join(f"runs=run-{index}" for index in range(20)))
        page.wait_for_function(is_drawn_script, arg=9_999)
        wait_until_idle(server.pid)

        def append_point():
            step = next(steps)
            time.sleep(2 + step * 0.37 % 1)
            with file.open("ab") as log:
                log.write(encode_scalar_event(step, "loss", 0.5, True))
            return time_call(page.wait_for_function, is_drawn_script, arg=step, polling=20)

        bench.compare_contenders(
            "From appending a point to its chart, with 20 runs and 1,000,000 points drawn", {"Traindeck": append_point}
        )


def _measure_training_slowdown(bench, browser):
    """Compare the training time of a run with and without its Run page open."""
    logdir = bench.scratch / "watched"
    with start_dashboard(logdir) as (link, server), create_page(browser) as page:
        wait_until_idle(server.pid)

        def time_training(watched):
            run = traindeck.train("mlp", epochs=40, logdir=logdir, detach=True)
            page.goto(f"{link}run?run={run.id}" if watched else "about:blank")
            wait_until(lambda: time.sleep(0.5) or run.status == "finished")
            page.goto("about:blank")
            times = run.scalars().query("tag == 'gradient_norm'").set_index("step").wall_time
            return times[22_000] - times[8_250]

        bench.compare_contenders(
            "The last 25 of 40 epochs of mlp; the browser shares the cores",
            {"with no page open": lambda: time_training(False), "with its Run page open": lambda: time_training(True)},
        )
