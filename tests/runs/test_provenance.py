"""What made a run, from a real git checkout."""

import subprocess
import sys
from importlib.metadata import version

import pytest

import traindeck
from traindeck.rendering.source import build_source_comparison
from traindeck.runs import editing
from traindeck.runs.overview import list_runs
from traindeck.runs.provenance import read_changes, read_provenance, record_provenance

SCRIPT = "import traindeck\ntraindeck.start_run('run', {'db_password': 'correct horse'}).finish()\n"


def run_git(directory, *words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    return subprocess.run(["git", *identity, *words], cwd=directory, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def checkout(tmp_path):
    (directory := tmp_path / "code" / "conf").mkdir(parents=True)
    for name, text in {"train.py": SCRIPT, "model.py": "depth = 2\n", ".env": "", "conf/.env.local": ""}.items():
        (directory.parent / name).write_text(text)
    run_git(directory.parent, "init", "--initial-branch", "trunk")
    run_git(directory.parent, "add", "--force", ".")
    run_git(directory.parent, "commit", "--message", "Begin")
    return directory.parent


@pytest.fixture
def record_run(tmp_path):
    def record(code, name="run"):
        (run := traindeck.start_run(name, logdir=tmp_path / "logs")).finish()
        record_provenance(run.run_directory, code)
        return run.run_directory

    return record


def test_a_script_records_its_own_checkout_wherever_it_is_run_from(checkout, tmp_path):
    (checkout / "model.py").write_text("depth = 3  # correct horse\n")
    for name in (".env", "conf/.env.local", "untracked.py"):
        (checkout / name).write_text("PRIVATE=1\n")
    subprocess.run([sys.executable, checkout / "train.py", "--api-key", "abc123xyz"], cwd=tmp_path, check=True)
    run = traindeck.open_run("run", tmp_path / "logs")
    assert run.source == {"commit": run_git(checkout, "rev-parse", "HEAD").strip(), "branch": "trunk", "dirty": True}
    assert run.packages["numpy"] == version("numpy")
    assert "-depth = 2\n+depth = 3  # [hidden]\n" in run.changes() and "PRIVATE" not in run.changes()
    traindeck.report(run, output=tmp_path / "report.html", logdir=tmp_path / "logs")
    report = (tmp_path / "report.html").read_text("utf-8")
    assert run.source["commit"] in report and "--api-key" in report
    assert "depth = 3" not in report and "abc123xyz" not in report


@pytest.mark.parametrize(
    "line",
    [
        'API_KEY = "s3cr3t-value"',
        "password: str = 's3cr3t-value'",
        "db_password = s3cr3t-value",
        'os.environ["HF_TOKEN"] = "s3cr3t-value"',
        'os.environ.setdefault("WANDB_API_KEY", "s3cr3t-value")',
        'parser.add_argument("--api-key", default="s3cr3t-value")',
        'token: str | None = "s3cr3t-value"',
        'parser.add_argument("--token", type=str, default="s3cr3t-value")',
        'wandb.login(key="s3cr3t-value")',
        r'"api_key = \"s3cr3t-value\"\n",',
        "  token: s3cr3t-value",
        'URL = "postgres://me:s3cr3t-value@host/db"',
        "hf_s3cr3t" + "a" * 30,
        "s3cr3t" + "A" * 58,
    ],
)
def test_a_secret_is_masked_where_it_is_added_and_where_it_is_removed(checkout, record_run, line):
    (checkout / "model.py").write_text(f"{line}\n")
    added = read_changes(record_run(checkout))
    run_git(checkout, "commit", "--all", "--message", "Oops")
    (checkout / "model.py").write_text("")
    for patch in (added, read_changes(record_run(checkout))):
        assert "[hidden]" in patch and "s3cr3t" not in patch


def test_patch_is_private_follows_a_moved_run_and_is_purged_with_it(checkout, record_run, tmp_path, monkeypatch):
    def find_copies(directory):
        return [file for file in directory.rglob("*") if file.is_file() and b"unnamed-secret" in file.read_bytes()]

    monkeypatch.setenv("TRAINDECK_CACHE", str(tmp_path / "private"))
    (checkout / "model.py").write_text("connect('unnamed-secret')\n")
    record_run(checkout)
    logdir = (tmp_path / "logs").rename(tmp_path / "moved")
    assert find_copies(logdir) == []
    assert [file.stat().st_mode & 0o777 for file in find_copies(tmp_path / "private")] == [0o600]
    assert "unnamed-secret" in traindeck.open_run("run", logdir).changes()
    editing.purge_run(logdir, *list_runs(logdir))
    assert find_copies(tmp_path / "private") == []


def test_patch_inside_a_format_2_run_is_read(record_run, tmp_path):
    directory = record_run(tmp_path)
    (directory.path / "changes.patch").write_text("+depth = 3\n")
    assert read_changes(directory) == "+depth = 3\n"


def test_changes_without_secrets_can_be_applied_again(checkout, record_run):
    code = 'depth = 2\n\tmax_tokens = 512\ntokenizer = "bert"\ntoken = read(file)\n'
    (checkout / "model.py").write_text(code)
    directory = record_run(checkout / "conf")
    run_git(checkout, "restore", ".")
    (checkout / "changes.patch").write_text(read_changes(directory))
    run_git(checkout, "apply", "changes.patch")
    assert (checkout / "model.py").read_text() == code


def test_there_is_no_commit_outside_a_checkout_and_no_branch_on_a_detached_head(checkout, record_run, tmp_path):
    assert read_provenance(record_run(tmp_path)).checkout is None
    run_git(checkout, "switch", "--detach")
    (checkout / "untracked.py").touch()
    detached = read_provenance(record_run(checkout)).checkout
    assert (detached.branch, detached.dirty) == (None, False)


def test_a_comparison_has_only_what_differs(checkout, record_run, tmp_path, monkeypatch):
    first = run_git(checkout, "rev-parse", "HEAD").strip()
    record_run(checkout, "a")
    run_git(checkout, "commit", "--allow-empty", "--message", "More")
    (tmp_path / "site" / "Some_Lib-2.1.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    record_run(checkout, "b")
    second = run_git(checkout, "rev-parse", "HEAD").strip()
    rows = build_source_comparison(list_runs(tmp_path / "logs")[::-1]).rows
    assert rows == [["commit", first, second], ["some-lib", "not installed", "2.1"]]
    assert traindeck.compare("a", "b", logdir=tmp_path / "logs")["source"] == {"commit": [first, second]}
