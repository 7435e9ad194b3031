import shutil

import pytest
from browsing import (
    click_button,
    click_segment,
    expect,
    fill_text_field,
    get_text_field,
    navigate_back,
    navigate_to,
    open_tab,
    read_tile_pixels,
    reload_page,
    select_option,
    upload_files,
    wait_for_idle_page,
)
from samples import make_customers, make_measurements, write_color_images, write_table

import traindeck

pytestmark = pytest.mark.slow
SWEEP_FIELD_LABEL = "One setting a line: KEY=A,B tries each value, and KEY=LOW:HIGH searches the range"


def test_double_click_on_launch_starts_one_run(tab, site):
    navigate_to(tab, f"{site.link}launch?recipe=graph")
    wait_for_idle_page(tab.get_by_role("button", name="Launch")).evaluate(
        "button => [0, 15, 40, 90, 160].forEach((delay) => setTimeout(() => button.click(), delay))"
    )
    expect(tab.locator(".td-is-finished")).to_be_visible()
    assert len(traindeck.list_runs(site.logdir)) == 1
    navigate_back(tab)
    click_button(tab, "Launch")
    expect(tab.locator(".td-is-finished")).to_be_visible()
    assert len(traindeck.list_runs(site.logdir)) == 2


def test_ambiguous_hidden_size_is_rejected(tab, site):
    navigate_to(tab, f"{site.link}launch?recipe=mlp")
    wait_for_idle_page(tab.get_by_text("All settings")).click()
    fill_text_field(tab, "Hidden", "1,024")
    expect(tab.get_by_role("alert")).to_contain_text("'1,024' could be one size or two")
    fill_text_field(tab, "Hidden", "8,128")
    expect(tab.locator("code")).to_contain_text("hidden=8,128")


def test_duplicate_sweep_setting_is_rejected(tab, site):
    navigate_to(tab, f"{site.link}launch?mode=sweep")
    fill_text_field(tab, SWEEP_FIELD_LABEL, "learning_rate=0.1,0.2\nLearning-Rate=0.3")
    expect(tab.get_by_role("alert")).to_contain_text("learning_rate is on more than one line")


def test_form_survives_reload_and_back_undoes_last_change(tab, site):
    navigate_to(tab, f"{site.link}launch?recipe=mlp")
    fill_text_field(tab, "Epochs", "7")
    fill_text_field(tab, "Seed", "3")
    reload_page(tab)
    expect(tab.locator("code")).to_contain_text("--set seed=3 --set epochs=7")
    navigate_back(tab)
    expect(tab.locator("code")).to_contain_text("mlp --set epochs=7")
    expect(get_text_field(tab, "Seed")).to_have_value("0")


def test_upload_persists_and_import_options_are_per_source(tab, full, tmp_path):
    first = write_table(tmp_path / "first.csv", make_measurements(60), "length,width,kind")
    navigate_to(tab, f"{full.link}data")
    click_segment(tab, "Upload")
    upload_files(tab, first)
    expect(tab.get_by_text("60 rows")).to_be_visible()
    wait_for_idle_page(tab.get_by_role("button", name="Import options")).click()
    fill_text_field(tab, "Classes", "setosa,NA")
    expect(tab.get_by_text("40 rows")).to_be_visible()
    tab.keyboard.press("Escape")
    open_tab(tab, "Runs")
    click_button(tab, "topics")
    expect(tab.get_by_role("button", name="See mistakes")).to_be_visible()
    open_tab(tab, "Data")
    expect(tab.get_by_text("40 rows")).to_be_visible()
    upload_files(tab, write_table(tmp_path / "second.csv", make_measurements(90)))
    expect(tab.get_by_text("90 rows")).to_be_visible()
    navigate_back(tab)
    expect(tab.get_by_text("40 rows")).to_be_visible()
    click_button(tab, "Train on it")
    expect(tab.locator("code")).to_contain_text("first.csv --set classes=setosa,NA")


def test_upload_error_names_original_file(tab, site, tmp_path):
    archive = shutil.make_archive(tmp_path / "loose", "zip", write_color_images(tmp_path / "pets", 2) / "red")
    navigate_to(tab, f"{site.link}data")
    click_segment(tab, "Upload")
    upload_files(tab, archive)
    expect(tab.get_by_role("alert")).to_contain_text("The files in loose.zip have no labels")


def test_uploaded_images_are_swept_and_mistakes_show_sharp_named_tiles(tab, site, tmp_path):
    pets = write_color_images(tmp_path / "pets", 34)
    for number in range(0, 34, 2):
        (pets / "red" / f"red{number}.jpg").rename(pets / "blue" / f"red{number}.jpg")
    navigate_to(tab, f"{site.link}data")
    click_segment(tab, "Upload")
    upload_files(tab, shutil.make_archive(tmp_path / "pets", "zip", pets))
    expect(tab.get_by_text("102 colour images, in 3 classes.")).to_be_visible()
    click_button(tab, "Train on it")
    wait_for_idle_page(tab.locator("[data-pick=softmax]")).click()
    fill_text_field(tab, "Steps", "10")
    click_segment(tab, "Sweep")
    fill_text_field(tab, SWEEP_FIELD_LABEL, "model=mine.py:build")
    expect(tab.get_by_role("alert")).to_contain_text("never starts your own code")
    fill_text_field(tab, SWEEP_FIELD_LABEL, "learning_rate=0.001,0.003")
    expect(tab.locator("code", has_text="sweep softmax")).to_contain_text("--grid learning_rate=0.001,0.003")
    click_button(tab, "Launch")
    expect(tab.get_by_text("finished, 2 of 2 runs ended")).to_be_visible()
    expect(tab.locator(".td-chart")).to_have_count(2)
    best = traindeck.open_run(tab.locator(".td-short .td-link").first.inner_text(), site.logdir)
    click_button(tab, "Run the best again")
    expect(tab.locator("code")).to_contain_text(f"learning_rate={best.config['learning_rate']}")
    navigate_to(tab, f"{site.link}mistakes?run={best.id}&split=train")
    tile = tab.locator(".td-tile").first
    expect(tile).to_contain_text(best.mistakes(split="train").name[0])
    assert max(read_tile_pixels(tile).shape) >= 2 * tile.bounding_box()["width"]
    click_segment(tab, "Suspects")
    click_button(tab, "Train 5 folds")
    expect(tab.locator(".td-tile")).to_have_count(len(best.probabilities("train")))
    navigate_to(tab, f"{site.link}launch?recipe=mlp")
    expect(tab.locator("code")).to_contain_text("pets.zip")
    click_segment(tab, "MNIST")
    expect(tab.locator("code")).to_contain_text("train mlp --logdir")


def test_unusable_label_keeps_picker_and_button_on_first_page(tab, site, tmp_path):
    make_customers().to_csv(tmp_path / "customers.csv", index=False)
    navigate_to(tab, f"{site.link}?source=path&path={tmp_path / 'customers.csv'}")
    select_option(tab, "Label column", "country")
    expect(tab.get_by_role("alert")).to_be_visible()
    expect(tab.get_by_role("combobox", name="Label column")).to_have_value("country")
    expect(tab.get_by_role("button", name="Train on it")).to_be_disabled()
    select_option(tab, "Label column", "plan")
    expect(tab.get_by_text("in 3 classes")).to_be_visible()
    expect(tab.get_by_role("button", name="Train on it")).to_be_enabled()


def test_invalid_column_kind_keeps_other_changes(tab, site, tmp_path):
    make_customers().to_csv(tmp_path / "customers.csv", index=False)
    navigate_to(tab, f"{site.link}data?source=path&path={tmp_path / 'customers.csv'}")
    kinds = {"age": "ignored", "remark": "ignored", "plan": "date", "discount": "ignored"}
    for column, kind in kinds.items():
        select_option(tab, column, kind)
    expect(tab.get_by_role("alert")).to_contain_text("plan")
    expect(tab.get_by_text("120 rows of 4 columns")).to_be_visible()
    for column, kind in kinds.items():
        expect(tab.get_by_role("combobox", name=column)).to_have_value(kind)
    click_button(tab, "Undo this change")
    expect(tab.get_by_role("combobox", name="plan")).to_have_value("category")
    click_button(tab, "Train on it")
    expect(tab.locator("code")).to_contain_text("column_kinds=age:ignored,remark:ignored,discount:ignored")
