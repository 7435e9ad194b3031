"""Any metric, media, files, source and sweeps of a script, in the browser."""

import sys

import numpy as np
import pytest
from browsing import (
    click_button,
    click_segment,
    expect,
    get_text_field,
    navigate_to,
    read_tile_pixels,
    reopen_in_new_session,
    select_option,
    wait_for_idle_page,
)
from samples import make_scalar_event, write_events

import traindeck
from traindeck.runs import editing
from traindeck.runs.provenance import Checkout, Provenance, save_provenance
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.runs.system_load import LoadSample

pytestmark = pytest.mark.slow


def write_external_run(site, name, *wers):
    points = [
        make_scalar_event(step, value, tag)
        for step, wer in enumerate(wers)
        for tag, value in (("wer", wer), ("lr", 1e-3))
    ]
    write_events(site.logdir / name / "events.out.tfevents.1", points)


def get_run_links(tab):
    return tab.locator(".td-runs .td-link")


def add_option(tab, label, option):
    wait_for_idle_page(tab.get_by_role("combobox", name=label)).fill(option)
    tab.get_by_role("option", name=option, exact=True).click()


def test_table_ranks_by_goal_and_persists_columns(tab, site):
    write_external_run(site, "relapsed", 0.5, 0.125, 0.75)
    write_external_run(site, "steady", 0.5, 0.25)
    navigate_to(tab, site.link)
    click_button(tab, "last wer")
    expect(get_run_links(tab)).to_have_text(["steady", "relapsed"])
    click_button(tab, "Metrics")
    select_option(tab, "Rank by", "lowest wer")
    expect(get_run_links(tab)).to_have_text(["relapsed", "steady"])
    add_option(tab, "Columns", "last lr")
    expect(tab.locator(".td-runs th", has_text="last lr")).to_be_visible()
    reopen_in_new_session(tab, site.link)
    expect(tab.locator(".td-runs tbody tr").first).to_contain_text("0.001")
    click_button(tab, "Metrics")
    wait_for_idle_page(tab.get_by_role("combobox", name="Columns")).press("Backspace")
    expect(tab.locator(".td-runs th", has_text="last lr")).to_have_count(0)


def test_external_runs_are_overlaid_renamed_and_hidden(tab, site):
    write_external_run(site, "first", 0.5, 0.25)
    write_external_run(site, "second", 0.5, 0.375)
    write_events(site.logdir / "first" / "events.out.tfevents.2", [make_scalar_event(1, 0.125, "wer")])
    navigate_to(tab, f"{site.link}?runs=first&overlay=wer")
    click_button(tab, "Overlay")
    add_option(tab, "Metrics to draw on one chart", "lr")
    chart = tab.locator(".td-chart[data-title='wer + lr'] .js-plotly-plot")
    expect(chart).to_contain_text("lr (right)")
    lines = chart.evaluate("chart => chart.data.filter(line => line.yaxis).map(line => [line.yaxis, line.y])")
    assert lines == [["y", [0.5, 0.125]], ["y2", [0.001, 0.001]]]
    tab.locator(".td-foot").click(position={"x": 2, "y": 2})
    click_button(tab, "Export")
    expect(tab.get_by_text("This leaves out 1 point that later ones replaced.")).to_be_visible()
    click_button(tab, "Edit")
    wait_for_idle_page(get_text_field(tab, "Name")).fill("baseline")
    click_button(tab, "Save")
    expect(get_run_links(tab)).to_have_text(["second", "baseline"])
    tab.keyboard.press("Escape")
    click_button(tab, "Hide 1 run")
    expect(get_run_links(tab)).to_have_text(["second"])
    click_button(tab, "Show 1 hidden run")
    expect(get_run_links(tab)).to_have_text(["second", "baseline"])


def test_run_page_shows_media_files_system_load_and_source(tab, site, tmp_path):
    (file := tmp_path / "model.pt").write_bytes(b"weights")
    runs = []
    for name, depth in (("a", 3), ("b", 4)):
        with traindeck.start_run(name, logdir=site.logdir) as run:
            for step in (10, 20):
                run.log_image("samples", np.full((2, 2), step, np.uint8), step)
                run.log_text("decoded", f"<b>at</b> *{step}*", step)
            run.log_file(file, "best/model.pt")
        source = Provenance(
            checkout=Checkout(commit=name * 40, branch="main", dirty=True), packages={"torch": f"2.{depth}"}
        )
        save_provenance(
            run.run_directory, source, f"diff --git a/net.py b/net.py\n@@ -1 +1 @@\n-depth = 2\n+depth = {depth}\n"
        )
        run.run_directory.system_load_file.write_text(
            LoadSample(wall_time=1, cpu=50, memory=2**30, gpus={0: (9, 1)}).model_dump_json()
        )
        runs.append(run.id)
    navigate_to(tab, f"{site.link}run?run={runs[0]}&view=media")
    expect(tab.locator(".td-media pre")).to_have_text("<b>at</b> *20*")
    click_button(tab, "Earlier")
    expect(tab.locator(".td-media pre")).to_have_text("<b>at</b> *10*")
    assert read_tile_pixels(tab.locator(".td-media")).tolist() == [[10, 10], [10, 10]] and "step=10" in tab.url
    click_segment(tab, "Files")
    with tab.expect_download() as download:
        wait_for_idle_page(tab.get_by_role("link", name="best/model.pt")).click()
    assert download.value.path().read_bytes() == b"weights"
    click_segment(tab, "System")
    expect(tab.locator(".td-chart b")).to_have_text(["CPU", "Memory", "GPU 0", "GPU 0 memory"])
    click_segment(tab, "Source")
    expect(tab.locator(".td-added")).to_have_text(["+depth = 3"])
    navigate_to(tab, f"{site.link}compare?runs={runs[0]}&runs={runs[1]}&view=source")
    expect(tab.locator(".td-added")).to_have_text(["+depth = 3", "+depth = 4"])
    expect(tab.locator(".td-facts tr", has_text="torch").locator("td")).to_have_text(["torch", "2.3", "2.4"])


def test_script_sweep_is_ranked_deleted_restored_and_purged(tab, site):
    script = "import sys, traindeck\nwith traindeck.start_run() as run: run.log({'wer': float(sys.argv[1])})"
    command = [sys.executable, "-c", script, "{wer}"]
    traindeck.sweep(command=command, grid={"wer": [0.5, 0.25, "oops"]}, goal="min:wer", logdir=site.logdir)
    navigate_to(tab, f"{site.link}sweeps")
    expect(tab.locator(".td-short tbody td:nth-child(3)")).to_have_text(["0.25", "0.5", ""])
    expect(tab.get_by_role("alert")).to_contain_text("could not convert string to float")
    best = traindeck.open_run(tab.locator(".td-short .td-link").first.inner_text(), site.logdir)
    best_name = best.name
    editing.delete_run(site.logdir, RunSnapshot.read(best.path))
    expect(tab.locator(".td-warning")).to_contain_text(f"The best was {best_name}, at 0.25.")
    click_button(tab, "Restore")
    expect(tab.locator(".td-short tbody tr")).to_have_count(3)
    click_button(tab, "Delete")
    expect(tab.get_by_text("There are no sweeps yet")).to_be_visible()
    assert traindeck.list_runs(site.logdir).empty
    click_button(tab, "Undo")
    expect(tab.locator(".td-short tbody tr")).to_have_count(3)

    for restored, trial_count in (("the sweep", 3), (best_name, 1)):
        click_button(tab, "Delete")
        reopen_in_new_session(tab)
        click_button(tab, "Trash (1 sweep)")
        wait_for_idle_page(tab.get_by_role("button", name=f"Restore {restored}")).click()
        navigate_to(tab, f"{site.link}sweeps")
        expect(tab.locator(".td-short tbody tr")).to_have_count(trial_count)
    expect(tab.get_by_text("The ranking leaves out 2 deleted runs")).to_be_visible()
    click_button(tab, "Delete")
    click_button(tab, "Trash (1 sweep)")
    click_button(tab, "Empty the trash")
    click_button(tab, "Purge 1 sweep and 3 runs")
    expect(tab.get_by_text("The trash is empty.")).to_be_visible()


def test_stop_shows_stopping_before_the_script_logs_again(tab, site):
    with traindeck.start_run("slow", logdir=site.logdir) as run:
        run.log({"loss": 1}, 1)
        navigate_to(tab, f"{site.link}run")
        click_button(tab, "Stop")
        expect(tab.get_by_text("Stopping. The script ends when it next logs")).to_be_visible()
        navigate_to(tab, site.link)
        expect(tab.locator(".td-runs .td-status")).to_have_text("stopping")
    expect(tab.locator(".td-runs .td-status")).to_have_text("stopped")
