"""From a weak slice or the audit to a correction, and on to the comparison."""

import json
import re
import urllib.request

import numpy as np
import pandas as pd
import pytest
from browsing import (
    TOKEN,
    click_button,
    click_segment,
    draw_lasso,
    expect,
    fill_text_field,
    navigate_to,
    reopen_in_new_session,
    select_option,
    wait_for_idle_page,
)
from samples import wait_until

import traindeck

pytestmark = pytest.mark.slow


def build_table():
    """Return a table whose label follows `size`, except in the region <b>north</b>, where it is random."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"size": rng.normal(size=900).round(4), "noise": rng.normal(size=900).round(4)})
    rows["region"] = rng.choice(["<b>north</b>", "south", "east", "west"], 900)
    large = np.where(rows.region.str.contains("north"), rng.random(900) < 0.5, rows["size"] > 0)
    rows["label"] = np.where(large, "large", "small")
    return pd.concat([rows, rows[:1].assign(label={"large": "small", "small": "large"}[rows.label[0]])])


def test_slice_leads_to_keyboard_corrections_and_retrain(tab, site):
    run = traindeck.train("trees", data=build_table(), logdir=site.logdir, name="first")

    def read_marks():
        return traindeck.marks(logdir=site.logdir)[["verdict", "correction"]].to_numpy().tolist()

    navigate_to(tab, f"{site.link}mistakes?view=slices")
    expect(tab.locator("[data-pick='slice:0']")).to_contain_text("region is <b>north</b>")
    expect(tab.locator(".td-chips button").first).to_contain_text("size")
    wait_for_idle_page(tab.locator(".td-tile").first).click()
    close_up = tab.get_by_role("dialog")
    predicted = wait_for_idle_page(close_up.locator(".td-answer")).inner_text()
    for key, position in zip("akdu", (2, 3, 4, 3), strict=True):
        wait_for_idle_page(close_up).press(key)
        expect(close_up.get_by_text(re.compile(f"^{position} of "))).to_be_visible()
    wait_until(lambda: read_marks() == [["wrong", predicted], ["fine", ""]])
    wait_for_idle_page(close_up).press("d")
    expect(close_up.get_by_text(re.compile("^4 of "))).to_be_visible()
    wait_for_idle_page(close_up.get_by_role("button", name="Close", exact=True)).click()
    expect(tab.locator(".td-mark")).to_have_text([f"→ {predicted}", "fine", "drop"])

    expect(tab.get_by_text("Only corrections in train teach the model")).to_be_visible()
    click_button(tab, "See the train suspects")
    expect(tab.get_by_text("Which train labels may be wrong?")).to_be_visible()
    expect(tab.locator(".td-tile").first).to_be_visible()
    click_button(tab, "Retrain with 2 corrections")
    expect(tab.get_by_text("first corrected", exact=True).first).to_be_visible()
    click_segment(tab, "Slices")
    expect(tab.locator(".td-slices")).to_contain_text("region is <b>north</b>")
    click_segment(tab, "Test")
    expect(tab.get_by_text("1 test example relabelled and 1 test example dropped")).to_be_visible()

    navigate_to(tab, f"{site.link}data?view=audit&run={run.id}")
    expect(tab.get_by_text("2 exact copies with different labels")).to_be_visible()
    wait_for_idle_page(tab.locator(".td-audit .td-tile").first).click()
    wait_for_idle_page(close_up.locator(".td-answer")).wait_for()
    label = run.audit().examples[0][1]["label"]
    select_option(tab, "Another class", label)
    expect(close_up.get_by_text("2 of 2")).to_be_visible()
    wait_until(lambda: read_marks()[-1] == ["wrong", label])


def test_lasso_fills_gallery_and_threshold_is_saved(tab, site):
    def fetch_projector_route(path):
        with urllib.request.urlopen(f"{site.link}tensorboard/data/plugin/projector/{path}token={TOKEN}") as reply:
            return reply.read()

    labels = np.arange(80) % 2
    vectors = np.random.default_rng(0).normal(size=(80, 10)) + 20 * labels[:, None]
    with traindeck.start_run(logdir=site.logdir) as live:
        live.log_predictions("test", None, labels, np.linspace(0.1, 0.9, 80))
        run = traindeck.open_run("latest", site.logdir)
        assert run.id not in json.loads(fetch_projector_route("runs?"))
        live.log_predictions("validation", None, labels, np.linspace(0.1, 0.9, 80), embeddings=vectors)
    with urllib.request.urlopen(f"{site.link}tensorboard/data/plugin/pr_curves/tags?token={TOKEN}") as reply:
        assert "precision_recall_test/1" in json.load(reply)[run.id]
    wait_until(lambda: run.id in json.loads(fetch_projector_route("runs?")))
    served = np.frombuffer(fetch_projector_route(f"tensor?run={run.id}&name=validation&"), np.float32)
    np.testing.assert_allclose(served, vectors.ravel(), rtol=1e-4)

    navigate_to(tab, f"{site.link}mistakes?view=map&split=validation")
    draw_lasso(tab, [(0.005, 0.005), (0.5, 0.005), (0.5, 0.995), (0.005, 0.995)])
    expect(tab.get_by_text("In the lasso")).to_be_visible()
    reopen_in_new_session(tab)
    expect(tab.locator(".td-tile")).to_have_count(40)
    assert len({int(text.split()[0][1:]) % 2 for text in tab.locator(".td-caption").all_inner_texts()}) == 1

    click_segment(tab, "Decisions")
    expect(tab.locator(".td-chart")).to_have_count(2)
    wait_for_idle_page(tab.get_by_role("slider")).press("ArrowRight")
    tab.wait_for_url(re.compile("cut=0.501"))
    click_button(tab, "Use it in predictions")
    expect(tab.get_by_text("its probability is at least 0.501")).to_be_visible()
    assert run.threshold()["threshold"] == 0.501
    fill_text_field(tab, "Minimum recall", "90")
    expect(tab.get_by_role("alert")).to_contain_text("The recall cannot be '90'")
    fill_text_field(tab, "Minimum recall", "0.9")
    click_button(tab, "Use it in predictions")
    expect(tab.get_by_text("It was chosen for a recall of 0.9.")).to_be_visible()
    assert run.threshold()["validation"]["recall"] == 0.9
