"""TensorBoard on our reader, checked against TensorBoard on its own."""

import base64
import json

import numpy as np
import pytest
from samples import get_public_data, make_scalar_event, wait_until, write_events
from tensorboard import context, errors
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.compat.proto import event_pb2
from tensorboard.util.tensor_util import make_tensor_proto
from traindeck.app.tensorboard.data_provider import EventProvider
from traindeck.app.tensorboard.run_filter import build_filtered_path

CONTEXT = context.RequestContext()


def build_summary_event(step, **value):
    return event_pb2.Event(wall_time=1000 + step, step=step, summary={"value": [value]})


def build_tensor_event(step, plugin, values, **metadata):
    summary_metadata = {"plugin_data": {"plugin_name": plugin}, **metadata}
    return build_summary_event(step, tag=plugin, tensor=make_tensor_proto(values), metadata=summary_metadata)


def build_events_of_every_kind(step):
    return [
        make_scalar_event(step, step / 4),
        build_tensor_event(step, "scalars", np.float32(step), summary_description="Said once"),
        build_summary_event(
            step, tag="old/histogram", histo={"min": 0, "max": 2, "bucket_limit": [1, 2], "bucket": [step + 1, 3]}
        ),
        build_summary_event(
            step, tag="old/image", image={"width": 1, "height": 2, "encoded_image_string": b"png%d" % step}
        ),
        build_summary_event(step, tag="old/audio", audio={"encoded_audio_string": b"wav%d" % step}),
        build_tensor_event(step, "histograms", np.array([[0.0, 1, step]])),
        build_tensor_event(step, "images", [b"1", b"1", *[b"png"] * (step + 1)]),
        build_tensor_event(step, "audio", [[b"first", b"label"], [b"second", b"label"]]),
        build_tensor_event(step, "text", f"step {step}"),
        build_tensor_event(step, "pr_curves", np.full((6, 4), step, np.float32)),
        build_tensor_event(step, "someone_elses", np.float32(step), data_class="DATA_CLASS_TENSOR"),
    ]


def read_all_series(provider, plugins):
    """Each series by plugin, run and tag, as plain values."""
    values = {
        "scalars": lambda datum: repr(datum.value),
        "tensors": lambda datum: repr(datum.numpy.tolist()),
        "blob_sequences": lambda datum: [
            provider.read_blob(CONTEXT, blob_key=reference.blob_key) for reference in datum.values
        ],
    }
    series = {}
    for plugin in plugins:
        for kind, value in values.items():
            query = {"experiment_id": "", "plugin_name": plugin}
            descriptions = getattr(provider, f"list_{kind}")(CONTEXT, **query)
            for run, tags in getattr(provider, f"read_{kind}")(CONTEXT, downsample=10**6, **query).items():
                for tag, data in tags.items():
                    description = descriptions[run][tag]
                    points = {datum.step: (datum.wall_time, value(datum)) for datum in data}
                    series[plugin, run, tag] = description.description, getattr(description, "max_length", None), points
    return series


def create_stock_provider(logdir):
    multiplexer = EventMultiplexer(size_guidance={"tensors": 0}).AddRunsFromDirectory(str(logdir))
    multiplexer.Reload()
    return MultiplexerDataProvider(multiplexer, str(logdir))


def test_every_summary_kind_matches_stock_loader(tmp_path):
    graph = event_pb2.Event(wall_time=1, graph_def=b"graph")
    profile = event_pb2.Event(wall_time=1, tagged_run_metadata={"tag": "step 1", "run_metadata": b"profile"})
    write_events(
        tmp_path / "run/train/1.tfevents",
        [graph, profile, *build_events_of_every_kind(0), *build_events_of_every_kind(1)],
    )
    write_events(tmp_path / "run/train/2.tfevents", build_events_of_every_kind(2))
    write_events(tmp_path / "tfevents", build_events_of_every_kind(0))
    stock_provider, provider = create_stock_provider(tmp_path), EventProvider(tmp_path)
    plugins = set(stock_provider.list_plugins(CONTEXT, experiment_id=""))
    assert provider.list_plugins(experiment_id="") == plugins
    assert (
        read_all_series(provider, plugins) == read_all_series(stock_provider, plugins)
        and len(read_all_series(provider, plugins)) == 24
    )


@pytest.mark.parametrize("name", ["pytorch-mixed", "tf1-estimator", "keras2-mnist"])
def test_public_logdirs_match_stock_loader(name):
    logdir = get_public_data(f"logdirs/{name}")
    plugins = ["graph_keras_model", "images", "pr_curves", "histograms"]
    assert (
        read_all_series(EventProvider(logdir), plugins) == read_all_series(create_stock_provider(logdir), plugins) != {}
    )


def read_steps(provider, max_count=100, experiment=""):
    read = provider.read_scalars(experiment_id=experiment, plugin_name="scalars", downsample=max_count)
    return {run: [datum.step for datum in tags["loss"]] for run, tags in read.items()}


def test_provider_follows_new_points_restarts_and_run_changes(tmp_path):
    first = write_events(tmp_path / "a/1.tfevents", [make_scalar_event(step, 1) for step in range(5)])
    provider = EventProvider(tmp_path)
    assert [read_steps(provider, max_count)["a"] for max_count in (5, 3, 1)] == [[0, 1, 2, 3, 4], [0, 2, 4], [4]]
    write_events(first, [make_scalar_event(2, 1), make_scalar_event(9, 1)])
    assert read_steps(provider) == {"a": [0, 1, 2, 9]}
    write_events(tmp_path / "b/1.tfevents", [make_scalar_event(0, 1)])
    first.unlink()
    wait_until(lambda: read_steps(provider) == {"b": [0]})


def test_experiment_id_filters_runs(tmp_path):
    for name in ("a/train", "ab", "c"):
        write_events(tmp_path / name / "tfevents", [make_scalar_event(0, 1)])
    provider = EventProvider(tmp_path)
    assert read_steps(provider, experiment=build_filtered_path(["a", "c"]).split("/")[2]).keys() == {"a/train", "c"}
    assert read_steps(provider, experiment="typo") == {}


def test_blob_key_cannot_escape_logdir(tmp_path):
    for directory in ("logs/run", "private"):
        write_events(tmp_path / directory / "tfevents", [build_tensor_event(0, "images", [b"1", b"1", b"png"])])
    provider = EventProvider(tmp_path / "logs")

    def blob(run, file):
        key = json.dumps([run, file, "images", 0, 0, 1000, 2]).encode()
        return provider.read_blob(blob_key=base64.urlsafe_b64encode(key).decode())

    assert blob("run", "tfevents") == b"png"
    for location in (("../private", "tfevents"), ("run", "../../private/tfevents"), ([], None)):
        with pytest.raises(errors.NotFoundError):
            blob(*location)
