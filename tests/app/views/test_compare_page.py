import re

import pytest
from browsing import (
    LOSS_CHART,
    click_button,
    click_segment,
    expect,
    navigate_back,
    navigate_to,
    open_report,
    open_tab,
    wait_for_idle_page,
)
from samples import make_scalar_event, write_events

import traindeck

pytestmark = pytest.mark.slow


def test_two_selected_runs_are_compared_and_reported(tab, full, quick, softmax, tmp_path):
    navigate_to(tab, full.link)
    for name in ("first lesson", "tuned net"):
        wait_for_idle_page(tab.get_by_role("checkbox", name=f"Select {name}")).click()
        expect(tab.get_by_role("checkbox", name=f"Select {name}")).to_be_checked()
    open_tab(tab, "Compare")
    expected = traindeck.compare(softmax, quick)
    expect(tab.get_by_text(expected["verdict"])).to_be_visible()
    expect(tab.locator(LOSS_CHART)).to_be_visible()
    click_segment(tab, "Examples")
    expect(tab.locator(".st-key-broke .td-tile")).to_have_count(expected["broke"])
    click_segment(tab, "Matrix")
    expect(tab.locator(".td-matrix")).to_be_visible()
    with tab.expect_download() as download:
        click_button(tab, "Report")
    download.value.save_as(tmp_path / "report.html")

    with open_report(tab, tmp_path / "report.html") as report:
        expect(report.get_by_text(expected["verdict"])).to_be_visible()
        assert report.locator(LOSS_CHART).evaluate("chart => Math.max(...chart.data.flatMap(trace => trace.x))") == 1000
        expect(report.locator(".td-matrix")).to_have_count(2)
        assert report.locator(".td-tile img").evaluate_all(
            "all => all.length > 200 && all.every(one => one.naturalWidth === 28)"
        )


def remove_run(tab, name):
    wait_for_idle_page(tab.get_by_role("button", name=f"Remove {name}")).click()


def test_runs_picker_can_be_emptied(tab, site):
    for name in ("oak", "elm"):
        write_events(site.logdir / name / "tfevents", [make_scalar_event(0, 1)])
    navigate_to(tab, f"{site.link}compare")
    for name in ("oak", "elm"):
        remove_run(tab, name)
    expect(tab.get_by_text("Choose two or more runs above.")).to_be_visible()
    navigate_back(tab)
    expect(tab.get_by_text("Add a second run above.")).to_be_visible()


def test_runs_without_scalars_can_replace_runs_with_scalars(tab, site):
    write_events(site.logdir / "oak" / "tfevents", [make_scalar_event(0, 1)])
    for name in ("bare", "blank"):
        write_events(site.logdir / name / "tfevents", [])
    navigate_to(tab, f"{site.link}compare?runs=oak&runs=bare&runs=blank")
    click_button(tab, "Pin")
    expect(tab.get_by_role("button", name="Pinned")).to_be_visible()
    remove_run(tab, "oak")
    expect(tab.get_by_text("There are no scalars here.")).to_be_visible()
    remove_run(tab, "bare")
    expect(tab.get_by_text("Add a second run above.")).to_be_visible()
    expect(tab.get_by_role("alert")).to_have_count(0)


def test_default_runs_are_in_url_but_not_carried_to_other_pages(tab, site):
    for number, name in enumerate(("oak", "elm")):
        write_events(site.logdir / name / f"events.out.tfevents.170000000{number}", [make_scalar_event(0, 1)])
    for path, query in (("run", "run=elm"), ("compare", "runs=oak&runs=elm")):
        navigate_to(tab, site.link + path)
        expect(tab.locator(LOSS_CHART)).to_be_visible()
        assert tab.url == f"{site.link}{path}?{query}"
    click_segment(tab, "Table")
    tab.wait_for_url(re.compile(r"\?runs=oak&runs=elm&show=table$"))
    open_tab(tab, "Runs")
    expect(tab.get_by_role("checkbox", name="Select oak")).not_to_be_checked()
    open_tab(tab, "Run")
    tab.wait_for_url(f"{site.link}run?run=elm")
    navigate_back(tab)
    expect(tab.locator(".td-runs")).to_be_visible()


def test_comparison_table_follows_live_run(tab, site):
    with traindeck.start_run("ended", logdir=site.logdir) as run:
        run.log({"loss": 1}, 1)
    with traindeck.start_run("live", logdir=site.logdir) as run:
        run.log({"loss": 0.75}, 1)
        navigate_to(tab, f"{site.link}compare")
        row = tab.locator(".td-short tr", has_text=re.compile("last .*loss"))
        expect(row).to_contain_text("0.75")
        run.log({"loss": 0.25}, 2)
        expect(row).to_contain_text("0.25")
