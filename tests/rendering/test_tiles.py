"""What a gallery, which reports and pages share, shows of each example."""

import html
import re

import numpy as np
import pandas as pd
import pytest

import traindeck
from traindeck.io.inputs import Inputs
from traindeck.modalities.schema import Column, Schema
from traindeck.rendering import row_columns


@pytest.fixture(scope="module")
def report_html(tmp_path_factory):
    """The report of a run with a threshold, whose predictions depend only on the last of its 15 columns."""
    logdir, rng = tmp_path_factory.mktemp("tiles"), np.random.default_rng(0)
    table = pd.DataFrame({f"noise{index}": rng.normal(size=200).round(2) for index in range(14)})
    table.insert(0, "customer_id", [f"C-{index:04}" for index in range(200)])
    table["year"] = rng.integers(2001, 2010, 200)
    labels = (table.year > 2005).to_numpy() ^ (np.arange(200) == 7)
    with traindeck.start_run("rows", logdir=logdir) as tracked_run:
        scores = (table.year.to_numpy() - 2000.5) / 10
        tracked_run.log_predictions("test", table, labels.astype(int), scores, classes=["No", "Yes"])
    run = traindeck.open_run("rows", logdir)
    run.threshold("Yes", value=0.15)
    traindeck.report(run, output=logdir / "report.html")
    return html.unescape((logdir / "report.html").read_text("utf-8")), table


def test_row_tile_shows_its_id_and_the_deciding_column_as_written(report_html):
    content, table = report_html
    (text,) = re.findall(r'<span class="td-text">([^<\n]*)', content)
    assert text == f"year: {table.year[7]}"
    assert "customer_id C-0007" in content


def test_report_states_the_threshold_and_its_recall(report_html):
    content, table = report_html
    positive = (table.year > 2005) ^ (np.arange(200) == 7)
    assert "at least 0.15" in content
    assert f"a recall of {(table.year[positive] >= 2002).mean():.2%}" in content


def test_audit_columns_are_those_that_differ_or_are_unusual():
    schema = Schema(modality="rows", columns=tuple(Column(name=name, kind="number") for name in "abc"))
    array = np.random.default_rng(0).normal(size=(50, 3))
    array[1] = array[0] + (0, 0.1, 0)
    array[2, 2] = 40
    assert row_columns.score_by_difference(schema, Inputs(array[:2])) == {"b": 1}
    scores = row_columns.score_by_rarity(schema, Inputs(array), 2)
    assert max(scores, key=scores.get) == "c"
