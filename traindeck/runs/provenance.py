"""What produced a run: its command, git commit, uncommitted changes and installed packages.

Git runs only to record them, in the directory of the user's own command. Reading a run never runs it.
"""

import os
import re
import subprocess
import sys
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from typing import Any

from pydantic import ValidationError

from traindeck.core.cache import ensure_private_parent, get_cache_path
from traindeck.core.files import remove_path, write_atomic
from traindeck.core.frozen_model import FrozenModel
from traindeck.core.redaction import HIDDEN, hide_known_secrets, redact_code, redact_secrets
from traindeck.runs.migrations.patch_file import get_format_2_patch_file
from traindeck.runs.run_directory import RunDirectory

GIT_TIMEOUT_SECONDS = 10
_MAX_FILE_PATCH_LENGTH = 200_000
_MAX_PATCH_LENGTH = 2_000_000
_SECRET_FILE_PATTERNS = (
    *(".env*", "*.env", ".netrc", ".npmrc", ".pypirc", ".pgpass", ".htpasswd", "kaggle.json", "*.tfvars", "id_rsa*"),
    *("id_ecdsa*", "id_ed25519*", "*.pem", "*.key", "*.p12", "*secret*", "*credential*", "*secret*/**", ".env/**"),
)
"""Files that are made to hold secrets. Their changes are not recorded at all."""


class Checkout(FrozenModel):
    commit: str | None
    """None before the first commit."""
    branch: str | None
    dirty: bool
    """Whether any tracked file differs from the commit."""


class Provenance(FrozenModel):
    """`source.json`."""

    command: tuple[str, ...] = ()
    checkout: Checkout | None = None
    python: str | None = None
    packages: dict[str, str] = {}
    patch_id: str | None = None
    """Identifies the patch of uncommitted changes in the private directory of the account that started the run."""

    def to_comparable_dict(self) -> dict[str, Any]:
        checkout = dict(self.checkout) if self.checkout else dict.fromkeys(Checkout.model_fields)
        return checkout | {"command": list(self.command), "python": self.python}


def read_provenance(run_directory: RunDirectory) -> Provenance:
    try:
        return Provenance.model_validate_json(run_directory.source_file.read_bytes())
    except OSError, ValidationError:
        return Provenance()


def save_provenance(run_directory: RunDirectory, provenance: Provenance, patch: str) -> None:
    """Save `source` in the run, and `patch` in the user's private directory, in place of any earlier ones.

    Redaction cannot recognise every secret in code, and log directories are shared, so the patch never enters one.
    """
    remove_changes(run_directory)
    patch_id = token_hex(16) if patch else None
    if patch_id:
        write_atomic(ensure_private_parent(_get_patch_file(patch_id)), patch, durable=False, private=True)
    write_atomic(
        run_directory.source_file,
        provenance.model_copy(update={"patch_id": patch_id}).model_dump_json(indent=1),
        durable=False,
    )


def read_changes(run_directory: RunDirectory) -> str:
    """Return the patch of uncommitted changes. It is empty except for the account that started the run."""
    patch_file = _find_patch_file(run_directory)
    with suppress(OSError):
        return "" if patch_file.is_symlink() else patch_file.read_text(encoding="utf-8", errors="replace")
    return ""


def remove_changes(run_directory: RunDirectory) -> None:
    remove_path(_find_patch_file(run_directory))


def _find_patch_file(run_directory: RunDirectory) -> Path:
    patch_id = read_provenance(run_directory).patch_id
    return _get_patch_file(patch_id) if patch_id else get_format_2_patch_file(run_directory.path)


def _get_patch_file(patch_id: str) -> Path:
    return get_cache_path("patches", patch_id)


def split_patch_by_file(patch: str) -> dict[str, str]:
    """Return each file's part of `patch`, without its header, by path."""
    pieces = re.split(r"^diff --git \"?a/(.*?)\"? \"?b/.*\n", patch, flags=re.MULTILINE)
    bodies = (re.sub(r"\A(?:(?:index|---|\+\+\+) .*\n)+", "", body) for body in pieces[2::2])
    return dict(zip(pieces[1::2], bodies, strict=True))


def find_code_directory(command: Sequence[str], working_directory: Path) -> Path:
    """Return the directory of the command's script, or `working_directory` if it has none or it is an installed one."""
    script = next((working_directory / argument for argument in command if argument.endswith((".py", ".sh"))), None)
    is_user_script = script and os.path.isfile(script) and not {"site-packages", "dist-packages"} & set(script.parts)  # noqa: PTH113 (unlike Path's, it takes an overlong name)
    return script.parent if script and is_user_script else working_directory


def record_provenance(
    run_directory: RunDirectory,
    code_directory: Path,
    command: Sequence[str] = (),
    *,
    python: Sequence[str] | None = None,
    secrets: Collection[str] = (),
) -> None:
    """Save the run's command, git state and packages, with secrets hidden.

    `python` is the version and then the `sys.path` of the interpreter that runs the code; by default, of this one.
    """
    python = [sys.version.split()[0], *sys.path] if python is None else python
    known_secrets = set(secrets)
    argv = [
        hide_known_secrets(redact_code(argument), known_secrets)
        for argument in redact_secrets([_escape_invalid_unicode(argument) for argument in command], known_secrets)
    ]
    checkout = _read_checkout(code_directory)
    patch = (
        _read_redacted_patch(code_directory, known_secrets) if checkout and checkout.commit and checkout.dirty else ""
    )
    provenance = Provenance(
        command=tuple(argv), checkout=checkout, python=next(iter(python), None), packages=_list_packages(python[1:])
    )
    save_provenance(run_directory, provenance, patch)


def _escape_invalid_unicode(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _list_packages(path: Iterable[str]) -> dict[str, str]:
    """Read package versions from metadata directory names. `importlib.metadata` would take half a second."""
    versions: dict[str, str] = {}
    for directory in path:
        with suppress(OSError):
            for entry in Path(directory).iterdir():
                if match := re.fullmatch(r"([\w.]+)-([^-]+)(?:-py[\d.]+)?\.(?:dist|egg)-info", entry.name):
                    versions.setdefault(re.sub(r"[_.]+", "-", match[1]).lower(), match[2])
    return dict(sorted(versions.items()))


def _run_git(directory: Path, *arguments: str) -> str | None:
    """Return git's output, or None outside a checkout or without git. It takes no lock that could block the user."""
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            ["git", "--no-optional-locks", "-c", "core.quotePath=false", *arguments],
            cwd=directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=GIT_TIMEOUT_SECONDS,
            check=True,
        ).stdout.decode(errors="replace")
    return None


def _read_checkout(directory: Path) -> Checkout | None:
    status = _run_git(directory, "status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--untracked-files=no")
    if status is None:
        return None
    heads = dict(re.findall(r"^# branch\.(oid|head) (?!\(initial\)$|\(detached\)$)(.+)$", status, re.MULTILINE))
    dirty = any(not line.startswith("#") for line in status.splitlines())
    return Checkout(commit=heads.get("oid"), branch=heads.get("head"), dirty=dirty)


def _read_redacted_patch(directory: Path, secrets: set[str]) -> str:
    exclusions = [f":(top,exclude,icase,glob)**/{pattern}" for pattern in _SECRET_FILE_PATTERNS]
    patch = _run_git(directory, "diff-index", "--patch", "HEAD", "--", ":/", *exclusions) or ""
    parts, remaining_length = [], _MAX_PATCH_LENGTH
    for part in re.split(r"^(?=diff --git )", patch, flags=re.MULTILINE):
        fits = len(part) <= min(remaining_length, _MAX_FILE_PATCH_LENGTH)
        parts.append(part if fits else part.partition("\n")[0] + "\nThese changes are too large to keep.\n")
        remaining_length -= len(parts[-1])
    # A line's + or - is set apart, or it would be read as a part of the first word.
    spaced = re.sub(r"^[-+]", "\\g<0>\t", "".join(parts), flags=re.MULTILINE)
    # A hunk may hold the middle of a private key, without the lines that say what it is.
    spaced = re.sub(r"(?<=\s)[A-Za-z0-9+/=]{64,76}(?=\r?$)", HIDDEN, spaced, flags=re.MULTILINE)
    return re.sub(r"^([-+])\t", r"\1", hide_known_secrets(redact_code(spaced), secrets), flags=re.MULTILINE)
