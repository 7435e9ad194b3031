"""`./run` picks its interpreter through uv. A stand-in records the calls; `.ci/run` starts with the real one."""

import os
import shutil
import subprocess

import pytest
from samples import ROOT

_FAKE_UV = """#!/bin/sh
echo "$@" >>"$(dirname "$0")/calls"
[ "$1" = venv ] && exit {venv_exit_code}
exit 1
"""


def run_script(checkout, venv_exit_code):
    """Run a copy of the script, and return its result and the arguments of its calls of uv."""
    for name in ("run", ".python-version", "pyproject.toml"):
        shutil.copy(ROOT / name, checkout)
    (uv := checkout / "uv").write_text(_FAKE_UV.format(venv_exit_code=venv_exit_code))
    uv.chmod(0o755)
    environment = os.environ | {"PATH": f"{checkout}:/usr/bin:/bin"}
    result = subprocess.run([checkout / "run", "--version"], env=environment, capture_output=True, text=True)
    return result, (checkout / "calls").read_text().splitlines()


@pytest.mark.parametrize(("version", "is_replaced"), [("3.11.7", True), ("3.15.1", True), ("3.14.2", False)])
def test_an_environment_of_another_python_version_is_replaced(tmp_path, version, is_replaced):
    (python := tmp_path / ".venv/bin/python").parent.mkdir(parents=True)
    python.write_text(f"#!/bin/sh\necho Python {version}\n")
    python.chmod(0o755)
    calls = run_script(tmp_path, venv_exit_code=0)[1]
    assert calls[0].startswith("venv --quiet --clear --python 3.14 ") == is_replaced
    assert calls[-1].startswith("pip install")


def test_a_missing_python_gets_one_sentence_on_how_to_install_it(tmp_path):
    result = run_script(tmp_path, venv_exit_code=2)[0]
    assert result.returncode == 2
    assert result.stderr.splitlines()[-1].startswith("Python 3.14 was neither found nor downloaded: install it from")
