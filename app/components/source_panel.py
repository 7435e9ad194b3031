"""Shows a run's command, commit, packages and uncommitted changes, and how those differ between runs."""

import re
from collections.abc import Sequence

import streamlit as st
from traindeck.core.formatting import format_count
from traindeck.rendering.source import build_source_comparison, build_source_table
from traindeck.rendering.tables import Table
from traindeck.runs.provenance import read_changes, split_patch_by_file
from traindeck.runs.run_snapshot import RunSnapshot, get_distinct_names

from . import downloads
from .elements import show, show_notice

_MAX_FILES = 30


def _read_patch(run: RunSnapshot) -> str:
    return "" if run.is_external else read_changes(run.directory)


def _show_missing_patch_notice(run: RunSnapshot, patch: str) -> None:
    if (checkout := run.read_source().checkout) and checkout.dirty and not patch:
        show_notice(
            f"The uncommitted changes of '{run.name}' are not shown. They are only in files such as .env, "
            "or before the first commit, or the run is another account's."
        )


def show_source_panel(run: RunSnapshot) -> None:
    source, patch, (left, right) = run.read_source(), _read_patch(run), st.columns((2, 3), gap="large")
    with left:
        show("facts_table", build_source_table(run))
        if source.packages:
            with st.expander(format_count(len(source.packages), "package")):
                show("short_table", Table(["package", "version"], [list(pair) for pair in source.packages.items()]))
    with right:
        _show_missing_patch_notice(run, patch)
        if files := split_patch_by_file(patch):
            show(
                "patch_columns", [(name, [body]) for name, body in files.items()][:_MAX_FILES], ["Uncommitted changes"]
            )
            downloads.show_download_button(
                f"Patch of {format_count(len(files), 'file')}", "changes.patch", lambda: patch
            )
        elif source.checkout is None:
            show_notice("Its code was not in a git checkout, so it has no commit. Run `git init` there, and commit.")
        elif not source.checkout.dirty:
            show_notice("No tracked file differed from the commit.")


def show_source_comparison(runs: Sequence[RunSnapshot]) -> None:
    checkouts = [run.read_source().checkout for run in runs]
    table, patches = build_source_comparison(runs), [_read_patch(run) for run in runs]
    changes_by_run = [split_patch_by_file(patch) for patch in patches]
    names = sorted({name for files in changes_by_run for name in files})
    differing = [
        (name, bodies) for name in names if len({*(bodies := [files.get(name, "") for files in changes_by_run])}) > 1
    ]
    if table.rows:
        show("facts_table", table)
    commits = [
        checkout.commit
        for checkout in checkouts[:2]
        if checkout and re.fullmatch(r"[0-9a-f]{40,}", checkout.commit or "")
    ]
    if len(set(commits)) == 2:
        st.code(f"git diff {commits[0]:.12} {commits[1]:.12}  # what was committed between the first two", "bash")
    for run, patch in zip(runs, patches, strict=True):
        _show_missing_patch_notice(run, patch)
    if differing:
        show("patch_columns", differing[:_MAX_FILES], [f"Uncommitted in {name}" for name in get_distinct_names(runs)])
    if differing[_MAX_FILES:]:
        show_notice(f"These are {_MAX_FILES} of {len(differing):,} files. Each run's own page has its whole patch.")
    if table.rows or differing:
        show("muted_text", "Everything else that was recorded is the same.")
    else:
        show_notice(
            "They have the same command, commit, uncommitted changes and packages."
            if all(checkouts)
            else "Nothing that was recorded differs. The code is recorded only where it is in a git checkout."
        )
