import re
from urllib.parse import urljoin

import pytest
from browsing import click_button, expect, navigate_to, reopen_in_new_session, select_option, wait_for_idle_page
from samples import make_scalar_event, run_cli, write_events
from tensorboard.compat.proto import event_pb2

import traindeck

pytestmark = pytest.mark.slow


def test_open_tensorboard_loads_new_data_and_url_keeps_its_tab(tab, site):
    navigate_to(tab, f"{site.link}board")
    board = tab.frame_locator("iframe")
    expect(board.get_by_text("No dashboards are active")).to_be_visible()
    histogram = {"min": 0, "max": 2, "bucket_limit": [1, 2], "bucket": [1, 3]}
    events = [event_pb2.Event(wall_time=1, summary={"value": [{"tag": "weights", "histo": histogram}]})]
    write_events(
        site.logdir / "late" / "tfevents", events + [make_scalar_event(step, step, "newcomer") for step in range(5)]
    )
    expect(board.locator("scalar-card").filter(has_text="newcomer")).to_be_visible()
    board.locator("[data-plugin-id=histograms]").click()
    tab.wait_for_url(re.compile("tab=histograms"))
    reopen_in_new_session(tab)
    expect(board.locator("tf-histogram-dashboard")).to_be_visible()


def test_tensorboard_shows_only_selected_runs_of_600(tab, site):
    for number in range(600):
        write_events(
            site.logdir / f"run[{number}" / "tfevents",
            [make_scalar_event(step, number, "val_acc") for step in range(3)],
        )
    navigate_to(tab, f"{site.link}board?runs=run[1&runs=run[52")
    board = tab.frame_locator("iframe")
    expect(board.locator("metrics-pinned-view scalar-card tb-data-table-content-row")).to_have_count(2)
    expect(board.locator("runs-data-table tb-data-table-content-row")).to_contain_text(["run[1", "run[52"])
    response = tab.request.get(urljoin(urljoin(site.link, tab.locator("iframe").get_attribute("src")), "data/runs"))
    assert sorted(response.json()) == ["run[1", "run[52"]
    assert len(tab.request.get(f"{site.link}tensorboard/data/runs").json()) == 600
    assert tab.request.get(f"{site.link}tensorboard/only/typo/data/plugin/scalars/tags").json() == {}


def test_new_runs_do_not_reload_tensorboard_in_use(tab, site):
    def log_run(name):
        with traindeck.start_run(name, logdir=site.logdir) as run:
            run.log({"loss": 1})

    for number in range(11):
        log_run(f"old{number}")
    navigate_to(tab, f"{site.link}board")
    runs = tab.frame_locator("iframe").locator("runs-data-table")
    expect(runs).to_contain_text("old10")
    log_run("newcomer")
    expect(runs).to_contain_text("newcomer")
    run_cli("rename", "newcomer", "renamed", "--logdir", site.logdir)
    expect(tab.get_by_test_id("stMultiSelect")).to_contain_text("renamed")
    runs.get_by_text("newcomer").first.click()
    log_run("latecomer")
    expect(tab.get_by_role("button", name="Show the newest runs")).to_be_visible()
    expect(runs).not_to_contain_text("latecomer")
    click_button(tab, "Show the newest runs")
    expect(runs).to_contain_text("latecomer")


def test_selecting_stale_run_name_is_ignored(tab, site):
    for name in ("oak", "elm"):
        write_events(site.logdir / name / "tfevents", [make_scalar_event(0, 1)])
    navigate_to(tab, f"{site.link}board?runs=oak")
    picker = wait_for_idle_page(tab.get_by_test_id("stMultiSelect"))
    tab.evaluate("""() => {
      const send = WebSocket.prototype.send;
      WebSocket.prototype.send = function (frame) {
        const text = String.fromCharCode(...frame).replace("elm", "ash");
        send.call(this, Uint8Array.from(text, (letter) => letter.charCodeAt(0)));
      };
    }""")
    select_option(tab, "Runs", "elm")
    expect(picker).not_to_contain_text("elm")
    assert tab.url.endswith("?runs=oak")
