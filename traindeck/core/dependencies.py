"""Checks for the libraries that `pyproject.toml` installs only on Python 3.14, because they have no later build."""

import json
import shlex
import sys
from importlib.util import find_spec

from traindeck.core.errors import UserError

FULLY_SUPPORTED_PYTHON = (3, 14)


def require_library(library: str, purpose: str, extra: str | None = None) -> None:
    """Raise `UserError` with an install command unless `library` is installed. Does not import it.

    `library` is the display name, whose lower case is the module name. `purpose` names the feature that needs it, and
    `extra` the optional dependency group that provides it.
    """
    if find_spec(library) or find_spec(library.lower()):
        return
    requirement = shlex.quote(_get_install_requirement(extra))
    if sys.version_info[:2] == FULLY_SUPPORTED_PYTHON:
        raise UserError(f"{purpose} needs {library}, which is not installed. Run: pip install {requirement}")
    actual, expected = ("{}.{}".format(*version) for version in (sys.version_info, FULLY_SUPPORTED_PYTHON))
    raise UserError(
        f"{purpose} needs {library}, which has no build for Python {actual}. Install Traindeck on Python {expected}:\n"
        f"pip install uv && uv tool install --python {expected} {requirement}"
    )


def _get_install_requirement(extra: str | None) -> str:
    """Return a requirement for the checkout, wheel or git URL that this copy was installed from (PEP 610).

    Traindeck is not on a package index, so its bare name must never be suggested.
    """
    from importlib.metadata import distribution

    extras = f"[{extra}]" if extra else ""
    origin = json.loads(distribution("traindeck").read_text("direct_url.json") or "{}")
    if "url" not in origin:
        return f"PATH_OF_CHECKOUT{extras}"
    scheme = f"{origin['vcs_info']['vcs']}+" if "vcs_info" in origin else ""
    return f"traindeck{extras} @ {scheme}{origin['url']}"
