"""Every page, dialog and popover has WCAG AA text contrast in the light and the dark theme."""

from pathlib import Path

import numpy as np
import pytest
from browsing import click_button, expect, navigate_to, open_report, wait_for_idle_page, wait_until_idle
from samples import make_customers

import traindeck
from traindeck.runs import editing
from traindeck.runs.run_snapshot import RunSnapshot

pytestmark = pytest.mark.slow
MEASURE_CONTRAST = (Path(__file__).parent / "contrast.js").read_text(encoding="utf-8").partition("\n")[2]
# Colors are measured once the theme has changed and every transition has ended.
HAS_THEME = """(theme) => {
  const app = document.querySelector("[data-testid=stApp]") ?? document.body;
  if (![theme, "light dark"].includes(getComputedStyle(app).colorScheme)) return false;
  for (const animation of document.getAnimations()) {
    if (animation.effect.getComputedTiming().endTime !== Infinity) animation.finish();
  }
  return true;
}"""


class ContrastChecker:
    """Measures the view that `tab` shows in both themes, and collects the failures."""

    def __init__(self, tab):
        self.tab, self.themes, self.failures = tab, ["light", "dark"], []

    def check_view(self, selector):
        expect(self.tab.locator(selector).first).to_be_visible()
        wait_until_idle(self.tab)
        for theme in self.themes:
            self.tab.emulate_media(color_scheme=theme)
            self.tab.wait_for_function(HAS_THEME, arg=theme)
            result = self.tab.evaluate(MEASURE_CONTRAST)
            assert result["count"] > 5
            self.failures += [f"{theme}, {self.tab.url.rpartition('/')[2]}, {line}" for line in result["failures"]]
        self.themes.reverse()  # the next view starts in the current theme

    def check_pages(self, link, selectors):
        for path, selector in selectors.items():
            navigate_to(self.tab, link + path)
            self.check_view(selector)

    def check_popovers(self, *labels):
        for label in labels:
            click_button(self.tab, label)
            self.check_view("[data-testid=stPopoverBody]")
            self.tab.keyboard.press("Escape")
            expect(self.tab.get_by_test_id("stPopoverBody")).to_have_count(0)


@pytest.fixture
def checker(tab):
    yield ContrastChecker(tab)
    tab.emulate_media(color_scheme="light")


def test_pages_and_dialogs_of_trained_runs(checker, tab, full, softmax, quick, topics, churn, tmp_path):
    pair = f"runs={softmax.id}&runs={quick.id}"
    checker.check_pages(full.link, {f"?runs={churn.id}": ".js-plotly-plot"})
    checker.check_popovers("Edit", "Metrics", "Overlay", "Export")
    checker.check_pages(
        full.link,
        {
            f"run?run={softmax.id}&view=histograms": ".js-plotly-plot",
            f"run?run={churn.id}&view=settings": "code",
            f"run?run={churn.id}&view=output": "code",
            "launch?recipe=mlp&mode=sweep&source=mnist": "code:visible",
            f"compare?{pair}": ".js-plotly-plot",
            f"compare?{pair}&view=matrix": ".td-matrix",
            f"compare?{pair}&view=examples": ".td-tile",
            f"mistakes?run={softmax.id}&view=over+time": ".td-matrix",
            f"mistakes?run={churn.id}&view=slices&by=plan": ".td-slices",
            f"mistakes?run={churn.id}&view=map": ".td-map",
            f"mistakes?run={churn.id}&view=classes": ".js-plotly-plot",
            f"mistakes?run={churn.id}&view=decisions": ".js-plotly-plot",
            f"data?run={churn.id}&view=audit": ".td-notice, .td-audit",
            f"try?run={churn.id}": ".td-bars >> nth=1",
            f"try?run={softmax.id}&input=upload": ".td-notice",
            f"data?run={churn.id}": ".td-samples",
        },
    )
    checker.check_popovers("Import options")
    for query in (f"run={softmax.id}&{pair}", f"run={topics.id}&view=suspects", f"run={churn.id}&view=suspects"):
        checker.check_pages(full.link, {f"mistakes?{query}": ".td-tile"})
        wait_for_idle_page(tab.locator(".td-tile").first).click()
        checker.check_view("[role=dialog] .td-tile")
    tab.get_by_role("combobox", name="Another class").click()
    checker.check_view("[role=option]")

    traindeck.report(topics, churn, output=tmp_path / "report.html")
    with open_report(tab, tmp_path / "report.html") as checker.tab:
        checker.check_view(".js-plotly-plot")
    assert not checker.failures, "\n".join(checker.failures)


def test_empty_pages_errors_and_the_trash(checker, tab, site, tmp_path):
    make_customers().to_csv(tmp_path / "customers.csv", index=False)
    checker.check_pages(
        site.link,
        {
            "sweeps": ".td-notice",
            "mistakes": ".td-notice",
            "launch?set=epochs%3D-1": "[role=alert]",
            f"?source=path&path={tmp_path / 'customers.csv'}": ".td-strip",
        },
    )
    sweep_runs = traindeck.sweep(command=["echo", "{depth}"], grid={"depth": [1, 2]}, goal="min:x", logdir=site.logdir)
    editing.delete_run(site.logdir, RunSnapshot.read(Path(sweep_runs.path[0])))
    for name, labels in {"regression": [0.5, 1.0, 9.0], "multilabel": [[1, 0], [0, 0], [1, 1]]}.items():
        with traindeck.start_run(name, target_type=name, logdir=site.logdir) as run:
            run.log_predictions("test", ["a", "b", "c"], labels, np.flip(labels, axis=0) * 0.9)
        views = {"": ".td-plot, .td-tags", "&example=gallery%3D0": "[role=dialog] .td-answer"}
        checker.check_pages(site.link, {f"mistakes?run={run.id}{query}": marker for query, marker in views.items()})
    with traindeck.start_run("live", logdir=site.logdir) as run:
        run.log_text("sample", "a text", 1)
        run.log_predictions("test", ["a", "b", "c", "d"], [0, 0, 0, 0], [0.9] * 4, classes=["no", "yes"])
        for index, verdict in enumerate([("fine",), ("drop",), ("wrong",)]):
            traindeck.open_run("live", site.logdir).mark(index, *verdict)
        checker.check_pages(
            site.link,
            {
                "sweeps": ".td-short",
                "?view=trash": ".td-trash",
                f"run?run={run.id}&view=media": ".td-media",
                "run?view=source": ".td-facts",
                "mistakes": ".td-mark",
                "mistakes?example=gallery%3D1": "[role=dialog] .td-warning",
                "board": "iframe",
            },
        )
    assert not checker.failures, "\n".join(checker.failures)
