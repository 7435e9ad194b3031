"""Every use of Streamlit's and TensorBoard's private APIs. Their versions are pinned for these."""

import sys
import threading
from functools import lru_cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any


def disable_tensorflow_in_tensorboard() -> None:
    """Register the module whose presence stops TensorBoard from importing TensorFlow (3 s and 500 MB)."""
    sys.modules["tensorboard.compat.notf"] = ModuleType("notf")


def configure_streamlit(options: dict[str, Any]) -> None:
    """Apply `options` as flags of `streamlit run`, which override the user's config. `st.App` takes no options."""
    from streamlit.web.bootstrap import load_config_options

    load_config_options(options)


def is_history_navigation() -> bool:
    """Return whether this rerun was caused by the browser's Back or Forward."""
    from streamlit.runtime.scriptrunner import get_script_run_ctx

    context = get_script_run_ctx()
    return bool(context and context.is_history_navigation)


def build_projector_plugin() -> Any:
    """Return a subclass of TensorBoard's Projector plugin that serves only the runs of each request's experiment.

    The original serves every run, reads its files again only when the list of runs changes, and reads checkpoints
    only with TensorFlow in its own process.
    """
    from tensorboard import plugin_util
    from tensorboard.plugins.projector.projector_plugin import LRUCache, ProjectorPlugin

    from .tensorboard import projector

    class ExperimentProjector(ProjectorPlugin):  # type: ignore[misc]
        def __init__(self, context: Any, experiment_id: str) -> None:
            super().__init__(context)
            self._experiment_id, self._lock = experiment_id, threading.Lock()
            self._signatures: object = None

        def _update_configs(self) -> None:
            with self._lock:
                directories = self.data_provider.list_embedding_directories(self._experiment_id)
                signatures = {name: projector.get_signature(path) for name, path in directories.items()}
                if signatures == self._signatures:
                    return
                configs = {name: projector.read_config(path, Path(self.logdir)) for name, path in directories.items()}
                self._configs = {name: pair[0] for name, pair in configs.items() if pair}
                self.config_fpaths = {name: str(pair[1]) for name, pair in configs.items() if pair}
                self.tensor_cache = LRUCache(1)
                self._augment_configs_with_checkpoint_info()
                self._signatures = signatures

        def _get_reader_for_run(self, run: str) -> Any:
            prefix = self._configs[run].model_checkpoint_path
            return projector.CheckpointReader(prefix) if prefix else None

    class Projector(ProjectorPlugin):  # type: ignore[misc]
        def __init__(self, context: Any) -> None:
            super().__init__(context)
            self._get_apps = lru_cache(maxsize=4)(lambda id_: ExperimentProjector(context, id_).get_plugin_apps())

        def get_plugin_apps(self) -> dict[str, Any]:
            return {route: partial(self._dispatch_request, route) for route in super().get_plugin_apps()}

        def _dispatch_request(self, route: str, environ: dict[str, Any], start_response: Any) -> Any:
            return self._get_apps(plugin_util.experiment_id(environ))[route](environ, start_response)

        def is_active(self) -> bool:
            return False  # the data provider's list_plugins decides, for each experiment

    return Projector
