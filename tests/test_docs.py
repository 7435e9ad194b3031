"""The manual's examples run as written, and its references are current."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from samples import ROOT, run_cli

from traindeck.cli import build_app
from traindeck.evaluation.findings import collect_findings
from traindeck.jobs import standby
from traindeck.recipes.recipe import load_built_in_recipes
from traindeck.runs.logdir import find_runs

FAILURES = {"diverged", "not_learning", "commonest_class"}
DOCS = ROOT / "docs"
EXAMPLE = re.compile(r"^```(bash|python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def _shared_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("manual")


@pytest.fixture
def working_directory(_shared_directory):
    """Empty, but with the same path for each page, so that one trainer serves them all."""
    shutil.rmtree(_shared_directory)
    _shared_directory.mkdir()
    standby.start_standby_runner(_shared_directory / "logs")
    return _shared_directory


def run_program(argv, working_directory):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(argv, cwd=working_directory, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, argv[-1] + result.stderr


def run_shell_line(line, working_directory):
    """Run a plain `traindeck` command in this process, which has its imports, and any other line in bash."""
    if line.startswith("traindeck ") and not re.search(r"[<>|&;$*`]| -- ", line):
        run_cli(*shlex.split(line, comments=True)[1:], cwd=working_directory)
    else:
        run_program(["bash", "-ec", line], working_directory)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [page.name for page in sorted(DOCS.glob("*.md")) if EXAMPLE.search(page.read_text("utf-8"))]
)
def test_page_examples_run_in_order_and_train_successfully(name, working_directory):
    """An example that starts with a file's name is saved as that file."""
    shutil.copy(DOCS / "penguins.csv", working_directory)
    for language, code in EXAMPLE.findall((DOCS / name).read_text("utf-8")):
        if file := re.match(r"# (\w+\.\w+)\n", code):
            (working_directory / file[1]).write_text(code)
        elif language == "python":
            run_program([sys.executable, "-c", code], working_directory)
        else:
            for line in code.replace("\\\n", "").splitlines():
                run_shell_line(line, working_directory)
    runs = find_runs(working_directory / "logs")
    assert runs
    for run in runs:
        assert run.status == "finished" or (run.name, run.status) == ("next", "stopped"), run.name
        assert not {finding.kind for finding in collect_findings(run, run.read_events())} & FAILURES, run.name
        if run.status != "stopped" and run.record.data:
            metrics = run.selection_metrics
            assert (metrics.accuracy or metrics.r2 or metrics.f1) > 0.65, run.name


def test_references_list_every_setting_command_and_recipe():
    assert (DOCS / "settings.md").read_text("utf-8") == runpy.run_path(DOCS / "regenerate.py")[
        "format_settings_reference"
    ]()
    commands = [name for name in build_app() if not name.startswith("-")]
    assert all(re.search(f"`{name}[ `]", (DOCS / "commands.md").read_text("utf-8")) for name in commands)
    assert all(f"| `{name}` |" in (DOCS / "recipes.md").read_text("utf-8") for name in load_built_in_recipes())


def test_every_relative_link_exists():
    for page in [ROOT / "README.md", *DOCS.glob("*.md")]:
        for target in re.findall(r"\]\((?!https://)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
