import zipfile

import pandas as pd
import pytest
from browsing import (
    LOSS_CHART,
    click_button,
    click_segment,
    decode_image,
    download_file,
    expect,
    fill_text_field,
    navigate_back,
    navigate_to,
    open_tab,
    reopen_in_new_session,
    select_option,
    upload_files,
    wait_for_idle_page,
)
from samples import make_customers, wait_until

import traindeck
from traindeck.datasets.loading import load_dataset

pytestmark = pytest.mark.slow


def read_last_step(page):
    return page.locator(LOSS_CHART).evaluate("chart => Math.max(...chart.data.flatMap(trace => trace.x))")


def test_launch_stop_tensorboard_and_mistakes_from_empty_logdir(tab, site):
    navigate_to(tab, site.link)
    expect(tab.get_by_text("There are no runs in")).to_be_visible()
    open_tab(tab, "Launch")
    wait_for_idle_page(tab.locator("[data-pick=mlp]")).click()
    expect(tab.locator("code")).to_contain_text("train mlp")
    fill_text_field(tab, "Epochs", "-1")
    expect(tab.get_by_role("alert")).to_contain_text("epochs cannot be '-1'")
    fill_text_field(tab, "Epochs", "5000")
    expect(tab.locator("code")).to_contain_text("--set epochs=5000")
    click_button(tab, "Launch")

    first = read_last_step(tab)
    wait_until(lambda: read_last_step(tab) > first)
    click_button(tab, "Stop")
    expect(tab.locator(".td-is-stopped")).to_be_visible()

    open_tab(tab, "TensorBoard")
    board = tab.frame_locator("iframe")
    expect(board.locator("scalar-card").filter(has_text="loss").locator("line-chart").first).to_be_visible()
    expect(board.locator("histogram-card tb-histogram").first).to_be_attached()
    board.locator("[data-plugin-id=graphs]").click()
    for scope in ("Input", "Hidden1", "Output", "Loss", "Optimizer", "Accuracy"):
        expect(board.locator(f"g.node[data-name={scope}]").first).to_be_visible()

    open_tab(tab, "Mistakes")
    run = traindeck.open_run("latest", site.logdir)
    (label, predicted), count = next(iter(run.mistakes().value_counts(["label", "predicted"]).items()))
    wait_for_idle_page(tab.locator(f".td-matrix [data-pick='cell:{label}-{predicted}']")).click()
    rows = run.mistakes(label=label, predicted=predicted).to_dict("records")
    images = load_dataset("mnist").load_split("test").inputs.array
    for visit in ("clicked", "reopened"):
        if visit == "reopened":
            reopen_in_new_session(tab)
        expect(tab.get_by_text(f"{label} taken for {predicted}")).to_be_visible()
        expect(tab.locator(".td-tile")).to_have_count(count)
        expect(tab.locator(".td-tile")).to_have_text(
            [f"#{row['index']} {label}→{predicted} {row['confidence']:.0%}" for row in rows]
        )
        sources = tab.locator(".td-tile img").evaluate_all("images => images.map((image) => image.src)")
        for source, row in zip(sources, rows, strict=True):
            assert (decode_image(source) == images[row["index"], ..., 0]).all()


def test_empty_pages_offer_launch_and_digit_button_ends_on_mistakes(tab, site):
    for path in ("run", "mistakes", "compare", "sweeps", "board", "try"):
        navigate_to(tab, site.link + path)
        expect(tab.get_by_role("button", name="Launch a")).to_be_visible()
    navigate_to(tab, site.link)
    click_button(tab, "Train a digit classifier")
    expect(tab.locator(".td-tile").first).to_be_visible()
    assert "/mistakes" in tab.url and traindeck.open_run("latest", site.logdir).recipe == "quick"
    navigate_back(tab)
    expect(tab.locator(".td-is-finished")).to_be_visible()


def test_uploaded_table_trains_and_ends_on_mistakes(tab, site, tmp_path):
    make_customers(300).rename(columns={"Churn": "fate", "plan": "*plan*"}).to_csv(
        tmp_path / "customers.csv", index=False
    )
    navigate_to(tab, site.link)
    upload_files(tab, tmp_path / "customers.csv")
    expect(tab.get_by_text("Which column holds the labels?")).to_be_visible()
    select_option(tab, "Label column", "fate")
    expect(tab.get_by_text("300 rows of 7 columns, in 2 classes")).to_be_visible()
    expect(tab.get_by_text("auto picked trees")).to_be_visible()
    click_button(tab, "Train on it")
    expect(tab.locator(".td-matrix")).to_be_visible()
    run = traindeck.open_run("latest", site.logdir)
    assert "/mistakes" in tab.url and run.recipe == "trees"

    open_tab(tab, "Try")
    expect(tab.get_by_test_id("stGrid").get_by_text("*plan*", exact=True)).to_be_visible()
    for plan, fate in (("monthly", "left"), ("yearly", "stayed")):
        select_option(tab, r"\*plan\*", plan)
        expect(tab.locator(".td-answer")).to_have_text(fate)
    click_segment(tab, "Table or directory")
    upload_files(tab, tmp_path / "customers.csv")
    predictions = pd.read_csv(download_file(tab, "Answers as CSV"))
    assert (
        predictions.customerID.tolist() == make_customers(300).customerID.tolist()
        and predictions.input[0] == "customers.csv row 2"
    )
    assert f"{run.id}/predict.py" in zipfile.ZipFile(download_file(tab, "Bundle")).namelist()

    open_tab(tab, "Data")
    select_option(tab, "age", "ignored")
    expect(tab.get_by_text("300 rows of 6 columns")).to_be_visible()
    click_button(tab, "Train on it")
    expect(tab.locator("code")).to_contain_text("column_kinds=age:ignored")
    expect(tab.locator("[data-pick=quick]")).to_have_count(0)
