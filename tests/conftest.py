import math
import os
import shutil
import signal

import browsing
import pytest
import samples
from hypothesis import settings

import traindeck
from traindeck.core.locks import acquire_lock

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")
# Workers compete for the cores, so idle threads of the processes that they start must sleep instead of spinning.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", KMP_BLOCKTIME="0", OPENBLAS_THREAD_TIMEOUT="4")
# A shell starts background jobs with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # and nohup ignores this one


def pytest_collection_modifyitems(items):
    for item in items:
        if {"browser", "logs"} & set(item.fixturenames):  # these start Chromium or a trainer
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["TRAINDECK_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("TRAINDECK_LOGDIR", None)


@pytest.fixture(scope="session")
def logs(tmp_path_factory):
    """A log directory that tests share, so that they share one warm trainer."""
    return tmp_path_factory.mktemp("logs")


@pytest.fixture(scope="session")
def train(logs):
    return lambda recipe, **options: traindeck.train(recipe, logdir=logs, **options)


@pytest.fixture(scope="session")
def train_once(tmp_path_factory, train, logs):
    """Like `train`, but only the first worker that asks for a `name` trains it. The others get a copy of its run."""
    base_directory = tmp_path_factory.getbasetemp()
    shared_directory = base_directory.parent if os.environ.get("PYTEST_XDIST_WORKER") else base_directory

    def get_run(recipe, name, **options):
        with acquire_lock(shared_directory / f"{name}.lock", timeout=math.inf):
            if stored := next((shared_directory / name).glob("*"), None):
                return traindeck.open_run(shutil.copytree(stored, logs / stored.name), logs)
            run = train(recipe, name=name, **options)
            shutil.copytree(run.path, shared_directory / name / run.id)
            return run

    return get_run


@pytest.fixture(scope="session")
def softmax(train_once):
    return train_once("softmax", "first lesson")


@pytest.fixture(scope="session")
def mlp(train_once):
    return train_once("mlp", "classic net")


@pytest.fixture(scope="session")
def quick(train_once):
    return train_once("quick", "tuned net")


@pytest.fixture(scope="session")
def topics(train_once, tmp_path_factory):
    return train_once("tfidf", "topics", data=samples.write_topic_texts(tmp_path_factory.mktemp("topics"), 50))


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    return samples.write_table(tmp_path_factory.mktemp("table") / "flowers.csv", samples.make_measurements(120))


@pytest.fixture(scope="session")
def browser():
    if not browsing.find_chromium():
        samples.skip_unless_ci("there is no Chromium on the PATH or in TRAINDECK_CHROMIUM")
    with browsing.launch_chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    with browsing.close_after_checks(
        browsing.create_tracked_page(profile := browsing.create_context(browser))
    ) as opened:
        yield opened
    profile.close()
