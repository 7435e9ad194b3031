import re

import pytest
from browsing import (
    LOSS_CHART,
    click_button,
    click_segment,
    drag_to_zoom,
    expect,
    fill_text_field,
    navigate_back,
    navigate_to,
    reload_page,
    select_option,
    wait_for_idle_page,
)
from samples import make_scalar_event, run_cli, wait_until, write_events

import traindeck

pytestmark = pytest.mark.slow


def evaluate_on_chart(tab, expression, chart=LOSS_CHART):
    return wait_for_idle_page(tab.locator(chart)).evaluate(f"chart => {expression}")


def test_view_is_in_url_and_back_undoes_last_choice(tab, site):
    for name in ("oak", "elm"):
        events = [make_scalar_event(step, 1 + step % 2, tag) for step in range(100) for tag in ("loss", "other")]
        write_events(site.logdir / name / "tfevents", events)
    navigate_to(tab, site.link)
    fill_text_field(tab, "Search runs", "oak")
    fill_text_field(tab, "Search tags", "los")
    select_option(tab, "Smoothing", "Smoothing 0.9")
    wait_for_idle_page(tab.get_by_text("Log scale")).click()
    wait_until(lambda: evaluate_on_chart(tab, "chart.layout.yaxis.type") == "log")
    drag_to_zoom(tab.locator(LOSS_CHART), 20, 60, height=60)
    wait_until(lambda: evaluate_on_chart(tab, "chart.layout.xaxis.range") == pytest.approx([20, 60], abs=1))
    view = "[...chart.layout.xaxis.range, ...chart.layout.yaxis.range]"
    zoomed = evaluate_on_chart(tab, view)
    reload_page(tab)
    expect(tab.locator(".td-runs .td-link")).to_have_text(["oak"])
    expect(tab.locator(".td-chart b")).to_have_text(["loss"])
    assert evaluate_on_chart(tab, view) == pytest.approx(zoomed)
    assert evaluate_on_chart(tab, "chart.data.at(-1).y.at(-1)") == pytest.approx(1.5, abs=0.05)
    navigate_back(tab)
    wait_until(
        lambda: evaluate_on_chart(tab, "[chart.layout.xaxis.range, chart.layout.yaxis.type]") == [[0, 99], "log"]
    )
    navigate_back(tab)
    wait_until(lambda: evaluate_on_chart(tab, "chart.layout.yaxis.type") == "linear")


def test_zoom_shows_every_point_until_reset_or_new_selection(tab, site):
    with traindeck.start_run("long", logdir=site.logdir) as run:
        for step in range(100_000):
            run.log({"loss": step % 7}, step)
    write_events(site.logdir / "short" / "tfevents", [make_scalar_event(step, 1) for step in range(50)])
    navigate_to(tab, site.link)
    wait_for_idle_page(tab.get_by_role("checkbox", name="Select long")).click()
    expect(tab.locator(".td-legend .td-swatch")).to_have_count(1)

    def zoom_into(low, high):
        drag_to_zoom(tab.locator(LOSS_CHART), low, high)
        wait_until(
            lambda: (
                evaluate_on_chart(tab, "chart.layout.xaxis.range") == pytest.approx([low, high], abs=(high - low) / 10)
            )
        )

    zoom_into(48_000, 52_000)
    zoom_into(50_000, 50_100)
    points = "chart.data.at(-1).x.map((x, at) => [x, chart.data.at(-1).y[at]]).filter(([x]) => 50010 <= x && x < 50090)"
    wait_until(lambda: evaluate_on_chart(tab, points) == [[step, step % 7] for step in range(50_010, 50_090)])
    click_button(tab, "Reset zoom")
    wait_until(lambda: evaluate_on_chart(tab, "chart.layout.xaxis.range") == [0, 99_999])
    zoom_into(48_000, 52_000)
    wait_for_idle_page(tab.get_by_role("checkbox", name="Select short")).click()
    wait_until(lambda: evaluate_on_chart(tab, "chart.layout.xaxis.range") == [0, 99_999])
    expect(tab.get_by_role("button", name="Reset zoom")).to_have_count(0)


def test_zoom_survives_live_updates(tab, site):
    file = write_events(site.logdir / "live" / "tfevents", [make_scalar_event(step, 1) for step in range(0, 101, 10)])
    navigate_to(tab, f"{site.link}run")
    drag_to_zoom(tab.locator(LOSS_CHART), 20, 60)
    wait_until(lambda: evaluate_on_chart(tab, "chart.layout.xaxis.range") == pytest.approx([20, 60], abs=1))
    write_events(file, [make_scalar_event(step, 2, tag) for step in (110, 120) for tag in ("loss", "other")])
    expect(tab.locator(".td-chart .js-plotly-plot")).to_have_count(2)
    assert evaluate_on_chart(tab, "chart.layout.xaxis.range") == pytest.approx([20, 60], abs=1)


def test_search_matches_chart_title(tab, site):
    write_events(
        site.logdir / "theirs" / "tfevents", [make_scalar_event(0, 1, "val_acc"), make_scalar_event(0, 1, "other")]
    )
    navigate_to(tab, f"{site.link}run")
    expect(tab.locator(".td-chart b")).to_have_text(["accuracy", "other"])
    fill_text_field(tab, "Search tags", "Accuracy")
    expect(tab.locator(".td-chart b")).to_have_text(["accuracy"])
    click_segment(tab, "Table")
    expect(tab.locator(".td-table td:first-child")).to_have_text(["val_acc"])


def test_export_downloads_during_concurrent_live_update(tab, site):
    with traindeck.start_run("live", logdir=site.logdir) as run:
        run.log({"loss": 1}, 1)
        navigate_to(tab, f"{site.link}run")
        wait_for_idle_page(tab.get_by_role("button", name="Export")).click()
        button = wait_for_idle_page(tab.get_by_text("Every point as CSV"))
        button.wait_for()
        # A slow link: the press waits behind a live update, until that has been answered.
        tab.evaluate("""() => {
          const send = WebSocket.prototype.send;
          window.held = [];
          WebSocket.prototype.send = function (frame) { held.push(() => send.call(this, frame)); };
        }""")
        tab.wait_for_function("held.length")
        run.log({"loss": 1}, 2)
        wait_until(lambda: len(traindeck.open_run("live", site.logdir).scalars()) == 2)
        with tab.expect_download() as download:
            button.click()
            tab.evaluate("held.shift()()")
            tab.wait_for_function("chart => chart.data[0].x.length === 2", arg=tab.locator(LOSS_CHART).element_handle())
            tab.evaluate("held.forEach((send) => send())")
        assert download.value.path().read_text().splitlines()[1].endswith(",1")


def test_offscreen_chart_updates_and_small_constant_has_own_range(tab, site):
    with traindeck.start_run(logdir=site.logdir) as tracked:
        tracked.log(dict.fromkeys("abcdefghi", 0.001), 1)
        navigate_to(tab, f"{site.link}run")
        last = tab.locator(".td-chart[data-title=i] .js-plotly-plot")
        expect(last).to_be_attached()
        expect(last).not_to_be_in_viewport()
        tab.evaluate("Object.defineProperty(navigator, 'userActivation', {value: {isActive: false}})")
        tracked.log(dict.fromkeys("abcdefghi", 0.001), 2)
        wait_until(lambda: last.evaluate("chart => chart.data[0].x") == [1, 2])
        assert last.evaluate("chart => chart.layout.yaxis.range") == pytest.approx([0.0009, 0.0011])


def test_export_covers_all_listed_runs_without_selection(tab, site):
    for number in range(9):
        write_events(
            site.logdir / f"lr_0.{number}" / "tfevents",
            [make_scalar_event(step, 90 + number * 2, "acc") for step in (1, 2)],
        )
    navigate_to(tab, site.link)
    expect(tab.get_by_text("9 runs. The curves are of 6")).to_be_visible()
    wait_for_idle_page(tab.get_by_text("Group repeats")).click()
    wait_for_idle_page(tab.get_by_role("button", name="Export")).click()
    with tab.expect_download() as download:
        click_button(tab, "Every point as CSV")
    assert len(download.value.path().read_text().splitlines()) == 1 + 9 * 2
    tab.keyboard.press("Escape")
    wait_for_idle_page(tab.get_by_role("checkbox", name="Select all")).click()
    expect(tab.locator(".td-legend .td-swatch")).to_have_count(9)
    click_button(tab, "Clear the selection")
    expect(tab.locator(".td-legend .td-swatch")).to_have_count(6)
    assert traindeck.open_run("lr_0.8", site.logdir).metrics["train"]["accuracy"] == pytest.approx(1.06)
    assert re.search(r"last acc +90 +92", run_cli("compare", "lr_0.0", "lr_0.1", "--logdir", site.logdir).stdout)
