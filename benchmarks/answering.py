"""Times every page, command and Python call that does not train, on a typical log directory and on a large one."""

import os
import shutil
import statistics

import numpy as np
from browsing import create_page, draw_strokes, launch_chromium, start_dashboard
from measure import print_result, run_command, time_call, wait_until_idle

import traindeck

# Clicks `target`, and returns the milliseconds until `expected` is in the DOM and the next frame is painted.
TIMED_CLICK_SCRIPT = """async ([target, expected]) => {
  const find = ([selector, text]) => [...document.querySelectorAll(selector)].find((e) => e.textContent.includes(text));
  const started = performance.now();
  find(target).click();
  while (!find(expected)) {
    if (performance.now() > started + 20000) throw Error(`${expected} did not appear`);
    await new Promise((resolve) => setTimeout(resolve, 4));
  }
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  return performance.now() - started;
}"""
PAGE_READY_SELECTORS = {
    "Launch": ".td-strip",
    "Run": ".td-figures",
    "Mistakes": ".td-tile",
    "Compare": ".td-short",
    "Data": ".td-samples",
    "Sweeps": ".td-notice",
    "Try": ".td-notice, .td-pad",
    "Runs": ".td-runs",
    "TensorBoard": "iframe",
}


def run(bench):
    typical_logdir, large_logdir = bench.scratch / "usual", bench.scratch / "large"
    for recipe, name in (("softmax", "a"), ("quick", "b")):
        run_command("train", recipe, "--name", name, "--logdir", typical_logdir)
    template_run = traindeck.open_run("a", typical_logdir)
    for index in range(200):
        shutil.copytree(template_run.path, large_logdir / f"copy-{index}", copy_function=os.link)
        traindeck.open_run(large_logdir / f"copy-{index}").rename(f"copy {index}")
    _write_hundred_class_runs(large_logdir)
    with launch_chromium() as browser:
        for title, logdir in {
            "2 runs on MNIST": typical_logdir,
            "202 runs, two with 100 classes and 100,000 examples": large_logdir,
        }.items():
            print(f"{title}, in ms")
            _time_commands(bench, logdir)
            _time_api_calls(bench, logdir)
            with start_dashboard(logdir) as (link, server), create_page(browser) as page:
                page.goto(link)
                wait_until_idle(server.pid)
                _time_pages(bench, page)
                if logdir == typical_logdir:
                    _time_predictions(bench, page, link, logdir)


def _write_hundred_class_runs(logdir):
    """Write two tracked runs to `logdir`, each with 50,000 steps and 100,000 predictions over 100 classes."""
    random = np.random.default_rng(0)
    images, labels = random.integers(0, 256, (100_000, 32, 32, 3), np.uint8), random.integers(0, 100, 100_000)
    for name in "ab":
        with traindeck.start_run(name, {"variant": name}, logdir=logdir) as tracked:
            for step in range(50_000):
                tracked.log({"loss": random.random(), "accuracy": random.random()}, step)
            logits = random.normal(size=(100_000, 100)) + 3 * np.eye(100)[labels]
            tracked.log_predictions(
                "validation", images, labels, logits, classes=[f"class {index}" for index in range(100)]
            )


def _print_medians(title, milliseconds_by_name):
    print_result(
        f"  {title}",
        ", ".join(f"{name} {statistics.median(values):.0f}" for name, values in milliseconds_by_name.items()),
    )


def _time_commands(bench, logdir):
    commands = [
        ["--help"],
        ["recipes"],
        ["runs"],
        ["show", "a"],
        ["mistakes", "a"],
        ["suspects", "a"],
        ["compare", "a", "b"],
    ]
    commands += [["data", "mnist"], ["rename", "a", "a"], ["export", "a", "b", "--output", bench.scratch / "out.csv"]]
    commands += [["report", "a", "b", "--output", bench.scratch / "out.html"]]
    rounds = range(bench.rounds)
    _print_medians(
        "Commands",
        {argv[0]: [1000 * time_call(run_command, *argv, "--logdir", logdir) for _ in rounds] for argv in commands},
    )


def _time_api_calls(bench, logdir):
    run = traindeck.open_run("a", logdir)
    calls = {
        "list_runs": lambda: traindeck.list_runs(logdir),
        "open_run": lambda: traindeck.open_run("a", logdir),
        **{
            method.__name__: method for method in (run.scalars, run.confusion, run.mistakes, run.evaluate, run.findings)
        },
        "compare": lambda: traindeck.compare("a", "b", logdir=logdir),
    }
    _print_medians(
        "Python", {name: [1000 * time_call(call) for _ in range(bench.rounds)] for name, call in calls.items()}
    )


def _time_pages(bench, page):
    """Time navigating to each dashboard page, and opening a gallery and a close-up on the Mistakes page."""

    def click(target, expected):
        page.wait_for_timeout(1200)
        return page.evaluate(TIMED_CLICK_SCRIPT, [target, expected])

    visits = {name: [] for name in (*PAGE_READY_SELECTORS, "leaving TensorBoard")}
    for _ in range(bench.rounds):
        for name, expected in PAGE_READY_SELECTORS.items():
            path = page.get_by_test_id("stHeader").get_by_role("link", name=name, exact=True).get_attribute("href")
            visits[name].append(
                click([f'[data-testid=stHeader] a[href="{path}"]', name], _get_ready_marker(name, expected))
            )
        page.wait_for_timeout(2000)
        visits["leaving TensorBoard"].append(
            click(["[data-testid=stHeader] a", "Sweeps"], _get_ready_marker("Sweeps", ".td-notice"))
        )
    _print_medians("Page changes", visits)
    click(["[data-testid=stHeader] a", "Mistakes"], [".td-tile", ""])
    clicks = {"a cell to its gallery": [], "an example to its close-up": []}
    for pair in page.locator(".td-chips button").all()[: bench.rounds]:
        cell, caption = pair.get_attribute("data-pick"), pair.inner_text().partition(" ×")[0]
        clicks["a cell to its gallery"].append(
            click([f'[data-pick="{cell}"]', ""], [".td-tile:first-child .td-caption", caption])
        )
        clicks["an example to its close-up"].append(click([".td-tile", ""], [".td-answer", ""]))
        page.keyboard.press("Escape")
    _print_medians("Clicks", clicks)


def _get_ready_marker(page_name, selector):
    """Return the [selector, text] of the element that shows that `page_name` has loaded.

    Sweeps and Try both show only a notice, so they are distinguished by its text.
    """
    return {"Sweeps": [selector, "no sweeps"], "Try": [selector, "model"]}.get(page_name, [selector, ""])


def _time_predictions(bench, page, link, logdir):
    """Time predicting a drawn digit on the Try page, and `Run.predict`."""
    page.goto(f"{link}try")
    strokes = []
    for _ in range(bench.rounds + 1):
        draw_strokes(page, [(70, 60), (200, 60), (120, 230)])
        strokes.append(1000 * time_call(page.wait_for_function, "document.querySelector('.td-answer')", polling=5))
        page.wait_for_timeout(500)
        page.get_by_role("button", name="Clear").click()
        page.locator(".td-answer").wait_for(state="detached")
    run, digit = traindeck.open_run("b", logdir), np.zeros((28, 28))
    calls = [1000 * time_call(run.predict, digit) for _ in range(bench.rounds + 1)]
    _print_medians("Predictions", {"a drawing again": strokes[1:], "run.predict first": calls[:1], "again": calls[1:]})
