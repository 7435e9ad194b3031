import json
import math
import shutil
import struct
import tracemalloc
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import get_public_data, make_scalar_event, run_cli, run_cli_json, write_events
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto import event_pb2
from tensorboard.util.tensor_util import make_tensor_proto

import traindeck
from traindeck.core.cache import EVENTS
from traindeck.events import records, scan_cache
from traindeck.events.framing import frame_record
from traindeck.events.reader import read_events
from traindeck.events.tags import parse_metric_key
from traindeck.events.writer import EventWriter
from traindeck.statistics.curves import downsample_curve, summarize_curve

FILE = "events.out.tfevents.1"


def read_directory(directory):
    return read_events(directory, [file.name for file in directory.glob("*tfevents*")])


def read_points(directory, tag="loss"):
    curve = read_directory(directory).curves.get(("", tag))
    return dict(zip(curve.steps.tolist(), curve.values.tolist(), strict=True)) if curve else {}


def make_event(step, **value):
    return event_pb2.Event(wall_time=1, step=step, summary={"value": [{"tag": "loss", **value}]})


def make_metadata(name):
    return {"plugin_data": {"plugin_name": name}}


def clear_memory_cache():
    """As a new process would begin."""
    scan_cache._recent_scans.clear()
    scan_cache._cached_point_count = 0


def test_restart_replaces_later_points_which_remain_exportable(tmp_path):
    write_events(tmp_path / "run" / FILE, [make_scalar_event(step, 1) for step in range(16)])
    write_events(tmp_path / "run" / "events.out.tfevents.2", [make_scalar_event(step, 2) for step in (10, 11, 12)])
    assert read_points(tmp_path / "run") == dict.fromkeys(range(10), 1) | dict.fromkeys((10, 11, 12), 2)
    assert read_directory(tmp_path / "run").curves["", "loss"].restarts == [10]
    run_cli("export", "--logdir", tmp_path, "--output", tmp_path / "all.csv", "--include-replaced")
    table = pd.read_csv(tmp_path / "all.csv")
    assert (len(table), table[table.replaced].step.tolist()) == (19, list(range(10, 16)))


def test_truncated_record_is_read_once_complete(tmp_path):
    content = write_events(tmp_path / FILE, [make_scalar_event(step, step) for step in range(10)]).read_bytes()
    (tmp_path / FILE).write_bytes(content[:-5])
    assert (list(read_points(tmp_path)), read_directory(tmp_path).warnings) == (list(range(9)), [])
    with (tmp_path / FILE).open("ab") as file:
        file.write(content[-5:])
    assert read_directory(tmp_path).curves["", "loss"].written["step"].tolist() == list(range(10))


@pytest.mark.parametrize("offset", [2, 9, 20])
def test_corrupted_byte_loses_one_record_and_warns(tmp_path, offset):
    data = bytearray(
        write_events(tmp_path / FILE, [make_scalar_event(step, step) for step in range(1, 11)]).read_bytes()
    )
    data[len(data) // 10 * 4 + offset] ^= 0xFF
    (tmp_path / FILE).write_bytes(data)
    assert list(read_points(tmp_path)) == [1, 2, 3, 4, 6, 7, 8, 9, 10]
    assert FILE in read_directory(tmp_path).warnings[0]


@pytest.mark.parametrize(
    "encode",
    [
        lambda value: {"simple_value": value},
        lambda value: {"tensor": {"dtype": "DT_FLOAT", "tensor_content": struct.pack("<f", value)}},
        lambda value: {"tensor": {"dtype": "DT_FLOAT", "float_val": [value]}},
        lambda value: {"tensor": {"dtype": "DT_DOUBLE", "tensor_content": struct.pack("<d", value)}},
        lambda value: {"tensor": make_tensor_proto(np.float64(value))},
        lambda value: {"tensor": make_tensor_proto(np.array([value], np.float16))},
    ],
)
def test_all_scalar_encodings_read_equally(tmp_path, encode):
    write_events(
        tmp_path / FILE,
        [make_event(0, metadata=make_metadata("scalars"), **encode(0.25)), make_event(1, **encode(0.0))],
    )
    write_events(
        tmp_path / "events.out.tfevents.2", [make_event(2, **encode(math.inf)), make_event(3, **encode(math.nan))]
    )
    assert read_points(tmp_path) == pytest.approx({0: 0.25, 1: 0.0, 2: math.inf, 3: math.nan}, nan_ok=True)


def test_number_of_other_plugin_is_not_scalar(tmp_path):
    write_events(
        tmp_path / FILE, [make_event(0, metadata=make_metadata("mesh"), tensor={"dtype": "DT_FLOAT", "float_val": [1]})]
    )
    assert read_points(tmp_path) == {}


def test_spike_survives_export_downsampling_and_best_value(tmp_path):
    write_events(
        tmp_path / "run" / FILE, [make_scalar_event(step, 9 if step == 1234 else 1, "reward") for step in range(5000)]
    )
    curve = read_directory(tmp_path / "run").curves["", "reward"]
    assert traindeck.export(output=tmp_path / "all.parquet", logdir=tmp_path) == 5000
    assert list(pd.read_parquet(tmp_path / "all.parquet")) == ["run", "tag", "step", "wall_time", "value"]
    assert 1234 in downsample_curve(curve.values, 400) and len(downsample_curve(curve.values, 400)) <= 402
    assert (summarize_curve(curve, "reward").best, summarize_curve(curve, "reward").best_step) == (9, 1234)


def test_legacy_and_tensor_histograms_keep_all_keras_layers(tmp_path):
    old = {"min": -1, "max": 3, "bucket_limit": [0, 1.7976931348623157e308], "bucket": [2, 5]}
    new = {"metadata": make_metadata("histograms"), "tensor": make_tensor_proto(np.array([[-1.0, 0, 2], [0, 3, 5]]))}
    write_events(
        tmp_path / FILE, [make_event(0, histo=old), make_event(0, **new), make_event(1, **new), make_event(1, **new)]
    )
    layers = read_directory(tmp_path).read_histograms(("", "loss"))
    assert [[item.step for item in layer] for layer in layers] == [[0, 1], [0, 1]]
    assert {(*item.edges, *item.counts) for layer in layers for item in layer} == {(-1, 0, 3, 2, 5)}


def test_only_appended_bytes_are_read_even_by_new_process(tmp_path, monkeypatch):
    size = write_events(tmp_path / FILE, [make_scalar_event(step, 1) for step in range(2000)]).stat().st_size
    read_directory(tmp_path)
    clear_memory_cache()
    write_events(tmp_path / FILE, [make_scalar_event(2000, 2)])
    starts, split = [], records._split_records
    monkeypatch.setattr(records, "_split_records", lambda chunk, offset: starts.append(offset) or split(chunk, offset))
    assert (len(read_points(tmp_path)), starts) == (2001, [size])


@pytest.mark.parametrize("count", [1500, 2000, 2500])
def test_replaced_file_invalidates_cache(tmp_path, count):
    write_events(tmp_path / FILE, [make_scalar_event(step, 1) for step in range(2000)])
    read_directory(tmp_path)
    clear_memory_cache()
    (tmp_path / FILE).unlink()
    write_events(tmp_path / FILE, [make_scalar_event(step, 2) for step in range(count)])
    assert read_points(tmp_path) == dict.fromkeys(range(count), 2)


@pytest.mark.parametrize("spoil", [lambda data: data[:100], lambda data: data[:-3] + b"abc", lambda data: b""])
def test_corrupted_cache_is_rebuilt(tmp_path, spoil):
    write_events(tmp_path / FILE, [make_scalar_event(step, 1) for step in range(2000)])
    read_directory(tmp_path)
    clear_memory_cache()
    entry = EVENTS.get_path(str(tmp_path / FILE))
    entry.write_bytes(spoil(entry.read_bytes()))
    assert read_points(tmp_path) == dict.fromkeys(range(2000), 1)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return write_events(
        tmp_path_factory.mktemp("sound") / FILE, [make_scalar_event(step, step / 4) for step in range(1, 61)]
    ).read_bytes()


@given(st.data())
def test_truncated_or_corrupted_file_gives_valid_points_or_warning(sound, tmp_path_factory, data):
    spoiled = bytearray(sound[: data.draw(st.integers(12, len(sound)))])
    whole_records = len(spoiled) // (len(sound) // 60)
    changes = data.draw(st.dictionaries(st.integers(0, len(spoiled) - 1), st.integers(1, 255), max_size=3))
    for offset, bits in changes.items():
        spoiled[offset] ^= bits
    directory = tmp_path_factory.mktemp("spoiled")
    (directory / FILE).write_bytes(spoiled)
    result_values = read_points(directory)
    assert all(value == step / 4 for step, value in result_values.items())
    assert len(result_values) >= whole_records - len(changes)
    assert len(result_values) == whole_records or read_directory(directory).warnings


@given(st.lists(st.binary(max_size=60), max_size=5))
def test_arbitrary_payload_with_valid_checksum_does_not_crash(tmp_path_factory, payloads):
    directory = tmp_path_factory.mktemp("odd")
    (directory / FILE).write_bytes(b"".join(map(frame_record, payloads)))
    write_events(directory / FILE, [make_scalar_event(1, 0.5, "after")])
    assert read_points(directory, "after") == {1: 0.5}


@given(
    st.lists(
        st.tuples(st.sampled_from(["aa", "bb", "ccc"]), st.sampled_from([1, 127, 2**40, -5])), min_size=1, max_size=4
    ),
    st.sampled_from(["simple_value", "tensor_content", "float_val", "double_val"]),
    st.lists(st.floats(width=32), min_size=1, max_size=5),
)
def test_bulk_decoded_events_equal_written_values(tmp_path_factory, writers, encoding, numbers):
    def value(tag, number):
        tensor = {"dtype": "DT_DOUBLE" if encoding == "double_val" else "DT_FLOAT"}
        tensor[encoding] = struct.pack("<f", number) if encoding == "tensor_content" else [number]
        content = (
            {encoding: number}
            if encoding == "simple_value"
            else {"tensor": tensor, "metadata": make_metadata("scalars")}
        )
        return {"tag": tag, **content}

    events, expected = [], {}
    for count in range(70):
        for tag, stride in writers:
            values = {tag: numbers[count % len(numbers)], "shared": count}
            summary = {"value": [value(*pair) for pair in values.items()]}
            events.append(event_pb2.Event(wall_time=count / 3, step=count * stride, summary=summary))
            for name, number in values.items():
                expected.setdefault(name, []).append((count * stride, count / 3, float(number)))
    result_values = read_directory(write_events(tmp_path_factory.mktemp("alike") / FILE, events).parent)
    assert repr({tag: curve.written.tolist() for (_, tag), curve in sorted(result_values.curves.items())}) == repr(
        dict(sorted(expected.items()))
    )


@pytest.mark.slow
def test_huge_record_length_and_images_use_bounded_memory(tmp_path):
    image = make_event(0, image={"encoded_image_string": bytes(300_000)})
    write_events(tmp_path / FILE, [make_scalar_event(0, 1, "kept"), *[image] * 100])
    with (tmp_path / FILE).open("ab") as file:
        file.write(records.make_header(2**60) + b"the rest never came")
    tracemalloc.start()
    result_values = read_points(tmp_path, "kept")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result_values == {0: 1} and peak < 6e6


def test_tensorboard_reads_written_events(tmp_path):
    weights = np.random.default_rng(0).normal(size=5000).astype(np.float32)
    with closing(EventWriter(tmp_path, first_step=0)) as writer:
        writer.write_series([1, 2], [10.0, 11.0], {"loss": [0.5, 0.0]})
        writer.write_histograms(2, {"weights": np.append(weights, np.nan)})
    _, start, first, second, histogram = LegacyEventFileLoader(str(next(tmp_path.iterdir()))).Load()
    assert start.session_log.status == event_pb2.SessionLog.START
    assert [(event.step, event.summary.value[0].simple_value) for event in (first, second)] == [(1, 0.5), (2, 0.0)]
    assert list(histogram.summary.value[0].histo.bucket) == np.histogram(weights.astype(float), 30)[0].tolist()


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (("", "val_acc"), ("accuracy", "validation")),
        (("validation", "epoch_sparse_categorical_accuracy"), ("accuracy", "validation")),
        (("", "Loss/train"), ("loss", "train")),
        (("", "eval/loss"), ("loss", "validation")),
        (("", "train/critic_loss"), None),
    ],
)
def test_common_loss_and_accuracy_tags_are_parsed(key, expected):
    assert parse_metric_key(key) == expected


@pytest.mark.filterwarnings("ignore:Left out")
def test_real_logs_match_what_tensorboard_serves(tmp_path):
    logdirs = shutil.copytree(get_public_data("logdirs"), tmp_path / "logdirs")
    for name, expected in json.loads((logdirs / "expected.json").read_text()).items():
        traindeck.export(output=tmp_path / "all.parquet", logdir=logdirs / name)
        series = dict(list(pd.read_parquet(tmp_path / "all.parquet").groupby(["run", "tag"])))
        assert series.keys() == {(item["run"], item["tag"]) for item in expected}
        for item in expected:
            result_values = series[item["run"], item["tag"]]
            finite = result_values.value[np.isfinite(result_values.value)]
            assert (len(result_values), len(finite), result_values.step.iloc[-1]) == (
                item["points"],
                item["finite"],
                item["last_step"],
            )
            assert finite.sum() == pytest.approx(item["finite_sum"], rel=1e-9)
    assert all(run["status"] == "external" for run in run_cli_json("runs", "--logdir", logdirs))


def test_export_reports_omitted_point_count(tmp_path):
    write_events(tmp_path / "run" / FILE, [make_scalar_event(index // 10, index) for index in range(30)])
    with pytest.warns(UserWarning, match="Left out 27 points"):
        assert traindeck.export(output=tmp_path / "all.csv", logdir=tmp_path) == 3


@pytest.mark.parametrize("new_process", [False, True])
def test_zero_filled_range_is_reread_once_written(tmp_path, new_process):
    content = write_events(tmp_path / FILE, [make_scalar_event(step, 1) for step in range(3000)]).read_bytes()
    (tmp_path / FILE).write_bytes(content[:20_000] + bytes(8192) + content[28_192:-1000])
    assert len(read_points(tmp_path)) < 2900 and read_directory(tmp_path).warnings
    if new_process:
        clear_memory_cache()
    (tmp_path / FILE).write_bytes(content)
    assert (len(read_points(tmp_path)), read_directory(tmp_path).warnings) == (3000, [])


@pytest.mark.parametrize(
    ("tags", "best"),
    [
        ("val_wer eval_cer val_ppl mape nll kl brier fid brier_score train/approx_kl valLoss logloss reward_loss", 1),
        ("val_acc metrics/mAP50(B) eval/f1 rouge1 mIoU rollout/ep_rew_mean rewards terrain_accuracy val_auc_1", 3),
        ("learning_rate gradient_norm epoch loss_scale kl_weight reward_std entropy ferry_count", None),
    ],
)
def test_best_value_requires_direction_in_tag(tmp_path, tags, best):
    curve = read_directory(
        write_events(tmp_path / FILE, map(make_scalar_event, range(3), (1, 3, 2), strict=True)).parent
    ).curves["", "loss"]
    summaries = {tag: summarize_curve(curve, tag) for tag in tags.split()}
    assert {tag: (module_path.best, module_path.last) for tag, module_path in summaries.items()} == dict.fromkeys(
        tags.split(), (best, 2)
    )
