from urllib.parse import urlsplit

import pytest
from browsing import (
    LOSS_CHART,
    click_button,
    expect,
    fill_text_field,
    get_text_field,
    navigate_back,
    navigate_to,
    open_report,
    open_tab,
    reopen_in_new_session,
    start_dashboard,
    wait_for_idle_page,
)
from samples import AWKWARD_NAMES, make_scalar_event, run_cli, write_events

import traindeck

pytestmark = pytest.mark.slow


def log_runs(site, *names, **config):
    runs = []
    for name in names:
        with traindeck.start_run(name, config, logdir=site.logdir) as run:
            run.log({"loss": 1})
        runs.append(traindeck.open_run(name, site.logdir))
    return runs


def get_checkbox(tab, name):
    return tab.get_by_role("checkbox", name=f"Select {name}", exact=True)


def select_runs(tab, *names):
    for name in names:
        wait_for_idle_page(get_checkbox(tab, name)).click()
        expect(get_checkbox(tab, name)).to_be_checked()


def get_run_links(tab):
    return tab.locator(".td-runs .td-link")


def click_delete(tab):
    wait_for_idle_page(tab.get_by_role("button", name="Delete")).click()


def click_with_duplicate_message(tab, name):
    """Click the button `name`, and send its websocket message again 300 ms later, as a concurrent live update does."""
    wait_for_idle_page(tab.get_by_role("button", name=name)).evaluate("""(button) => new Promise((done) => {
      const send = WebSocket.prototype.send;
      WebSocket.prototype.send = function (frame) {
        WebSocket.prototype.send = send;
        const copy = frame.slice();
        send.call(this, frame);
        setTimeout(() => done(send.call(this, copy)), 300);
      };
      button.click();
    })""")


def test_duplicate_press_message_acts_once(tab, site):
    log_runs(site, "oak", "elm")
    navigate_to(tab, site.link)
    wait_for_idle_page(tab.get_by_role("checkbox", name="Select oak")).click()
    click_with_duplicate_message(tab, "Delete 1 run")
    expect(tab.get_by_text("Moved to the trash: oak.")).to_be_visible()
    click_with_duplicate_message(tab, "Undo")
    expect(get_run_links(tab)).to_have_count(2)
    expect(tab.get_by_role("button", name="Dismiss")).to_have_count(0)


def test_delete_affects_only_visible_selected_runs(tab, site):
    log_runs(site, "oak", "elm", "yew")
    navigate_to(tab, site.link)
    select_runs(tab, "oak", "elm")
    fill_text_field(tab, "Search runs", "oak")
    expect(get_run_links(tab)).to_have_text(["oak"])
    expect(tab.get_by_role("button", name="Delete")).to_contain_text("Delete 1 run")
    click_delete(tab)
    expect(tab.get_by_text("Moved to the trash: oak.")).to_be_visible()
    assert sorted(traindeck.list_runs(site.logdir).name) == ["elm", "yew"]


def test_trash_restores_and_purges_in_new_session(tab, site):
    oak, elm = log_runs(site, "oak", "elm")
    navigate_to(tab, site.link)
    for name in ("oak", "elm"):
        select_runs(tab, name)
        click_delete(tab)
        expect(get_checkbox(tab, name)).to_have_count(0)
    reopen_in_new_session(tab)
    click_button(tab, "Trash (2)")
    click_button(tab, "Purge elm")
    expect(tab.get_by_text("Purge elm? This cannot be undone.")).to_be_visible()
    assert list(site.logdir.rglob(elm.id))
    click_button(tab, "Purge 1 run")
    click_button(tab, "Restore oak")
    expect(tab.get_by_text("The trash is empty.")).to_be_visible()
    click_button(tab, "Back to the runs")
    expect(get_run_links(tab)).to_have_text(["oak"])
    assert oak.path.exists() and not list(site.logdir.rglob(elm.id))


def test_url_of_deleted_run_offers_restore(tab, site):
    oak, elm = log_runs(site, "oak", "elm")
    run_cli("delete", "oak", "--logdir", site.logdir)
    for path in (f"compare?runs={elm.id}&runs=", "launch?again=", "mistakes?run=", "run?run="):
        navigate_to(tab, f"{site.link}{path}{oak.id}")
        expect(tab.get_by_text("In the trash: oak.")).to_be_visible()
    expect(tab.locator(".td-heading")).to_have_count(0)
    click_button(tab, "Restore")
    expect(tab.locator(".td-heading")).to_contain_text("oak")
    navigate_to(tab, f"{site.link}run?run=never")
    expect(tab.get_by_text("There is no run never in")).to_be_visible()


def test_run_page_keeps_focus_after_delete(tab, site):
    log_runs(site, "oak", "elm")
    navigate_to(tab, f"{site.link}run")
    click_delete(tab)
    expect(tab.get_by_text("In the trash: elm.")).to_be_visible()
    expect(tab.get_by_role("button", name="Delete")).to_have_count(0)


def test_search_matches_exact_setting_and_value(tab, site):
    log_runs(site, "exact", seed=0, split_seed=1, learning_rate=0.1)
    log_runs(site, "near learning_rate=0.15", seed=1, split_seed=0, learning_rate=0.15)
    for name in ("lr=0.1_seed=0", "lr=0.15_split_seed=0"):
        write_events(site.logdir / name / "tfevents", [make_scalar_event(0, 1)])
    navigate_to(tab, site.link)
    for search, expected in {
        "seed=0": ["exact", "lr=0.1_seed=0"],
        "learning_rate=0.1": ["exact"],
        "lr=0.1": ["lr=0.1_seed=0"],
        "LEARNING_RATE=1e-1": ["exact"],
    }.items():
        fill_text_field(tab, "Search runs", search)
        expect(get_run_links(tab)).to_have_text(expected)


def test_rename_updates_picker_and_form(tab, site):
    oak, _ = log_runs(site, "oak", "elm")
    navigate_to(tab, f"{site.link}run?run={oak.id}")
    wait_for_idle_page(tab.get_by_role("button", name="Edit")).click()
    fill_text_field(tab, "Name", "ash")
    click_button(tab, "Save")
    expect(tab.locator(".td-heading")).to_contain_text("ash")
    expect(tab.get_by_role("combobox", name="Run")).to_have_value("ash")
    run_cli("rename", "ash", "fir", "--logdir", site.logdir)
    expect(tab.get_by_role("combobox", name="Run")).to_have_value("fir")
    expect(get_text_field(tab, "Name")).to_have_value("fir")


def test_back_undoes_one_choice_or_navigation(tab, site):
    oak, _ = log_runs(site, "oak", "elm")
    navigate_to(tab, site.link)
    select_runs(tab, "oak")
    fill_text_field(tab, "Search runs", "oa")
    click_button(tab, "oak")
    expect(tab.locator(".td-heading")).to_contain_text("oak")
    open_tab(tab, "Sweeps")
    expect(tab.get_by_text("There are no sweeps yet")).to_be_visible()
    assert tab.url.endswith(f"/sweeps?runs={oak.id}&run={oak.id}")
    navigate_back(tab)
    expect(tab.locator(".td-heading")).to_contain_text("oak")
    navigate_back(tab)
    expect(get_run_links(tab)).to_have_text(["oak"])
    navigate_back(tab)
    expect(get_text_field(tab, "Search runs")).to_have_value("")
    expect(get_checkbox(tab, "oak")).to_be_checked()
    navigate_back(tab)
    expect(get_checkbox(tab, "oak")).not_to_be_checked()
    tab.go_forward()
    expect(get_checkbox(tab, "oak")).to_be_checked()


def test_double_click_on_restore_restores_one_run(tab, site):
    log_runs(site, "oak", "elm")
    run_cli("delete", "oak", "elm", "--logdir", site.logdir)
    navigate_to(tab, f"{site.link}?view=trash")
    click_button(tab, "Restore elm")
    expect(tab.locator(".td-trash tbody tr")).to_have_count(1)
    tab.get_by_role("button", name="Restore oak").dispatch_event("click", {"detail": 2})
    click_button(tab, "Back to the runs")
    expect(get_run_links(tab)).to_have_text(["elm"])


def test_tab_keeps_run_after_server_restart(tab, site):
    log_runs(site, "oak", "elm")
    with start_dashboard(site.logdir) as (link, _):
        tab.goto(link)
        click_button(tab, "oak")
        expect(tab.locator(".td-heading")).to_contain_text("oak")
    run_cli("rename", "oak", "ash", "--logdir", site.logdir)
    with start_dashboard(site.logdir, "--port", urlsplit(link).port):
        expect(tab.locator(".td-heading")).to_contain_text("ash")


def test_navigation_survives_concurrent_live_update(tab, full, softmax):
    navigate_to(tab, f"{full.link}run?run={softmax.id}&view=settings")
    button = wait_for_idle_page(tab.get_by_role("button", name="Run again"))
    button.wait_for()
    # The next live update is held back, and then sent again and again from just after the press.
    button.evaluate("""(button) => new Promise((done) => {
      const send = WebSocket.prototype.send;
      WebSocket.prototype.send = function (frame) {
        WebSocket.prototype.send = send;
        const update = frame.slice();
        const again = () => location.pathname === "/run" && (send.call(this, update), setTimeout(again, 20));
        button.click();
        setTimeout(again, 20);
        done();
      };
    })""")
    expect(tab.get_by_text("with the settings of first lesson")).to_be_visible()


def test_malformed_url_shows_default_view(tab, site):
    log_runs(site, "oak")
    navigate_to(
        tab, f"{site.link}?sort=x&view=x&smooth=x&page=runs=9.x&page=x&zoom=x&zoom=nan_1,5_5,loss&pin=x&x=x&log=x"
    )
    expect(tab.locator(LOSS_CHART)).to_be_visible()
    expect(tab.get_by_role("button", name="Reset zoom")).to_have_count(0)


def test_selected_runs_have_distinct_colors(tab, site):
    for number in range(12):
        write_events(site.logdir / f"run{number:02}" / "tfevents", [make_scalar_event(0, number)])
    navigate_to(tab, site.link)
    colors = "all => all.map(one => one.style.background)"
    for selected_names, count in ((("run00", "run10"), 2), (("all",), 12)):
        select_runs(tab, *selected_names)
        expect(tab.locator(".td-legend .td-swatch")).to_have_count(count)
        legend_colors = set(tab.locator(".td-legend .td-swatch").evaluate_all(colors))
        assert len(legend_colors) == count and legend_colors == set(
            tab.locator(".td-chosen .td-swatch").evaluate_all(colors)
        )


def test_names_are_escaped_in_search_rename_delete_and_undo(tab, site, tmp_path):
    for name in AWKWARD_NAMES:
        with traindeck.start_run(name, {name: name}, logdir=site.logdir) as run:
            run.log({name: 1, "loss": 1})
    navigate_to(tab, site.link)
    expect(get_run_links(tab)).to_have_text(AWKWARD_NAMES[::-1])
    expect(tab.locator(".td-chart b", has_text="<b>x</b>")).to_be_visible()
    fill_text_field(tab, "Search runs", "*x*")
    expect(get_run_links(tab)).to_have_text(["*x*"])
    wait_for_idle_page(tab.get_by_role("checkbox", name="Select *x*")).click()
    wait_for_idle_page(tab.get_by_role("button", name="Edit")).click()
    fill_text_field(tab, "Name", "*x* <img src=y>")
    click_button(tab, "Save")
    expect(get_run_links(tab)).to_have_text(["*x* <img src=y>"])
    tab.keyboard.press("Escape")
    click_delete(tab)
    expect(tab.get_by_text("Moved to the trash: *x* <img src=y>.")).to_be_visible()
    expect(get_run_links(tab)).to_have_count(0)
    click_button(tab, "Undo")
    expect(get_run_links(tab)).to_have_text(["*x* <img src=y>"])
    traindeck.report(*traindeck.list_runs(site.logdir).path, output=tmp_path / "report.html")
    with open_report(tab, tmp_path / "report.html") as report:
        expect(report.locator("h2", has_text="<b>x</b>")).to_be_visible()
        expect(report.locator("img")).to_have_count(0)


def test_rapid_clicks_each_count_once(tab, site):
    for number in range(20):
        write_events(site.logdir / f"run{number}" / "tfevents", [make_scalar_event(0, number)])
    navigate_to(tab, site.link)
    boxes = tab.locator("tbody .td-check")
    expect(boxes).to_have_count(20)
    boxes.evaluate_all("boxes => boxes.forEach((box, at) => setTimeout(() => box.click(), at < 5 ? 0 : at * 80))")
    expect(tab.get_by_text("20 selected.")).to_be_visible()
