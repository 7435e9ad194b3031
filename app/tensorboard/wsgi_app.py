"""Runs TensorBoard inside this process. It starts on its first request."""

import argparse
import re
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..internals import build_projector_plugin, disable_tensorflow_in_tensorboard
from .run_filter import to_experiment_path

URL_PREFIX = "/tensorboard"
_SAMPLES_PER_PLUGIN = "scalars=10000,images=1000,histograms=1000,text=1000,audio=100"


class TensorBoardApp:
    """A WSGI application that serves TensorBoard for `logdir`."""

    def __init__(self, logdir: Path) -> None:
        self._logdir, self._lock = logdir, threading.Lock()
        self._app: Any = None

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        if re.fullmatch(r"/only/[^/]+/index\.js", environ["PATH_INFO"]):
            # One address for the script, so that the browser's cache serves it for every selection of runs.
            start_response("308 Permanent Redirect", [("Location", f"{URL_PREFIX}/index.js?{environ['QUERY_STRING']}")])
            return []
        with self._lock:
            if self._app is None:
                self._app = _build_wsgi_app(self._logdir)
        # TensorBoard takes its prefix off the path itself.
        path_overrides = {"PATH_INFO": URL_PREFIX + to_experiment_path(environ["PATH_INFO"]), "SCRIPT_NAME": ""}
        response: Iterable[bytes] = self._app(environ | path_overrides, start_response)
        return response


def _build_wsgi_app(logdir: Path) -> Any:
    disable_tensorflow_in_tensorboard()
    from tensorboard import assets, default
    from tensorboard.backend import application

    from .data_provider import EventProvider

    projector = build_projector_plugin()
    plugins = (projector if plugin is projector.__base__ else plugin for plugin in default.get_plugins())
    loaders = list(map(application.make_plugin_loader, plugins))
    parser = argparse.ArgumentParser()
    for loader in loaders:
        loader.define_flags(parser)
    flags = parser.parse_args(
        [f"--logdir={logdir}", f"--path_prefix={URL_PREFIX}", f"--samples_per_plugin={_SAMPLES_PER_PLUGIN}"]
    )
    for loader in loaders:
        loader.fix_flags(flags)
    return application.TensorBoardWSGIApp(
        flags, loaders, EventProvider(logdir), assets.get_default_assets_zip_provider()
    )
