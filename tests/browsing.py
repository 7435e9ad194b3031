"""Starts a real dashboard and a real browser, and drives pages, for the tests, benchmarks and screenshots."""

import base64
import io
import os
import re
import secrets
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager
from urllib.parse import urljoin, urlsplit

import numpy as np
from PIL import Image
from samples import build_command, wait_until
from traindeck.app.server.access_token import derive_cookie

TOKEN = secrets.token_urlsafe()
"""The token of every `start_dashboard` server. Every `create_context` has its cookie."""

# Without these, Chromium contacts its maker in the background.
_CHROMIUM_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
LOSS_CHART = ".td-chart[data-title=loss] .js-plotly-plot"
_TIMEOUT_MS = 60_000
# Streamlit sends an action from a timer, so this lets the timers that are due run first.
_HAS_NO_STALE_ELEMENTS = """() => {
  const fresh = () => document.querySelector("[data-testid=stApp]:not([data-test-script-state=initial])")
    && !document.querySelector("[data-stale=true]");
  return fresh() && new Promise((done) => setTimeout(() => setTimeout(() => done(true))));
}"""
# The third subprotocol of Streamlit's websocket names the session to resume. Tests may replace `send` and `fetch`.
_RESETTABLE_WEBSOCKET = """if (window === top) {
  const nativeFetch = fetch;
  let socket, isReset;
  window.WebSocket = class extends WebSocket {
    constructor(url, protocols) {
      super(url, isReset ? protocols.slice(0, 2) : protocols);
      [socket, isReset] = [this, false];
    }
  };
  window.resetSession = () => {
    [isReset, window.traindeckVisit] = [true, undefined];
    socket.close();
  };
  window.restoreBrowser = () => {
    delete WebSocket.prototype.send;
    delete navigator.userActivation;
    window.fetch = nativeFetch;
  };
}"""


def find_chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    return os.environ.get("TRAINDECK_CHROMIUM") or next(filter(None, map(shutil.which, names)), None)


@contextmanager
def launch_chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_CHROMIUM_FLAGS.split())
        yield browser
        browser.close()


def create_context(browser, *, size=(1366, 768), **options):
    """Return a browser context that has the dashboard's cookie."""
    context = browser.new_context(viewport={"width": size[0], "height": size[1]}, **options)
    context.set_default_timeout(_TIMEOUT_MS)
    name, value = derive_cookie(TOKEN)
    context.add_cookies([{"name": name, "value": value, "url": "http://127.0.0.1"}])
    return context


def create_page(browser, **options):
    return create_context(browser, **options).new_page()


def create_tracked_page(context):
    """Return a page that `wait_until_idle` can wait for."""
    page = context.new_page()
    page.reruns = _RerunTracker(page)
    return page


@contextmanager
def watch_for_faults(page):
    """Fail if `page` meets a script error or shows a failed page, or asks another host for anything."""
    faults, local = [], ("http://127.0.0.1:", "data:", "blob:", "file:")
    listeners = {
        "request": lambda request: request.url.startswith(local) or faults.append(request.url),
        "pageerror": lambda error: "/tensorboard/" in str(error.stack) or faults.append(error),
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    yield page
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert not faults + page.get_by_text("This page failed").all_inner_texts()


@contextmanager
def close_after_checks(page):
    """`watch_for_faults`, and then close `page`."""
    with closing(page), watch_for_faults(page):
        yield page


class SharedTab:
    """One page for many tests of the dashboard at `link`. Loading Streamlit and Plotly costs more than most tests."""

    def __init__(self, browser, link):
        self._context, self._link, self._page = create_context(browser), link, None
        self._context.add_init_script(_RESETTABLE_WEBSOCKET)

    @contextmanager
    def borrow(self):
        """Yield the page, on which the server knows nothing of earlier tests. Open addresses with `jump`."""
        page, self._page = self._page or create_tracked_page(self._context), None
        with ExitStack() as unless_reused:
            unless_reused.callback(page.close)
            with watch_for_faults(page):
                yield page
            if page.url.startswith(self._link):
                _start_new_session(page)
                self._page = page
                unless_reused.pop_all()


def _start_new_session(page):
    """Move a `SharedTab`'s page to where nothing is live, and reconnect without the id of its session."""
    page.mouse.move(0, 0)
    page.evaluate("restoreBrowser()")
    navigate_to(page, urljoin(page.url, "/compare?empty=on"))
    wait_until_idle(page)
    with page.expect_websocket():
        page.evaluate("resetSession()")
    page.locator("[data-test-connection-state=CONNECTED]").wait_for()
    page.reruns.forget_pending()  # Streamlit does not run an idle page again when it reconnects


@contextmanager
def start_dashboard(logdir, *options):
    """Yield the server's URL, without the token, and its process. It is stopped with SIGINT."""
    arguments = build_command("ui", "--logdir", logdir, "--no-browser", *(options or ("--port", 0)))
    environment = os.environ | {"TRAINDECK_TOKEN": TOKEN}
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield re.search(r"http[^?]+", process.stdout.readline())[0], process
        finally:
            process.send_signal(signal.SIGINT)
            process.wait(20)


class _RerunTracker:
    """Reads Streamlit's websocket messages, to know whether the rerun for the user's last action has ended.

    The DOM cannot tell, since it looks idle between an action and the start of that rerun.
    """

    def __init__(self, page):
        self._pending_scope, self._answering, self._running, self._unstarted, self._last_message_time = (
            None,
            False,
            False,
            [],
            0,
        )
        page.on("websocket", self._handle_connection)

    @property
    def is_pending(self):
        # Streamlit says nothing at all to an action in a fragment that has left the page.
        dropped = (
            self._pending_scope == "fragment" and not self._running and time.monotonic() > self._last_message_time + 5
        )
        return bool(self._pending_scope) and not dropped

    def forget_pending(self):
        self._pending_scope = None

    def _handle_connection(self, socket):
        self._pending_scope, self._answering, self._unstarted = "page", False, []
        socket.on("framesent", self._handle_sent_frame)
        socket.on("framereceived", self._handle_received_frame)

    def _handle_sent_frame(self, frame):
        from streamlit.proto.BackMsg_pb2 import BackMsg

        if (message := BackMsg.FromString(frame)).HasField("rerun_script"):
            request, self._last_message_time = message.rerun_script, time.monotonic()
            self._unstarted.append(request)
            if not request.is_auto_rerun:
                is_full_rerun = not request.fragment_id or (self._pending_scope == "page" and not self._answering)
                self._pending_scope, self._answering = "page" if is_full_rerun else "fragment", False

    def _handle_received_frame(self, frame):
        from streamlit.proto.ForwardMsg_pb2 import ForwardMsg

        message, self._last_message_time = ForwardMsg.FromString(frame), time.monotonic()
        if message.HasField("new_session"):
            requests, self._unstarted, self._running = self._unstarted, [], True
            # A live update that was asked for just before the action may start first, and answers nothing.
            is_overtaken = requests[1:] and requests[0].is_auto_rerun and not requests[-1].is_auto_rerun
            self._answering |= not message.metadata.run.fragment_ids or (
                self._pending_scope == "fragment" and not is_overtaken
            )
        elif message.HasField("script_finished"):
            self._running = False
            if self._answering and message.script_finished != ForwardMsg.FINISHED_EARLY_FOR_RERUN:
                self._pending_scope = None


def wait_until_idle(page):
    """Wait until the server has answered every action, and the page has no stale element."""
    if not hasattr(page, "reruns") or not page.url.startswith("http"):
        return
    page.wait_for_function(_HAS_NO_STALE_ELEMENTS)
    while page.reruns.is_pending:
        wait_until(lambda: page.evaluate("1") and not page.reruns.is_pending, _TIMEOUT_MS / 1000)
        page.wait_for_function(_HAS_NO_STALE_ELEMENTS)


def expect(locator):
    """Return Playwright's assertions once the page is idle.

    They fail at once if `locator` also matches a stale element.
    """
    from playwright.sync_api import expect as expecting

    expecting.set_options(timeout=_TIMEOUT_MS)
    wait_until_idle(locator.page)
    return expecting(locator)


def wait_for_idle_page(locator):
    """Return `locator` once its page is idle. A stale element would receive the action, and then be discarded."""
    wait_until_idle(locator.page)
    return locator


def click_button(page, name):
    name_pattern = re.compile(rf"(^|\s){re.escape(name)}$")
    links = page.locator("[data-testid=stLinkButton]").get_by_role("link", name=name_pattern)
    wait_for_idle_page(page.get_by_role("button", name=name_pattern).or_(links)).click()


def click_segment(page, name):
    wait_for_idle_page(page.get_by_test_id("stButtonGroup").get_by_text(name, exact=True)).click()


def select_option(page, label, option):
    wait_for_idle_page(page.get_by_role("combobox", name=label)).click()
    page.get_by_role("option", name=option, exact=True).click()


def get_text_field(page, label):
    return page.get_by_role("textbox", name=label, exact=True)


def fill_text_field(page, label, text):
    wait_for_idle_page(get_text_field(page, label)).fill(text)
    get_text_field(page, label).blur()


def upload_files(page, files):
    wait_for_idle_page(page.locator("input[type=file]")).set_input_files(files)


def download_file(page, button):
    with page.expect_download() as download:
        click_button(page, button)
    return download.value.path()


def open_tab(page, name):
    wait_for_idle_page(page.get_by_test_id("stHeader").get_by_role("link", name=name, exact=True)).click()


def navigate_to(page, url):
    """Go to `url` as Forward would, which costs far less than loading Streamlit again."""
    if urlsplit(page.url).netloc != urlsplit(url).netloc:
        page.goto(url)
        return
    wait_until_idle(page)
    page.evaluate("url => { history.pushState({}, '', url); dispatchEvent(new PopStateEvent('popstate')); }", url)


def navigate_back(page):
    wait_until_idle(page)
    page.go_back()


def reload_page(page):
    wait_until_idle(page)
    page.reload()


def reopen_in_new_session(page, url=None):
    """Open `url`, or the current address, as a copied link: in a new session, but without loading Streamlit again."""
    wait_until_idle(page)
    url = url or page.url
    _start_new_session(page)
    navigate_to(page, url)


@contextmanager
def open_report(page, path):
    """Yield a second page that shows the report `path`, so that `page` keeps its scripts loaded."""
    requested_urls = []
    with close_after_checks(page.context.new_page()) as report_page:
        report_page.on("request", lambda request: request.url.startswith("http") and requested_urls.append(request.url))
        report_page.goto(path.as_uri())
        yield report_page
    assert not requested_urls


def draw_strokes(page, *strokes):
    """Draws on the Try page's pad, which is 280 pixels a side."""
    box = wait_for_idle_page(page.locator(".td-pad canvas")).bounding_box()
    for first, *other_points in strokes:
        page.mouse.move(box["x"] + first[0], box["y"] + first[1])
        page.mouse.down()
        for x, y in other_points:
            page.mouse.move(box["x"] + x, box["y"] + y, steps=3)
        page.mouse.up()


def draw_lasso(page, corners):
    """Draw a lasso on the map or a scatter plot. `corners` are fractions of its width and height, from the top left."""
    box = wait_for_idle_page(page.locator("canvas.td-map")).bounding_box()
    for index, (x, y) in enumerate(corners):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
        if not index:
            page.mouse.down()
    page.mouse.up()


def decode_image(data_uri):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(data_uri.split(",")[1]))))


def read_tile_pixels(tile):
    return decode_image(wait_for_idle_page(tile.locator("img")).get_attribute("src"))


def drag_to_zoom(chart, low, high, height=0):
    """Zooms a chart to this part of its x axis."""
    wait_for_idle_page(chart).scroll_into_view_if_needed()
    area, (first, last) = chart.locator(".nsewdrag").bounding_box(), chart.evaluate("chart => chart.layout.xaxis.range")
    left, right = (area["x"] + area["width"] * (x - first) / (last - first) for x in (low, high))
    mouse, top = chart.page.mouse, area["y"] + 30
    mouse.move(left, top)
    mouse.down()
    mouse.move(right, top + height, steps=4)
    mouse.up()
