"""TensorBoard's Projector shows the embeddings of the runs that the page shows, and no others."""

import shutil
from pathlib import Path
from urllib.parse import urljoin

import numpy as np
import pytest
from browsing import expect, navigate_to, wait_for_idle_page
from samples import make_scalar_event, wait_until, write_events

import traindeck
from traindeck.runs.editing import annotate_run
from traindeck.runs.logdir import resolve_runs

pytestmark = pytest.mark.slow
CHECKPOINT_DIRECTORY = Path(__file__).parents[1] / "tf1_checkpoint"
"""Written by tf.compat.v1.train.Saver in another directory. Its tensor `words` is np.arange(12).reshape(4, 3)."""


def open_projector_url(tab, url):
    """Open the page `url`, and return the address of the Projector's routes in its TensorBoard."""
    frame = tab.locator("iframe")
    previous_sources = frame.evaluate_all("frames => frames.map((frame) => frame.getAttribute('src'))")
    navigate_to(tab, url)
    for source in previous_sources:
        expect(frame).not_to_have_attribute("src", source)
    return urljoin(urljoin(url, wait_for_idle_page(frame).get_attribute("src")), "data/plugin/projector/")


def test_projector_has_only_the_shown_runs(tab, site):
    runs = {}
    for offset, name in enumerate(("oak", "elm", "yew")):
        with traindeck.start_run(name, logdir=site.logdir) as run:
            vectors = np.arange(60.0).reshape(20, 3) ** 2 + offset
            run.log_predictions("test", None, np.arange(20) % 2, np.linspace(0.1, 0.9, 20), embeddings=vectors)
        runs[name] = run.id
    write_events(site.logdir / "plain" / "tfevents", [make_scalar_event(0, 1)])
    annotate_run(resolve_runs(site.logdir, ["yew"])[0], hidden=True)

    projector_url = open_projector_url(tab, f"{site.link}board")
    wait_until(lambda: runs["elm"] in tab.request.get(f"{projector_url}runs").json())
    assert set(tab.request.get(f"{projector_url}runs").json()) == {runs["oak"], runs["elm"]}
    projector_url = open_projector_url(tab, f"{site.link}board?runs=plain")
    assert not tab.request.get(urljoin(projector_url, "../../plugins_listing")).json()["projector"]["enabled"]

    with tab.expect_response(lambda response: "projector/tensor?" in response.url) as response:
        navigate_to(tab, f"{site.link}board?runs={runs['oak']}")
        expect(tab.frame_locator("iframe").locator("[data-plugin-id=projector]")).to_be_visible()
        tab.frame_locator("iframe").locator("[data-plugin-id=projector]").click()
    assert f"run={runs['oak']}" in response.value.url
    assert np.frombuffer(response.value.body(), np.float32)[1:3].tolist() == [1, 4]


def test_projector_reads_the_checkpoint_of_a_moved_log_directory(tab, site):
    shutil.copytree(CHECKPOINT_DIRECTORY, site.logdir / "old")
    write_events(site.logdir / "old" / "tfevents", [make_scalar_event(0, 1)])
    projector_url = f"{site.link}tensorboard/data/plugin/projector/"
    wait_until(lambda: tab.request.get(f"{projector_url}runs").json() == ["old"], 30)
    tensor = tab.request.get(f"{projector_url}tensor?run=old&name=words").body()
    assert np.frombuffer(tensor, np.float32).tolist() == list(range(12))
    assert tab.request.get(f"{projector_url}metadata?run=old&name=words").text().split() == ["a", "b", "c", "d"]
