import numpy as np
import pytest
from browsing import (
    click_button,
    click_segment,
    expect,
    navigate_to,
    reopen_in_new_session,
    select_option,
    wait_for_idle_page,
)
from samples import make_customers, wait_until

import traindeck

pytestmark = pytest.mark.slow


def test_matrix_cell_opens_close_up_that_can_be_marked(tab, full, quick, softmax):
    link, logdir = full
    label, predicted = quick.mistakes().value_counts(["label", "predicted"]).index[0]
    row, second = (quick.mistakes(label=label, predicted=predicted).iloc[index] for index in (0, 1))
    navigate_to(tab, f"{link}mistakes?runs={quick.id}&runs={softmax.id}")
    wait_for_idle_page(tab.locator(f".td-matrix [data-pick='cell:{row.label}-{row.predicted}']")).press("Enter")
    expect(tab.get_by_text("taken for")).to_be_visible()
    wait_for_idle_page(tab.locator(f"[data-pick='example:{row['index']}']")).press("Enter")
    close_up = tab.get_by_role("dialog")
    expect(close_up.locator(".td-answer")).to_have_text(row.predicted)
    expect(close_up.get_by_role("cell", name="first lesson")).to_be_visible()
    expect(close_up.get_by_text("Orange spoke for the answer")).to_be_visible()
    expect(close_up.locator(".td-tile")).to_have_count(6)
    click_button(tab, "More")
    wait_for_idle_page(tab.get_by_text("The label is wrong")).click()
    wait_until(lambda: (logdir / ".traindeck" / "marks.json").exists())
    tab.keyboard.press("n")
    expect(close_up.get_by_text(f"test #{second['index']}, labelled")).to_be_visible()
    reopen_in_new_session(tab)
    expect(close_up.get_by_text(f"test #{second['index']}, labelled")).to_be_visible()
    wait_for_idle_page(close_up.get_by_role("button", name="Close", exact=True)).click()
    expect(tab.locator(".td-mark-wrong")).to_have_count(1)
    with tab.expect_download() as download:
        click_button(tab, "Report")
    assert "Labels in test that are marked as wrong: 1<" in download.value.path().read_text(encoding="utf-8")
    for view, expected_marker in {
        "Classes": "Calibration error",
        "Suspects": "average of 2 selected runs",
        "Over time": "Validation at step 430",
    }.items():
        click_segment(tab, view)
        expect(tab.get_by_text(expected_marker)).to_be_visible()


def test_arrow_keys_move_in_the_matrix_and_tab_leaves_it(tab, full, softmax):
    navigate_to(tab, f"{full.link}mistakes?run={softmax.id}")
    wait_for_idle_page(tab.locator(".td-matrix [data-pick='cell:4-4']")).press("ArrowDown")
    expect(tab.locator(".td-matrix [data-pick='cell:5-4']")).to_be_focused()
    tab.keyboard.press("Tab")
    expect(tab.locator(".td-chips button").first).to_be_focused()


def test_over_time_shows_one_split_and_names_it(tab, full, softmax):
    accuracy = {split: f"{softmax.metrics[split]['accuracy']:.2%}" for split in ("validation", "test")}
    navigate_to(tab, f"{full.link}mistakes?run={softmax.id}&split=test")
    expect(tab.get_by_text(f"{accuracy['test']} right")).to_be_visible()
    click_segment(tab, "Over time")
    expect(tab.get_by_text("Validation at step")).to_be_visible()
    expect(tab.get_by_text(accuracy["test"])).to_have_count(0)
    expect(tab.get_by_text(f"{accuracy['validation']} right on validation")).to_be_visible()
    click_segment(tab, "Matrix")
    expect(tab.get_by_text(f"{accuracy['test']} right on test")).to_be_visible()


def test_order_and_percentages_are_in_url(tab, full, softmax):
    navigate_to(tab, f"{full.link}mistakes?run={softmax.id}")
    select_option(tab, "Order", "Near misses")
    wait_for_idle_page(tab.get_by_text("Row percentages")).click()
    reopen_in_new_session(tab)
    expect(tab.get_by_text("Right, but nearest to wrong")).to_be_visible()
    expect(tab.locator("[data-pick='cell:0-0']")).to_contain_text("%")


def test_long_names_are_not_truncated(tab, site):
    classes = [f"a very long name for a class of {kind}" for kind in ("owls", "wrens")]
    name = "a run whose name is far too long for the picker that it is shown in"
    with traindeck.start_run(name, logdir=site.logdir) as run:
        run.log_predictions("test", ["hoot", "chirp"], [0, 1], [[0.2, 0.8], [0.3, 0.7]], classes=classes)
    navigate_to(tab, f"{site.link}mistakes")
    labels = tab.locator(".td-matrix th span")
    expect(labels).to_have_text(classes * 2)
    assert labels.evaluate_all("all => all.every(one => one.scrollWidth <= one.clientWidth + 1)")
    assert labels.evaluate_all("all => all.every(one => one.scrollHeight <= one.clientHeight + 1)")
    picker = tab.get_by_role("combobox", name="Run")
    picker.hover()
    expect(picker).to_have_attribute("title", name)


@pytest.mark.parametrize("name", ["graph", "theirs", "blown", "topics"])
def test_pages_render_unusual_run(tab, full, name):
    link, logdir = full
    run = traindeck.open_run(name, logdir)
    expected_markers = {
        "run": ".td-chart",
        "run?view=histograms": ".td-chart, .td-notice",
        "run?view=settings": "text=environment",
        "mistakes": ".td-matrix, .td-notice",
        "try": ".td-notice",
        f"compare?runs=theirs&runs={traindeck.open_run('tuned', logdir).id}": "text=only their settings and curves",
    }
    for path, expected_marker in expected_markers.items():
        navigate_to(tab, f"{link}{path}{'&' if '?' in path else '?'}run={run.id}")
        expect(tab.locator(expected_marker).first).to_be_visible()
        expect(tab.get_by_text("This page failed")).to_have_count(0)


def test_small_imbalanced_data_shows_primary_metric_on_cross_validation(tab, site):
    table = make_customers(60).drop(columns="remark").assign(Churn=np.where(np.arange(60) % 6, "stayed", "left"))
    runs = [
        traindeck.train("trees", data=table, label_column="Churn", steps=steps, logdir=site.logdir) for steps in (2, 9)
    ]
    value = f"{runs[1].metrics['cross_validation']['average_precision']:.4g}"
    navigate_to(tab, site.link)
    expect(tab.get_by_role("columnheader", name="val. average precision")).to_be_visible()
    expect(tab.locator(".td-runs tbody tr").first).to_contain_text(f"{value} (cross-val.)")
    for view in ("matrix", "decisions", "suspects&example=suspects%3D0"):
        navigate_to(tab, f"{site.link}mistakes?view={view}")
        expected_marker = (
            "cross-validation #0, labelled" if "example" in view else f"Average precision {value} on cross-validation"
        )
        expect(tab.get_by_text(expected_marker)).to_be_visible()
        expect(tab.get_by_role("alert")).to_have_count(0)
    navigate_to(tab, f"{site.link}compare")
    expect(tab.get_by_text(traindeck.compare(*runs)["verdict"])).to_be_visible()
    select_option(tab, "Metric", "By loss")
    expect(tab.get_by_text(traindeck.compare(*runs, metric="loss")["verdict"])).to_be_visible()
    assert "metric=loss" in tab.url
