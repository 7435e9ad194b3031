import subprocess
import sys

import pytest

EVERYTHING_IN = """
import importlib, pkgutil
package = importlib.import_module({!r})
for found in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
    if not found.name.endswith(("__main__", "cluster")):
        importlib.import_module(found.name)
"""


def list_imported_modules(code):
    listing = subprocess.run(
        [sys.executable, "-Pc", f"{code}\nimport sys; print(*sys.modules)"], capture_output=True, text=True
    )
    assert listing.returncode == 0, listing.stderr
    return set(listing.stdout.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "banned"),
    [
        ("traindeck", {"tensorflow", "keras", "streamlit", "traindeck.app", "traindeck.trainers"}),
        ("traindeck.app", {"tensorflow", "keras", "traindeck.trainers"}),
        ("traindeck.trainers", {"streamlit", "traindeck.app"}),
    ],
)
def test_package_imports_no_banned_library(package, banned):
    assert not list_imported_modules(EVERYTHING_IN.format(package)) & banned


@pytest.mark.parametrize("code", ["import traindeck", "import traindeck.cli"])
def test_importing_loads_no_large_library(code):
    assert not list_imported_modules(code) & {"numpy", "pandas", "pydantic", "tensorflow", "streamlit", "PIL"}
