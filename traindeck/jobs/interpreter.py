"""Finds the Python interpreter of a user's command, which may be in another environment than Traindeck."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_PYTHON = re.compile(r"python[\d.]*(\.exe)?", re.IGNORECASE)


def inspect_interpreter(program: str, working_directory: Path, environment: Mapping[str, str]) -> list[str]:
    """Return the version and then the `sys.path` of the Python that runs `program`, or [] if it is not Python."""
    with suppress(OSError, subprocess.SubprocessError):
        path = shutil.which(
            working_directory / program if Path(program).name != program else program, path=environment.get("PATH")
        )
        python = str(path or "")
        if not _PYTHON.fullmatch(Path(python).name):
            with Path(python).open("rb") as file:
                first_line = os.fsdecode(file.readline(500))
            python = first_line[2:].strip().removeprefix("/usr/bin/env ") if first_line.startswith("#!") else ""
        if _PYTHON.fullmatch(Path(python).name):
            code = "import sys; print('\\n'.join([sys.version.split()[0]] + sys.path[1:]))"
            result = subprocess.run(
                [python, "-c", code],
                cwd=working_directory,
                env=environment,
                capture_output=True,
                timeout=10,
                check=True,
            )
            return os.fsdecode(result.stdout).splitlines()
    return []
