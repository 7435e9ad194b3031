"""Single-use permissions to execute the user's own code.

A log directory may be untrusted, so nothing in it can make Traindeck execute code. The command that names the code
stores a grant in the user's private cache directory, with the environment to run it in, and the runner consumes it.
"""

import json
import os
import shlex
from pathlib import Path

from traindeck.core.cache import ensure_private_parent, get_cache_path
from traindeck.core.errors import UserError
from traindeck.core.files import write_atomic
from traindeck.recipes.settings import is_custom_model
from traindeck.runs.record import RunRecord
from traindeck.runs.run_directory import RunDirectory


def needs_user_code(record: RunRecord) -> bool:
    return record.kind == "command" or (record.kind == "recipe" and is_custom_model(record.config.get("model")))


def make_untrusted_code_error(run_directory: RunDirectory, command_name: str, *arguments: str) -> UserError:
    command = shlex.join(["traindeck", command_name, str(run_directory.path), *arguments, "--trust-code"])
    return UserError(f"This needs code that is stored with the run. If you trust that code, type: {command}")


def _get_grant_file(run_directory: RunDirectory) -> Path:
    return get_cache_path("permits", str(run_directory.path))


def grant_execution(run_directory: RunDirectory) -> None:
    write_atomic(ensure_private_parent(_get_grant_file(run_directory)), json.dumps(dict(os.environ)), durable=False)


def revoke_grant(run_directory: RunDirectory) -> None:
    _get_grant_file(run_directory).unlink(missing_ok=True)


def consume_grant(run_directory: RunDirectory) -> dict[str, str]:
    """Remove the run's grant, and return the environment of the process that gave it.

    Raises `UserError` without one.
    """
    try:
        environment = dict(json.loads(_get_grant_file(run_directory).read_bytes()))
    except FileNotFoundError:
        raise make_untrusted_code_error(run_directory, "resume") from None
    revoke_grant(run_directory)
    return environment
