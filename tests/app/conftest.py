"""Two dashboards that the tests of pages share: one with trained runs, and one that each test fills for itself."""

import shutil
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import browsing
import pytest
from samples import make_customers, make_scalar_event, write_events


class Site(NamedTuple):
    link: str
    logdir: Path


@pytest.fixture(scope="session")
def churn(train_once, tmp_path_factory):
    """Trees on a table of two classes, with a threshold that answers "left" even where that is the less probable."""
    path = tmp_path_factory.mktemp("churn") / "customers.csv"
    make_customers(300).drop(columns="remark").to_csv(path, index=False)
    run = train_once("trees", "churn", data=path, label_column="Churn")
    run.threshold("left", value=0.001)
    return run


@pytest.fixture(scope="session")
def full(tmp_path_factory, softmax, quick, topics, churn, train_once):
    """Tests leave its runs as they are."""
    logdir = tmp_path_factory.mktemp("full")
    with browsing.start_dashboard(logdir) as (link, _):
        for run in (
            softmax,
            quick,
            topics,
            churn,
            train_once("graph", "graph"),
            train_once("softmax", "blown", learning_rate=1e38, steps=20),
        ):
            shutil.copytree(run.path, logdir / run.id)
        write_events(logdir / "theirs" / "tfevents", [make_scalar_event(step, 1 / (step + 1)) for step in range(50)])
        yield Site(link, logdir)


@pytest.fixture(scope="session")
def _reused(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("reused")
    with browsing.start_dashboard(logdir) as (link, _):
        yield Site(link, logdir)


@pytest.fixture
def site(_reused):
    """It starts with no runs. Its queue stays, and with it a warm trainer. Tests leave no run live."""
    housekeeping = _reused.logdir / ".traindeck"
    for directory in {*_reused.logdir.iterdir(), *housekeeping.glob("trash"), *housekeeping.glob("sweeps")} - {
        housekeeping
    }:
        shutil.rmtree(directory)
    (housekeeping / "marks.json").unlink(missing_ok=True)
    return _reused


@pytest.fixture(scope="session")
def _get_shared_tab(browser):
    return cache(partial(browsing.SharedTab, browser))


@pytest.fixture
def tab(request, _get_shared_tab):
    """A page that the tests of one dashboard share. Each test gets a new session on the server."""
    link = request.getfixturevalue("full" if "full" in request.fixturenames else "site").link
    with _get_shared_tab(link).borrow() as page:
        yield page
