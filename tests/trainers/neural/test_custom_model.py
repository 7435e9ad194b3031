import pytest
from samples import run_cli
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import traindeck
from traindeck import UserError

MODELS = """
import pathlib
import keras

pathlib.Path(__file__).with_name("executed").touch()

class Doubled(keras.layers.Layer):
    def call(self, x):
        return 2 * x

def logits(input_shape, num_classes, last=None, middle=()):
    hidden = keras.layers.Dense(8, "relu", name="mine")
    return keras.Sequential([keras.Input(input_shape), hidden, *middle, keras.layers.Dense(num_classes, last)])

def probabilities(input_shape, num_classes):
    return logits(input_shape, num_classes, "softmax")

def custom(input_shape, num_classes):
    middle = [Doubled(), keras.layers.BatchNormalization(), keras.layers.Dropout(0.1)]
    return logits(input_shape, num_classes, middle=middle)

class Net(keras.Model):
    def __init__(self, width):
        super().__init__()
        self.last = keras.layers.Dense(width)

    def call(self, x):
        return self.last(x)

def subclassed(input_shape, num_classes):
    return Net(num_classes)

def broken(input_shape, num_classes):
    return 1 / 0
"""


@pytest.fixture
def train_custom(train, table, tmp_path):
    (tmp_path / "mine.py").write_text(MODELS)
    return lambda function: train("softmax", data=table, steps=60, model=f"{tmp_path}/mine.py:{function}")


@pytest.mark.slow
def test_logit_and_softmax_models_train_identically(train_custom):
    first, second = train_custom("logits"), train_custom("probabilities")
    assert first.probabilities().to_numpy() == pytest.approx(second.probabilities().to_numpy(), abs=1e-4)
    events = EventAccumulator(str(first.path / "train")).Reload()
    assert "mine/weights_gradient" in events.Tags()["histograms"]
    assert {node.name.split("/")[0] for node in events.Graph().node} == {
        "Input",
        "Labels",
        "mine",
        "dense",
        "Loss",
        "Optimizer",
        "Accuracy",
    }
    assert (first.path / "model.py").read_text() == MODELS
    assert len(first.explain(0).similar) == len(second.explain(0).similar) == 6


@pytest.mark.slow
def test_stored_code_requires_trust(train_custom, logs):
    run = train_custom("custom")
    (run.path / "executed").unlink()
    run_cli("show", run.id, "--logdir", logs)
    for attempt in (
        lambda: run.predict([1.0, 2.0]),
        lambda: run.resume(steps=5),
        lambda: traindeck.suspects(run, folds=2),
    ):
        with pytest.raises(UserError, match="--trust-code"):
            attempt()
    assert not (run.path / "executed").exists()
    assert len(run.predict([1.0, 2.0], trust_code=True)) == 1
    assert run.resume(steps=5, trust_code=True).status == "finished"


@pytest.mark.slow
def test_unserializable_model_keeps_results(train_custom):
    run = train_custom("subclassed")
    assert run.status == "finished" and run.confusion().to_numpy().sum() == 18
    with pytest.raises(UserError, match="get_config"):
        run.predict([1.0, 2.0], trust_code=True)


@pytest.mark.slow
def test_crash_is_reported_with_cause(train_custom, logs):
    with pytest.raises(UserError, match="ZeroDivisionError"):
        train_custom("broken")
    run = traindeck.open_run("latest", logs)
    assert run.status == "failed" and "return 1 / 0" in (run.path / "output.log").read_text()
