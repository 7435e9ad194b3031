"""Choosing an encoder, reading one from a directory, and downloading one from a mock Hugging Face server."""

import errno
import json
import re
import shlex
import threading
import time
import warnings
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import samples
import tiny_encoders
from huggingface_hub import constants

import traindeck
from traindeck.core import cache
from traindeck.core.errors import UserError
from traindeck.datasets.loading import load_dataset
from traindeck.recipes import auto, downloads, encoders
from traindeck.recipes.encoder_choice import choose_encoders
from traindeck.recipes.recipe import load_recipe
from traindeck.recipes.weights import resolve_encoder


def choose_for_data(data, **changes):
    return choose_encoders(load_recipe("pretrained").with_changes(changes).settings, load_dataset(data))


@pytest.mark.parametrize(
    ("text", "encoder_count"),
    [
        (
            "Why was my card declined at the café on day {} of our long trip abroad this summer, and what can be done?",
            2,
        ),
        ("Das Zimmer {} war sauber, aber das Essen war leider kalt und teuer", 1),
        ("Kamar nomor {} bersih tetapi makanan dingin", 1),
        ("房间{}很干净 the wifi is not good", 1),
    ],
)
def test_auto_uses_english_encoders_only_for_english(text, encoder_count, tmp_path):
    (file := tmp_path / "texts.csv").write_text(
        "text,label\n" + "".join(f'"{text.format(n)}",{n % 2}\n' for n in range(30))
    )
    expected = ["e5-small-v2", "all-MiniLM-L6-v2"] if encoder_count == 2 else ["paraphrase-multilingual-MiniLM-L12-v2"]
    assert [record.name for record in choose_for_data(file)] == expected


def test_small_images_get_reduced_input_size(tmp_path):
    assert choose_for_data("mnist")[0].size == 112
    assert choose_for_data(samples.write_color_images(tmp_path))[0].size == 224


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"encoder": "resnet"}, "It allows auto, an existing directory, or one of dinov2-small"),
        ({"encoder": "intfloat/E5-small-v2"}, "takes texts, and these are pictures"),
        ({"unfreeze": 13}, "dinov2-small has 12 blocks"),
        ({"optimizer": "adam"}, "has no effect on pretrained"),
        ({"hidden": "64,64"}, "one hidden layer"),
    ],
)
def test_invalid_setting_is_rejected_before_run_creation(changes, message, tmp_path):
    with pytest.raises(UserError, match=message):
        traindeck.train(
            "pretrained", data=samples.write_color_images(tmp_path / "data"), logdir=tmp_path / "logs", **changes
        )
    assert not list(tmp_path.glob("logs/*/run.json"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda directory: (directory / "model.safetensors").rename(directory / "pytorch_model.bin"),
            "must be in safetensors",
        ),
        (lambda directory: (directory / "model.safetensors").write_bytes(b"version https://git-lfs"), "is damaged"),
        (lambda directory: (directory / "config.json").write_text("["), "no config.json that can be read"),
        (
            lambda directory: (directory / "config.json").write_text('{"model_type": "gpt2"}'),
            "These work: dinov2, bert",
        ),
        (
            lambda directory: (directory / "config.json").write_text('{"model_type": "bert", "hidden_act": "relu"}'),
            "hidden_act=relu",
        ),
    ],
)
def test_invalid_encoder_directory_error_names_cause(damage, message, tmp_path):
    damage(encoder_directory := tiny_encoders.write_text_encoder(tmp_path))
    with pytest.raises(UserError, match=message):
        resolve_encoder(str(encoder_directory))


class MockHubHandler(BaseHTTPRequestHandler):
    """`server.fault` applies to every request, and `server.single_fault` to one request for the weights."""

    def do_GET(self):
        self.server.requests.append((self.command, self.path, dict(self.headers)))
        content, fault = (self.server.directory / Path(self.path).name).read_bytes(), self.server.fault
        if self.path.endswith(".safetensors"):
            fault = self.server.single_fault.pop(self.command, fault)
        offset = int(re.search(r"\d+", self.headers.get("Range", "0"))[0])
        status = {"missing": 404, "busy": 429, "unavailable": 503}.get(fault, 206 if offset else 200)
        if status >= 400:
            return self.send_error(status)
        self.send_response(status)
        self.send_header("Content-Length", str(len(content) - offset))
        self.send_header("ETag", f'"{len(content)}"')
        self.send_header("X-Repo-Commit", "a" * 40)
        self.end_headers()
        if self.command == "GET":
            bodies = {"cut": content[:100], "cut_midway": content[: len(content) // 2], "other": content[::-1]}
            self.wfile.write(bodies.get(fault, content)[offset:])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves a tiny encoder, which Traindeck takes for one that it knows."""
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.directory, server.fault, server.requests = (
            tiny_encoders.write_text_encoder(tmp_path / "served"),
            None,
            [],
        )
        server.single_fault = {}
        size = sum(file.stat().st_size for file in server.directory.iterdir())
        overrides = {"source": "maker/tiny", "revision": "abc", "bytes": size, "licence": "MIT", "prefix": "query: "}
        server.record = resolve_encoder(str(server.directory)).model_copy(update=overrides)
        monkeypatch.setattr(encoders, "_RECORDS", (server.record,))
        monkeypatch.setitem(encoders.PUBLISHED_ENCODERS, "tiny", server.record)
        template = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setenv("TRAINDECK_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1_024)
        monkeypatch.setattr(time, "sleep", lambda seconds, sleep=time.sleep: sleep(min(seconds, 0.01)))
        monkeypatch.setenv("HF_TOKEN", "private")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def list_downloaded_files():
    return [
        file.name for file in (cache.get_cache_root() / "encoders").rglob("*") if file.is_file() and file.stat().st_size
    ]


def test_download_is_announced_cached_and_sends_no_token(hub):
    assert "maker/tiny from Hugging Face" in downloads.describe_downloads([hub.record])[0]
    reports = []
    weights = downloads.fetch_weights(hub.record, lambda *report: reports.append(report))
    assert reports[-1][1:] == (hub.record.bytes, hub.record.bytes)
    assert [file.read_bytes() for file in weights.files] == [
        (hub.directory / file.name).read_bytes() for file in weights.files
    ]
    assert "private" not in json.dumps(hub.requests)
    assert all(path.startswith("/maker/tiny/resolve/") for _, path, _ in hub.requests)
    hub.fault = "missing"
    assert downloads.describe_downloads([hub.record]) == []
    assert downloads.fetch_weights(hub.record) == weights


@pytest.mark.parametrize(
    ("method", "fault"), [("GET", "busy"), ("GET", "unavailable"), ("HEAD", "busy"), ("HEAD", "unavailable")]
)
def test_download_is_retried_after_a_transient_status(hub, method, fault):
    hub.single_fault[method] = fault
    assert downloads.fetch_weights(hub.record).config["model_type"] == "bert"
    assert hub.single_fault == {}


def test_cut_download_resumes_from_its_offset(hub):
    hub.single_fault["GET"] = "cut_midway"
    downloads.fetch_weights(hub.record)
    expected_offset = (hub.directory / "model.safetensors").stat().st_size // 2 // 1_024 * 1_024
    assert [headers["Range"] for *_, headers in hub.requests if "Range" in headers] == [f"bytes={expected_offset}-"]


def test_transient_status_does_not_refuse_a_run(hub):
    hub.fault = "unavailable"
    downloads.check_available(hub.record)
    assert len(hub.requests) == 1


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("cut", "was cut off"),
        ("other", "not what its publishers"),
        ("missing", "answered 404"),
        ("unavailable", "answered 503"),
    ],
)
def test_failed_download_leaves_no_files_and_can_be_retried(hub, fault, message):
    hub.fault = fault
    with pytest.raises(UserError, match=f"{message}.*encoder=DIRECTORY"):
        downloads.fetch_weights(hub.record)
    assert list_downloaded_files() == []
    hub.fault = None
    assert downloads.fetch_weights(hub.record).config["model_type"] == "bert"


@pytest.mark.parametrize(
    ("error", "expected_error", "message"),
    [(KeyboardInterrupt(), KeyboardInterrupt, None), (OSError(errno.ENOSPC, "No space left"), UserError, "No space")],
)
def test_interrupted_download_leaves_no_files(hub, error, expected_error, message):
    def report(phase, byte_count, total):
        if byte_count > 1000:
            raise error

    with pytest.raises(expected_error, match=message):
        downloads.fetch_weights(hub.record, report)
    assert list_downloaded_files() == []


def test_unreachable_hub_creates_no_run(hub, tmp_path):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(UserError, match="Hugging Face cannot be reached"):
        traindeck.train(
            "pretrained", data=samples.write_topic_texts(tmp_path / "data"), encoder="tiny", logdir=tmp_path
        )
    assert not list(tmp_path.glob("*/run.json"))


def test_directory_with_published_weights_uses_their_preprocessing(hub):
    record = resolve_encoder(str(hub.directory))
    assert (record.prefix, downloads.fetch_weights(record).directory, hub.requests) == ("query: ", hub.directory, [])


def test_download_size_and_time_are_reported_before_any_request(hub, tmp_path):
    dataset = load_dataset(samples.write_topic_texts(tmp_path / "topics"))
    choice = auto.resolve_recipe("auto", {"encoder": "maker/tiny"}, dataset.info.source)
    assert re.fullmatch(
        r"auto picked pretrained: .*maker/tiny from Hugging Face, once: \d MB, MIT licence. .* a few seconds\.",
        choice.format_explanation(dataset),
    )
    assert not hub.requests


def test_python_sweep_announces_download_before_starting(hub, tmp_path):
    data = samples.write_topic_texts(tmp_path / "topics")
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="downloads maker/tiny"):
        traindeck.sweep(data=data, encoder="maker/tiny", repeats=2, logdir=tmp_path / "logs")
    assert not (tmp_path / "logs").exists()


def test_unavailable_weights_suggest_offline_command(hub, tmp_path):
    hub.fault, data = "missing", samples.write_topic_texts(tmp_path / "my topics")
    with pytest.raises(UserError, match="answered 404") as refusal:
        traindeck.train(data=data, encoder="maker/tiny", split_seed=3, logdir=tmp_path / "logs")
    assert not list(tmp_path.glob("logs/*/run.json"))
    argv = shlex.split(str(refusal.value).splitlines()[-1])
    assert argv == ["traindeck", "train", "tfidf", "--data", str(data), "--set", "split_seed=3"]
