"""The keyboard component, in a close-up: every verdict belongs to the example that was on screen."""

import re

import numpy as np
import pytest
from browsing import (
    click_button,
    expect,
    navigate_back,
    navigate_to,
    select_option,
    wait_for_idle_page,
    wait_until_idle,
)
from samples import wait_until

import traindeck

pytestmark = pytest.mark.slow
CLASSES = ["ant", "bee", "<i>cat</i>"]


@pytest.fixture
def run(site):
    """A run that predicts bee for 90 examples: the even ones are labeled ant, and the odd ones <i>cat</i>."""
    confidences = np.linspace(0.99, 0.6, 90)
    probabilities = np.column_stack([(1 - confidences) / 2, confidences, (1 - confidences) / 2])
    with traindeck.start_run("texts", logdir=site.logdir) as tracked_run:
        texts = [f"the text number {index}" for index in range(90)]
        tracked_run.log_predictions("test", texts, np.arange(90) % 2 * 2, probabilities, classes=CLASSES)
    return traindeck.open_run("texts", site.logdir)


def read_verdicts(site):
    marks = traindeck.marks(logdir=site.logdir)
    return {row["index"]: row["correction"] or row["verdict"] for row in marks.to_dict("records")}


def open_example(tab, index):
    wait_for_idle_page(tab.locator(f"[data-pick='example:{index}']")).click()
    expect_example(tab, index)


def expect_example(tab, index):
    tab.get_by_role("dialog").get_by_text(f"test #{index}, labelled").wait_for()


def close_dialog(tab):
    tab.get_by_role("dialog").get_by_role("button", name="Close", exact=True).click()
    tab.get_by_role("dialog").wait_for(state="detached")


def hold_requests(tab):
    """Hold back everything that the page sends, over HTTP and the websocket, until `release_requests`."""
    tab.evaluate("""() => {
      const [send, fetchNow, held] = [WebSocket.prototype.send, window.fetch, []];
      WebSocket.prototype.send = function (frame) {
        const copy = frame.slice();
        held.push(() => send.call(this, copy));
      };
      window.fetch = (...request) => new Promise((resolve) => held.push(() => resolve(fetchNow(...request))));
      window.releaseRequests = () => {
        [WebSocket.prototype.send, window.fetch] = [send, fetchNow];
        held.forEach((release) => release());
      };
    }""")


def release_requests(tab):
    tab.evaluate("releaseRequests()")


def test_keys_mark_the_example_on_screen_at_any_speed(tab, site, run):
    navigate_to(tab, f"{site.link}mistakes")
    open_example(tab, 0)
    dialog = tab.get_by_role("dialog")
    for index, key in enumerate("aaaaad"):
        expect_example(tab, index)
        tab.keyboard.press(key)
    expect(dialog.get_by_text("Saved test #5: to be dropped.")).to_be_visible()
    expected = dict.fromkeys(range(5), "bee") | {5: "drop"}
    assert read_verdicts(site) == expected
    tab.keyboard.press("u")
    expect(dialog.get_by_text("Undone for test #5: no mark.")).to_be_visible()
    del expected[5]
    assert read_verdicts(site) == expected

    # The server answers nothing while these keys are pressed, and the dialog closes before it does.
    hold_requests(tab)
    tab.keyboard.type("kdadunkpd")
    expect_example(tab, 10)
    dialog.get_by_text("Saving test #9: Drop").wait_for()
    close_dialog(tab)
    tab.keyboard.press("d")
    assert read_verdicts(site) == expected
    release_requests(tab)
    expected |= {5: "fine", 6: "drop", 7: "bee", 9: "drop"}
    expect(tab.locator(".td-mark")).to_have_count(len(expected))
    assert read_verdicts(site) == expected
    expect(dialog).to_have_count(0)

    open_example(tab, 20)
    dialog.get_by_role("button", name="Drop").dblclick()
    expect_example(tab, 21)
    tab.keyboard.press("Control+k")
    for _ in range(4):  # every event after the first is a repeat of the held key
        tab.keyboard.down("k")
    tab.keyboard.up("k")
    tab.keyboard.type("/ant")
    tab.keyboard.press("Escape")
    tab.keyboard.type("/cat\n")
    select_option(tab, "Another class", "ant")
    expect(dialog.get_by_text("Saved test #23: corrected from <i>cat</i> to ant.")).to_be_visible()
    expected |= {20: "drop", 21: "fine", 22: "<i>cat</i>", 23: "ant"}
    assert read_verdicts(site) == expected
    tab.wait_for_url(re.compile("example=gallery%3D24"))
    navigate_back(tab)
    expect_example(tab, 23)
    expect(dialog.get_by_text("Marked: corrected from <i>cat</i> to ant.")).to_be_visible()


def test_undo_returns_to_its_example_in_another_gallery(tab, site, run):
    navigate_to(tab, f"{site.link}mistakes?cell=0-1")
    open_example(tab, 2)
    tab.keyboard.press("d")
    expect_example(tab, 4)
    close_dialog(tab)
    wait_for_idle_page(tab.locator(".td-matrix [data-pick='cell:2-1']")).click()
    open_example(tab, 7)
    assert read_verdicts(site) == {2: "drop"}
    tab.keyboard.press("u")
    wait_until(lambda: read_verdicts(site) == {})
    expect(tab.get_by_role("dialog")).to_contain_text("test #2, labelled")
    expect(tab.get_by_text("ant taken for bee")).to_be_attached()
    assert "cell=0-1" in tab.url
    tab.keyboard.press("k")
    expect(tab.get_by_role("dialog")).to_contain_text("test #4, labelled")
    wait_until(lambda: read_verdicts(site) == {2: "fine"})


def test_verdicts_survive_a_lost_reply_and_failures_are_reported(tab, site, run):
    navigate_to(tab, f"{site.link}mistakes?example=gallery%3D86")
    expect_example(tab, 86)
    dialog = tab.get_by_role("dialog")
    wait_until_idle(tab)
    tab.evaluate("""() => {
      const fetchNow = window.fetch;
      window.fetch = async (url, options) => {
        const response = await fetchNow(url, options);
        if (!options?.body?.includes("verdicts")) return response;
        window.fetch = fetchNow;
        throw new TypeError("The reply was lost.");
      };
    }""")
    tab.keyboard.type("du")
    dialog.get_by_text("Not saved yet").wait_for()
    expect(dialog.get_by_text("Undone for test #86: no mark.")).to_be_visible()
    assert read_verdicts(site) == {}

    marks_file = site.logdir / ".traindeck" / "marks.json"
    marks_file.write_text("damaged")
    tab.keyboard.press("k")
    expect(dialog.get_by_role("alert")).to_contain_text("Not saved: test #86.")
    marks_file.unlink()
    tab.keyboard.type("nnddd")
    expect(dialog.get_by_text("Saved test #89: to be dropped. That was the last example.")).to_be_visible()
    click_button(tab, "Undo")
    expect(dialog.get_by_text("Undone for test #89: no mark.")).to_be_visible()
    assert read_verdicts(site) == {}
