"""The Jinja environment of reports and pages. It escapes every value, so users' text stays text."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from traindeck.core import formatting
from traindeck.rendering.status import get_status_label

ASSETS = Path(__file__).parent / "assets"


def find_plotly_script() -> Path:
    """Return the path of plotly.min.js, without importing the plotly package."""
    spec = find_spec("plotly")
    assert spec and spec.origin
    return Path(spec.origin).parent / "package_data" / "plotly.min.js"


@cache
def get_environment(*directories: Path) -> Environment:
    """Return the environment that loads templates from `directories`, and then from this package's assets."""
    loader = FileSystemLoader([*directories, ASSETS])
    environment = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    filters: dict[str, Any] = {
        "percent": formatting.format_percent,
        "number": formatting.format_number,
        "duration": formatting.format_duration,
    }
    environment.filters |= filters | {"commas": "{:,}".format, "status_label": get_status_label}
    return environment
