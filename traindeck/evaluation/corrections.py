"""Reports which of a log directory's corrections a run has used, has not used, or no longer matches."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from traindeck.core.errors import UserError
from traindeck.core.formatting import format_count
from traindeck.datasets.corrections import count_unused, match_corrections, parse_corrections
from traindeck.datasets.info import SplitInfo
from traindeck.runs import marks
from traindeck.runs.dataset_registry import apply_registered_ids
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.targets.target import Target

if TYPE_CHECKING:
    from traindeck.sweeps.plan import SweepPlan

CORRECTIONS_ADVICE = "To train with them, set corrections=true."


def count_unused_corrections(run: RunSnapshot, split: str | None = None) -> int:
    """Return how many corrections would change the run's data, or only its `split`. Only a recipe can use them."""
    if run.record.kind != "recipe" or not run.record.data or not (corrections := marks.read_corrections(run.logdir)):
        return 0
    return count_unused(run.load_dataset(), corrections, split)


def count_lapsed_marks(run: RunSnapshot) -> int:
    """Return how many marks were made on the run's source, but match none of its examples.

    A source under another name counts as the same if any of its marks match.
    """
    data, stored_marks = run.record.data, marks.read_marks(run.logdir).values()
    if not data or run.record.kind != "recipe" or not stored_marks:
        return 0
    sources = {
        correction: mark.source
        for mark in stored_marks
        if _is_valid_label(data.target, mark.label) and (correction := mark.to_correction())
    }
    matches = [
        match for name in data.splits for match in match_corrections(run.load_dataset(), name, list(sources)).values()
    ]
    if run.directory.corrections_file.exists():  # the examples that it dropped are in none of its splits
        matches += parse_corrections(run.directory.corrections_file.read_bytes())
    matched_keys = {(match.id, match.label) for match in matches}
    is_matched = {correction: (correction.id, correction.label) in matched_keys for correction in sources}
    own_sources = {data.source, *(source for correction, source in sources.items() if is_matched[correction])}
    return sum(source in own_sources and not is_matched[correction] for correction, source in sources.items())


def _is_valid_label(target: Target, text: str) -> bool:
    try:
        return target.format_label(target.parse_label(text)) == text
    except UserError:
        return False


def describe_lapsed_marks(run: RunSnapshot) -> str:
    if not (count := count_lapsed_marks(run)):
        return ""
    return f"Marks that no longer match an example, because it or its label changed or is gone: {count:,}."


def describe_unused_corrections(run: RunSnapshot) -> str:
    return _describe_correction_count(count_unused_corrections(run), "this run does not use")


def _describe_correction_count(count: int, predicate: str) -> str:
    return f"The data has {format_count(count, 'correction')} that {predicate}." if count else ""


def get_launch_messages(run: RunSnapshot, *, only_warnings: bool = False) -> list[str]:
    """Return the messages about corrections and lapsed marks to print when `run` is launched."""
    lapsed = [line] if (line := describe_lapsed_marks(run)) else []
    if not run.record.config.get("corrections") or not run.record.data:
        return [f"{line} {CORRECTIONS_ADVICE}", *lapsed] if (line := describe_unused_corrections(run)) else lapsed
    if changes_text := describe_applied_corrections(run.record.data.splits.values()):
        return lapsed if only_warnings else [f"With corrections: {changes_text}.", *lapsed]
    return ["No mark corrects this data, so it is used as it is.", *lapsed]


def get_sweep_messages(logdir: Path, plan: SweepPlan) -> list[str]:
    corrections = [] if plan.uses_corrections or plan.script else marks.read_corrections(logdir)
    if not corrections:
        return []
    dataset = apply_registered_ids(logdir, plan.load_first_dataset(), plan.get_first_recipe().settings)
    line = _describe_correction_count(count_unused(dataset, corrections), "this sweep does not use")
    return [f"{line} {CORRECTIONS_ADVICE}"] if line else []


def describe_applied_corrections(splits: Iterable[SplitInfo], noun: str = "example") -> str:
    """Return text such as "3 examples relabelled and 1 example dropped", or an empty string."""
    relabeled, dropped = map(
        sum, zip(*((split_info.relabelled, split_info.dropped) for split_info in splits), strict=True)
    )
    parts = {"relabelled": relabeled, "dropped": dropped}
    return " and ".join(f"{format_count(count, noun)} {verb}" for verb, count in parts.items() if count)
