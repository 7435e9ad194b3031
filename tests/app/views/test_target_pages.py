"""From a dropped file to the worst predictions and their corrections, for a number and for tags."""

import re

import numpy as np
import pandas as pd
import pytest
from browsing import (
    click_button,
    click_segment,
    draw_lasso,
    expect,
    fill_text_field,
    navigate_to,
    open_tab,
    reopen_in_new_session,
    select_option,
    upload_files,
    wait_for_idle_page,
)
from samples import wait_until

import traindeck
from traindeck.runs.run_snapshot import RunSnapshot

pytestmark = pytest.mark.slow
TAG_WORDS = {"joy": "delighted", "anger": "furious", "<b>fear</b>": "terrified"}


def make_houses(count=400):
    """Return houses whose price follows their area, but for one in twenty that sold for far more."""
    rng = np.random.default_rng(0)
    houses = pd.DataFrame({"area": rng.uniform(50, 150, count).round(1), "town": rng.choice(["Ames", "Boone"], count)})
    premiums = np.where(np.arange(count) % 20, 0, 400_000)
    return houses.assign(price=(2_000 * houses.area + rng.normal(0, 5_000, count) + premiums).round())


def make_posts(count=300):
    """Return posts with a word for each of their tags. One in six has the tag joy without its word.

    With a second input they are a table, for which `auto` downloads no encoder.
    """
    rng = np.random.default_rng(0)
    has_word = rng.random((count, 3)) < 0.4
    has_word[~has_word.any(axis=1), 1] = True
    has_tag = has_word | ((np.arange(count) % 6 == 0)[:, None] & [True, False, False])
    words, tags = np.array(list(TAG_WORDS.values())), np.array(list(TAG_WORDS))
    texts = [f"on day {index} I was {' and '.join(words[row])} about it all" for index, row in enumerate(has_word)]
    return pd.DataFrame(
        {"text": texts, "likes": rng.integers(0, 50, count), "tags": [";".join(tags[row]) for row in has_tag]}
    )


def read_tile_indices(tab):
    return [int(text.split()[0][1:]) for text in wait_for_idle_page(tab.locator(".td-caption")).all_inner_texts()]


def read_corrections(site):
    return traindeck.marks(logdir=site.logdir).correction.tolist()


def test_dropped_prices_lead_to_a_lasso_a_correction_and_an_interval(tab, site, tmp_path):
    make_houses().to_csv(tmp_path / "houses.csv", index=False)
    navigate_to(tab, site.link)
    upload_files(tab, tmp_path / "houses.csv")
    select_option(tab, "Label column", "price")
    expect(tab.get_by_role("combobox", name="Predict")).to_have_value("A number")
    click_button(tab, "Train on it")
    expect(tab.get_by_text("always predicting the mean").first).to_be_visible()
    expect(tab.get_by_text("The largest errors first")).to_be_visible()
    run = traindeck.open_run("latest", site.logdir)
    predictions = RunSnapshot.read(run.path).load_predictions("test")
    by_error = np.argsort(-abs(predictions.labels - predictions.predicted))
    expensive = by_error[predictions.labels[by_error] > 450_000].tolist()
    assert len(expensive) > 1

    draw_lasso(tab, [(0.6, 0.3), (0.995, 0.3), (0.995, 0.995), (0.6, 0.995)])
    expect(tab.get_by_text("In the lasso")).to_be_visible()
    reopen_in_new_session(tab)
    expect(tab.locator(".td-tile")).to_have_count(len(expensive))
    assert read_tile_indices(tab) == expensive
    expect(tab.locator(".td-tile").first).to_contain_text("area: ")

    wait_for_idle_page(tab.locator(".td-tile").first).click()
    close_up = tab.get_by_role("dialog")
    expect(close_up.get_by_text(f"The label is {predictions.labels[expensive[0]]:,.0f}, ")).to_be_visible()
    expect(close_up.get_by_text("What raised and lowered")).to_be_visible()
    tab.keyboard.type("/cheap\n")
    expect(close_up.get_by_text("Type a number")).to_be_visible()
    close_up.get_by_role("combobox", name="Another value").fill("210000.5")
    tab.keyboard.press("Enter")
    wait_until(lambda: read_corrections(site) == ["210000.5"])
    wait_for_idle_page(close_up.get_by_role("button", name="Close", exact=True)).click()

    click_segment(tab, "Residuals")
    expect(tab.get_by_text("The largest errors first")).to_be_visible()
    select_option(tab, "Residuals by", "By town")
    expect(tab.locator(".td-x-tick", has_text="Boone")).to_be_visible()

    open_tab(tab, "Try")
    wait_for_idle_page(tab.get_by_role("spinbutton", name="area")).fill("100")
    tab.keyboard.press("Enter")
    select_option(tab, "town", "Ames")
    row = run.predict(pd.DataFrame({"area": [100], "town": ["Ames"]})).iloc[0]
    expect(tab.get_by_text(f"90% interval: {row.lower:,.0f} to {row.upper:,.0f}")).to_be_visible()
    click_segment(tab, "Table or directory")
    upload_files(tab, tmp_path / "houses.csv")
    expect(tab.locator(".td-window th").last).to_have_text("upper")

    open_tab(tab, "Data")
    expect(tab.locator(".td-samples")).to_contain_text(re.compile(r"\d+,000 to \d+,000"))
    expect(tab.locator(".td-distribution i").first).to_be_visible()
    select_option(tab, "Predict", "Several tags")
    expect(tab.get_by_role("alert")).to_be_visible()
    click_button(tab, "Undo this change")
    expect(tab.get_by_role("combobox", name="Predict")).to_have_value("A number")


def test_dropped_tags_lead_to_misses_a_correction_and_a_threshold(tab, site, tmp_path):
    make_posts().to_csv(tmp_path / "posts.csv", index=False)
    navigate_to(tab, site.link)
    upload_files(tab, tmp_path / "posts.csv")
    select_option(tab, "Label column", "tags")
    expect(tab.get_by_role("combobox", name="Predict")).to_have_value("Several tags")
    click_button(tab, "Train on it")
    expect(tab.locator(".td-tags tbody tr")).to_have_count(3)
    run = traindeck.open_run("latest", site.logdir)
    misses = run.mistakes(label="joy")
    click_button(tab, f"joy: {len(misses)} missed")
    expect(tab.get_by_text("joy, missed")).to_be_visible()
    indices = read_tile_indices(tab)
    assert sorted(indices) == sorted(misses["index"])

    wait_for_idle_page(tab.locator(".td-tile").first).click()
    close_up = tab.get_by_role("dialog")
    expect(close_up.get_by_text("What spoke for and against")).to_be_visible()
    tab.keyboard.type("/fear\n/fear\n/joy\n")
    expected = set(misses.set_index("index").label[indices[0]]) - {"joy"}
    wait_until(lambda: [set(text.split(";")) for text in read_corrections(site)] == [expected])
    wait_for_idle_page(close_up.get_by_role("button", name="Close", exact=True)).click()

    click_segment(tab, "Decisions")
    for tag in ("joy", "<b>fear</b>"):
        select_option(tab, "Class", f"{tag} against the rest")
        fill_text_field(tab, "Minimum recall", "1")
        click_button(tab, "Use it in predictions")
        expect(tab.get_by_text(f"{tag} wherever its probability")).to_be_visible()

    open_tab(tab, "Try")
    fill_text_field(tab, "text", "on day 1 I was delighted and furious about it all")
    expect(tab.locator(".td-answer")).to_have_text("anger, joy")
    expect(tab.get_by_text("the saved threshold")).to_have_count(2)


def test_ambiguous_label_asks_for_its_type(tab, site, tmp_path):
    ages = np.random.default_rng(0).integers(18, 60, 400)
    make_houses().assign(age=ages).to_csv(tmp_path / "owners.csv", index=False)
    navigate_to(tab, f"{site.link}?source=path&path={tmp_path / 'owners.csv'}")
    select_option(tab, "Label column", "age")
    expect(tab.get_by_text("Is 'age' a number to estimate")).to_be_visible()
    expect(tab.get_by_role("button", name="Train on it")).to_be_disabled()
    select_option(tab, "Predict", "One class")
    expect(tab.get_by_text("in 42 classes")).to_be_visible()
    select_option(tab, "Label column", "price")
    expect(tab.get_by_role("combobox", name="Predict")).to_have_value("A number")
    expect(tab.get_by_role("button", name="Train on it")).to_be_enabled()


@pytest.mark.parametrize("target_type", ["regression", "multilabel"])
def test_tracked_runs_render_in_every_view(tab, site, target_type):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"size": rng.normal(size=120), "kind": rng.choice(["a", "b"], 120)})
    labels = rng.normal(size=120) if target_type == "regression" else rng.random((120, 3)) < 0.3
    for noise in (2, 1):
        with traindeck.start_run(target_type=target_type, logdir=site.logdir) as run:
            outputs = labels - 0.5 + noise * rng.normal(size=labels.shape)
            run.log_predictions("validation", rows, labels, outputs, embeddings=rng.normal(size=(120, 4)))
    metric = "RMSE" if target_type == "regression" else "F1"
    expected_markers = {
        "": f"th >> text=val. {metric}",
        "run": f"text=baseline {metric}",
        "mistakes?view=slices&by=kind": ".td-slices",
        "mistakes?view=map": ".td-map",
        "mistakes?view=suspects&example=suspects%3D0": "[role=dialog] .td-answer",
        "compare?metric=accuracy": f"td >> text=validation {metric}",
        "compare?view=examples": ".td-tile",
        "data?view=audit": ".td-notice, .td-audit",
    }
    for path, expected_marker in expected_markers.items():
        navigate_to(tab, site.link + path)
        expect(tab.locator(expected_marker).first).to_be_visible()
        expect(tab.get_by_role("alert")).to_have_count(0)
