"""Tables of a run's command, commit and packages. Uncommitted changes are left out, so that reports never have them."""

from collections.abc import Sequence

from traindeck.rendering.tables import Table, format_commit
from traindeck.runs.run_snapshot import RunSnapshot, get_distinct_names
from traindeck.statistics.model_comparison import find_differing_keys


def build_source_table(run: RunSnapshot) -> Table:
    return Table(["source", ""], [[key, fact] for key, fact in _get_source_facts(run).items() if fact])


def _get_source_facts(run: RunSnapshot) -> dict[str, str]:
    source = run.read_source()
    return {
        "command": run.format_command_line(),
        "commit": format_commit(source.checkout, 40),
        "branch": (source.checkout and source.checkout.branch) or "",
        "python": source.python or "",
    }


def build_source_comparison(runs: Sequence[RunSnapshot]) -> Table:
    """Return the facts and packages in which `runs` differ. Packages count only for runs that recorded theirs."""
    facts, packages = [_get_source_facts(run) for run in runs], [run.read_source().packages for run in runs]
    rows = [[key, *(run_values[key] for run_values in facts)] for key in find_differing_keys(facts)]
    rows += [
        [name, *(run_values.get(name, "not installed" if run_values else "") for run_values in packages)]
        for name in sorted(find_differing_keys([run_values for run_values in packages if run_values]))
    ]
    return Table(["", *get_distinct_names(runs)], rows)
