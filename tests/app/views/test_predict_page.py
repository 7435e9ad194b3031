import os
import re

import pytest
from browsing import (
    click_button,
    click_segment,
    draw_strokes,
    expect,
    fill_text_field,
    navigate_to,
    select_option,
    upload_files,
    wait_for_idle_page,
)
from PIL import Image
from samples import make_customers

from traindeck.datasets.loading import load_dataset

pytestmark = pytest.mark.slow


def test_drawn_digit_and_typed_text_are_classified(tab, full, quick, topics):
    navigate_to(tab, f"{full.link}try?run={quick.id}")
    draw_strokes(tab, [(70, 60), (200, 60), (120, 230)])
    expect(tab.locator(".td-answer")).to_have_text("7")
    click_button(tab, "Clear")
    draw_strokes(tab, [(100, 40), (60, 150), (210, 150)], [(170, 50), (165, 250)])
    expect(tab.locator(".td-answer")).to_have_text("4")
    navigate_to(tab, f"{full.link}try?run={topics.id}")
    fill_text_field(tab, "Type or paste a text", "a rocket to the moon")
    click_button(tab, "Classify")
    expect(tab.locator(".td-answer")).to_have_text("space")


def test_each_uploaded_image_gets_prediction(tab, full, softmax, tmp_path):
    for number, digit in enumerate(load_dataset("mnist").load_split("test").inputs.array[:30]):
        Image.fromarray(digit[..., 0]).save(tmp_path / f"{number}.png")
    navigate_to(tab, f"{full.link}try?run={softmax.id}")
    click_segment(tab, "Upload")
    upload_files(tab, list(tmp_path.glob("*.png")))
    expect(tab.locator(".td-answer")).to_have_count(30)


def test_cleared_number_stays_blank(tab, full, churn):
    navigate_to(tab, f"{full.link}try?run={churn.id}")
    age = tab.get_by_role("spinbutton", name="age")
    for text in ("44", ""):
        wait_for_idle_page(age).fill(text)
        age.press("Enter")
        expect(tab.locator(".td-large .td-text")).to_contain_text(re.compile(f"^age: {text}$", re.MULTILINE))
    expect(age).to_have_value("")


def test_threshold_is_stated_and_its_prediction_is_explained(tab, full, churn):
    navigate_to(tab, f"{full.link}try?run={churn.id}")
    select_option(tab, "plan", "yearly")
    expect(tab.get_by_text("reaches the saved threshold of 0.10%")).to_be_visible()
    expect(tab.locator(".td-answer")).to_have_text("left")
    expect(tab.get_by_text("What spoke for and against the answer left")).to_be_visible()
    expect(tab.locator(".td-attributions")).to_contain_text(re.compile(r"^\s*plan[\d.]+ against"))


def test_changed_file_is_predicted_again(tab, full, churn, tmp_path):
    path = tmp_path / "new.csv"
    make_customers(12).to_csv(path, index=False)
    navigate_to(tab, f"{full.link}try?run={churn.id}&input=many&path={tmp_path}")
    expect(tab.get_by_text("12 answers")).to_be_visible()
    fill_text_field(tab, "Or the path of a table or a directory", str(path))
    expect(tab.locator(".td-window tbody tr")).to_have_count(12)
    status = path.stat()
    path.write_text(path.read_text().replace("C-", "D-"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    expect(tab.locator(".td-window td").first).to_contain_text("D-")
    expect(tab.get_by_text("A threshold is set")).to_be_visible()
    make_customers(30).assign(plan="weekly").to_csv(path, index=False)
    expect(tab.get_by_role("alert")).to_contain_text("--allow-unknown")
    wait_for_idle_page(tab.get_by_text("Accept a column of unknown values")).click()
    expect(tab.get_by_text("30 answers")).to_be_visible()
