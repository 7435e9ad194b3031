import json
import os
import signal
import socket
import subprocess
from contextlib import ExitStack, suppress
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest
from browsing import TOKEN, click_button, create_page, start_dashboard
from samples import build_command, run_cli, run_cli_json, wait_until, write_events
from tensorboard.compat.proto import event_pb2
from traindeck.app.server.access_token import derive_cookie, load_user_token

import traindeck

BEARER = {"Authorization": f"Bearer {TOKEN}"}
ROUTES = ["/", "/mistakes", "/_stcore/health", "/display/charts.js", "/tensorboard/", "/tensorboard/data/runs"]
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
}


def send_get(link, path, **headers):
    connection = HTTPConnection("127.0.0.1", urlsplit(link).port, timeout=60)
    connection.request("GET", path, headers=headers)
    return connection.getresponse()


def get_status_codes(link, query="", **headers):
    return {send_get(link, route + query, **headers).status for route in ROUTES} | {
        send_get(link, "/_stcore/stream" + query, **UPGRADE, **headers).status
    }


@pytest.fixture(scope="module")
def proxy():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener


@pytest.fixture(scope="module")
def served(tmp_path_factory, proxy):
    logdir = tmp_path_factory.mktemp("served")
    image = {"tag": "pictures", "image": {"width": 1, "height": 1, "encoded_image_string": b"x"}}
    write_events(
        logdir / "run" / "tfevents",
        [event_pb2.Event(wall_time=1, step=step, summary={"value": [image]}) for step in range(12)],
    )
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as environment:
            environment.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
            for name in ("no_proxy", "NO_PROXY", "https_proxy", "grpc_proxy"):
                environment.delenv(name, raising=False)
            started = stack.enter_context(start_dashboard(logdir))
        yield started


@pytest.mark.slow
def test_every_route_requires_token(served):
    link = served[0]
    assert get_status_codes(link, **BEARER) == get_status_codes(link, f"?token={TOKEN}") == {200, 101}
    assert (
        get_status_codes(link) == get_status_codes(link, "?token=") == get_status_codes(link, "?token=%C3%A9") == {403}
    )
    assert (
        get_status_codes(link, Authorization="Bearer guess") == get_status_codes(link, Authorization="Bearer") == {403}
    )
    assert get_status_codes(link, Cookie=f"{derive_cookie(TOKEN)[0]}=guess") == {403}


def test_foreign_host_or_origin_is_refused_with_token(served):
    link = served[0]
    assert get_status_codes(link, Host="localhost:9999", Origin="http://localhost:9999", **BEARER) == {200, 101}
    assert get_status_codes(link, Host="foreign.example", **BEARER) == {403}
    for origin in ("http://foreign.example", "http://localhost:1", "null"):
        assert get_status_codes(link, Origin=origin, **BEARER) == {403}


def test_token_file_is_private_and_replaced_if_readable(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINDECK_CACHE", str(tmp_path))
    monkeypatch.setenv("TRAINDECK_TOKEN", "")
    token, file = load_user_token(), tmp_path / "access" / "token"
    assert load_user_token() == token == file.read_text() and file.stat().st_mode & 0o777 == 0o600
    file.chmod(0o644)
    assert load_user_token() != token
    monkeypatch.setenv("TRAINDECK_TOKEN", "mine")
    assert load_user_token() == "mine"


@pytest.mark.slow
def test_opened_browser_authenticates_without_token_in_argv(tmp_path, browser):
    opener, arguments_file = tmp_path / "browser", tmp_path / "arguments"
    opener.write_text(f'#!/bin/sh\necho "$@" > {arguments_file}\n')
    opener.chmod(0o700)
    environment = os.environ | {"BROWSER": str(opener), "TRAINDECK_TOKEN": "open sesame&é"}
    with subprocess.Popen(build_command("ui", "--port", 0, "--logdir", tmp_path / "logs"), env=environment) as process:
        try:
            address = wait_until(lambda: arguments_file.exists() and arguments_file.read_text().strip())
            assert "sesame" not in address and os.stat(urlsplit(address).path).st_mode & 0o777 == 0o600  # noqa: PTH116
            with browser.new_page() as page:
                page.goto(address, wait_until="commit")
                page.get_by_role("button", name="Train a digit classifier").wait_for(timeout=60_000)
                assert "sesame" not in page.url
                assert all(cookie["expires"] > 0 for cookie in page.context.cookies())
        finally:
            process.send_signal(signal.SIGINT)


def test_tensorboard_serves_all_images_without_tensorflow_or_extra_port(served):
    link, process = served

    def fetch_images():
        response = send_get(link, "/tensorboard/data/plugin/images/images?run=run&tag=pictures", **BEARER)
        return json.load(response) if response.status == 200 else None

    assert len(wait_until(fetch_images)) == 12
    server = psutil.Process(process.pid)
    assert not any("libtensorflow" in mapped.path for mapped in server.memory_maps())
    sockets = [
        connection for member in (server, *server.children(recursive=True)) for connection in member.net_connections()
    ]
    assert {connection.laddr for connection in sockets} == {("127.0.0.1", urlsplit(link).port)}


def test_proxy_is_never_used(served, proxy):
    wait_until(lambda: json.load(send_get(served[0], "/tensorboard/data/runs", **BEARER)) == ["run"], 20)
    with pytest.raises(BlockingIOError):
        proxy.accept()


def test_non_loopback_server_accepts_any_host_with_token(tmp_path):
    with start_dashboard(tmp_path, "--host", "0.0.0.0", "--port", 0) as (link, _):
        assert get_status_codes(link) == {403}
        admitted = send_get(link, f"/run?token={TOKEN}&split=test", Accept="text/html")
        assert (admitted.status, admitted.headers["Location"]) == (303, "/run?split=test")
        cookie = admitted.headers["Set-Cookie"].partition(";")[0]
        assert get_status_codes(link, Cookie=cookie, Host="workstation:8501") == {200, 101}
        assert get_status_codes(link, Cookie=cookie, Origin="http://foreign.example") == {403}


@pytest.mark.slow
def test_busy_port_is_skipped_and_only_running_trainer_survives_sigint(tmp_path, page):
    with ExitStack() as stack:
        with suppress(OSError):  # taken already
            stack.enter_context(socket.create_server(("127.0.0.1", 8501)))
        assert "in use" in run_cli("ui", "--port", 8501, code=2).stderr
        link, process = stack.enter_context(start_dashboard(tmp_path, "--host", "127.0.0.1"))
        assert urlsplit(link).port > 8501
        other_tab = stack.enter_context(create_page(page.context.browser))
        for tab in (page, other_tab):
            tab.goto(f"{link}board")
            tab.locator("iframe").wait_for()
        assert json.load(send_get(link, "/tensorboard/data/environment", **BEARER))["data_location"] == str(tmp_path)
        list_children = lambda: psutil.Process(process.pid).children(recursive=True)  # noqa: E731
        children = wait_until(lambda: len(list_children()) == 2 and list_children())
        assert not list(tmp_path.iterdir())
        run = traindeck.open_run(
            run_cli_json("train", "softmax", "--set", "steps=9000000", "--detach", "--logdir", tmp_path)["path"]
        )
        wait_until(lambda: run.step)
    step = run.step
    wait_until(lambda: run.step > step)
    with start_dashboard(tmp_path) as (link, _):
        page.goto(f"{link}run")
        try:
            click_button(page, "Stop")
            page.locator(".td-is-stopped").wait_for()
        finally:
            (run.path / "stop").touch()  # or a failure here would leave it training through the other tests
    wait_until(lambda: not any(member.is_running() and member.status() != "zombie" for member in children), 10)
