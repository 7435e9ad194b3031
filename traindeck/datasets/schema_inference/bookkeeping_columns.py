"""Finds the columns that a labeling or survey tool adds to its export. New examples will not have them."""

from collections.abc import Iterable
from typing import NamedTuple

from traindeck.io.tables.names import normalize_name


class _Export(NamedTuple):
    tool: str
    distinctive: str
    """Names of which any two identify the tool."""
    generic: str = ""
    """Names that are bookkeeping only in this tool's export."""


_EXPORTS = (
    _Export("Label Studio", "annotator annotation_id lead_time", "created_at updated_at agreement reviewer"),
    _Export("Prodigy", "_input_hash _task_hash _session_id _view_id _annotator_id _timestamp"),
    _Export("CrowdFlower", "_unit_id _golden _unit_state _trusted_judgments _last_judgment_at _worker_id _trust"),
    _Export(
        "Mechanical Turk",
        "HITId HITTypeId AssignmentId AssignmentStatus WorkTimeInSeconds",
        "WorkerId Title Description Keywords Reward CreationTime MaxAssignments RequesterAnnotation Expiration "
        "AssignmentDurationInSeconds AutoApprovalDelayInSeconds NumberOfSimilarHITs LifetimeInSeconds AcceptTime "
        "SubmitTime AutoApprovalTime ApprovalTime RejectionTime RequesterFeedback LifetimeApprovalRate",
    ),
)
_ANNOTATION_NAMES = "annotator annotator_id annotated_by annotated_at labeler labeled_by labelled_by labeled_at"


def _normalize_names(names: str) -> set[str]:
    return set(map(normalize_name, names.split()))


def find_bookkeeping(names: Iterable[str]) -> dict[str, str]:
    """Return the reason for ignoring each bookkeeping column among `names`."""
    normalized = {normalize_name(name): name for name in names}
    reasons = dict.fromkeys(_normalize_names(_ANNOTATION_NAMES), "a record of the labeling, which new examples lack")
    for export in _EXPORTS:
        if len(_normalize_names(export.distinctive) & normalized.keys()) >= 2:
            tool_names = _normalize_names(f"{export.distinctive} {export.generic}")
            reasons |= dict.fromkeys(tool_names, f"bookkeeping of {export.tool}")
    return {name: reasons[key] for key, name in normalized.items() if key in reasons}
