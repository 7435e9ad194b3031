import numpy as np
import pandas as pd
import pytest
from samples import run_cli_json
from sklearn.metrics import precision_recall_curve, precision_score, recall_score

import traindeck
from traindeck import UserError
from traindeck.jobs import control
from traindeck.runs.run_snapshot import RunSnapshot


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(600, 2)), columns=["a", "b"])
    return frame.assign(label=np.where(frame.a + rng.normal(size=600) > 1, "yes", "no"))


@pytest.fixture(scope="module")
def run(train, rows):
    return train("trees", data=rows)


def load_scores(run, *names):
    """Return whether each example of these stored predictions is positive, and its probability of being so."""
    stored = [np.load(run.path / "predictions" / f"{name}.npz") for name in names]
    labels, probabilities = (np.concatenate([arrays[key] for arrays in stored]) for key in ("label", "probabilities"))
    return labels == 1, probabilities[:, 1]


def track_scores(logdir, **splits):
    with traindeck.start_run(logdir=logdir, classes=["no", "yes"]) as tracked:
        for split, (labels, scores) in splits.items():
            tracked.log_predictions(split, None, labels.astype(int), np.column_stack([1 - scores, scores]))
    return traindeck.open_run(tracked.path)


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    rng = np.random.default_rng(0)
    is_positive = rng.random(500) < 0.3
    scores = (0.3 * is_positive + 0.7 * rng.random(500)).round(2)
    return track_scores(tmp_path_factory.mktemp("tracked"), validation=(is_positive, scores))


@pytest.mark.parametrize("recall", [0.1, 0.8, 1])
def test_a_threshold_for_recall_is_the_highest_that_reaches_it(tracked, recall):
    labels, scores = load_scores(tracked, "validation")
    predicted = scores >= tracked.threshold("yes", recall=recall)["threshold"]
    assert recall_score(labels, predicted) >= recall
    assert recall_score(labels, scores > scores[predicted].min()) < recall


@pytest.mark.parametrize("precision", [0.4, 0.8, 1])
def test_a_threshold_for_precision_has_the_highest_recall_that_reaches_it(tracked, precision):
    labels, scores = load_scores(tracked, "validation")
    predicted = scores >= tracked.threshold("yes", precision=precision)["threshold"]
    precisions, recalls, _ = precision_recall_curve(labels, scores)
    assert precision_score(labels, predicted) >= precision
    assert recall_score(labels, predicted) == pytest.approx(recalls[precisions >= precision].max())


def test_an_unreachable_precision_is_refused(tmp_path):
    run = track_scores(tmp_path, validation=(np.array([False, True]), np.array([0.9, 0.1])))
    with pytest.raises(UserError, match=r"The highest is 0\.5"):
        run.threshold("yes", precision=0.9)


def test_the_test_split_has_no_say(tmp_path):
    labels, scores = np.arange(100) >= 50, np.linspace(0.01, 0.99, 100)
    runs = [track_scores(tmp_path, validation=(labels, scores), test=(labels, test)) for test in (scores, 1 - scores)]
    thresholds = [run.threshold("yes", recall=0.8)["threshold"] for run in runs]
    assert thresholds == [pytest.approx(scores[59:61].mean())] * 2


@pytest.mark.slow
def test_under_a_time_split_only_validation_chooses(train):
    rng, drift = np.random.default_rng(0), np.linspace(0, 1, 3000) > 0.7
    signal, times = rng.normal(size=3000), np.arange(3000)
    is_positive = signal + rng.normal(size=3000) * np.where(drift, 1.0, 0.1) > 0.5
    table = pd.DataFrame({"signal": signal, "t": times, "label": np.where(is_positive, "yes", "no")})
    run = train("trees", data=table, time_column="t", input_columns="signal")
    report = run.threshold("yes", precision=0.7)
    labels, scores = load_scores(run, "validation")
    assert report["validation"]["precision"] == precision_score(labels, scores >= report["threshold"])
    assert report["validation"]["precision"] >= 0.7


@pytest.mark.slow
def test_new_weights_get_a_new_threshold_for_the_same_goal(train, rows):
    parent = train("softmax", data=rows, steps=1, learning_rate=0.01)
    before = parent.threshold("yes", recall=0.8)
    continued = parent.resume(steps=200, learning_rate=0.5)
    retrained = traindeck.open_run(control.wait_for_run(control.retrain_run(RunSnapshot.read(continued.path))).path)
    for run in (continued, retrained):
        report = run.threshold()
        assert report["goal"] == {"recall": 0.8}
        assert 0.8 <= report["validation"]["recall"] < 0.86
        assert abs(report["threshold"] - before["threshold"]) > 0.05


def test_predictions_that_are_logged_again_get_a_new_threshold(tmp_path):
    labels, scores = (np.arange(100) >= 50).astype(int), np.linspace(0.01, 0.99, 100)
    with traindeck.start_run(logdir=tmp_path, classes=["no", "yes"]) as tracked:
        tracked.log_predictions("validation", None, labels, np.column_stack([1 - scores, scores]))
        (run := traindeck.open_run(tracked.path)).threshold("yes", recall=0.8)
        tracked.log_predictions("validation", None, labels, np.column_stack([1 - scores / 4, scores / 4]))
    assert run.threshold()["validation"]["recall"] == 0.8


@pytest.mark.slow
def test_a_threshold_changes_only_the_predicted_class(run, rows):
    before, metrics = run.predict(rows), run.metrics
    figures = run_cli_json("threshold", run.path, "--class", "yes", "--recall", 0.9)
    for split in ("validation", "test"):
        labels, scores = load_scores(run, split)
        predicted = scores >= figures["threshold"]
        expected = {"precision": precision_score(labels, predicted), "recall": recall_score(labels, predicted)}
        assert figures[split] == expected
    labels, scores = load_scores(run, "validation", "train.folds")
    assert recall_score(labels, scores >= figures["threshold"]) >= 0.9
    assert figures["validation"]["recall"] >= 0.9

    run.rename("renamed")
    after = run.predict(rows)
    assert after.probabilities.tolist() == before.probabilities.tolist() and run.metrics == metrics
    assert (after.predicted == "yes").tolist() == [one["yes"] >= figures["threshold"] for one in after.probabilities]
    assert (after.predicted != before.predicted).any()
    assert run.threshold(clear=True)["threshold"] is None
    assert run.predict(rows).equals(before)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"label": "yes", "recall": 90}, "a fraction up to 1"),
        ({"label": "yes", "value": float("nan")}, "a fraction up to 1"),
        ({"label": "yes", "recall": 0.9, "value": 0.5}, "exactly one"),
        ({"label": "yes"}, "exactly one"),
        ({"recall": 0.9}, "no, yes"),
    ],
)
def test_an_unclear_request_is_refused(run, asked, message):
    with pytest.raises(UserError, match=message):
        run.threshold(**asked)


@pytest.mark.parametrize(("classes", "message"), [(3, "two classes"), (2, "no validation predictions")])
def test_it_takes_two_classes_and_a_validation_split(tmp_path, classes, message):
    with traindeck.start_run(logdir=tmp_path) as tracked:
        tracked.log_predictions("test", None, range(classes), np.eye(classes))
    with pytest.raises(UserError, match=message):
        traindeck.open_run("latest", tmp_path).threshold(1, recall=0.5)


@pytest.mark.slow
def test_a_threshold_keeps_its_recall_on_later_events_whose_outcomes_cluster_by_day(train):
    rng = np.random.default_rng(0)
    days, signal = np.sort(rng.integers(0, 240, 9000)), rng.normal(size=9000)
    is_positive = signal + rng.normal(0, 2, 240)[days] + rng.logistic(size=9000) > 3
    dates = (pd.Timestamp("2025-01-01") + pd.to_timedelta(days, "D")).strftime("%Y-%m-%d")
    events = pd.DataFrame({"date": dates, "signal": signal, "label": np.where(is_positive, "yes", "no")})
    run = train("trees", data=events[days < 180])
    run.threshold("yes", recall=0.8)
    assert recall_score(is_positive[days >= 180], run.predict(events[days >= 180]).predicted == "yes") > 0.7
